//! Several profiles as one.

use calor_profile::{Profile, Run};

/// The weights of two profiles have no sum.
#[derive(Debug, thiserror::Error)]
#[error("the profiles' weights add up to more than 64 bits hold")]
pub struct TooHeavy;

/// Adds `other` to `profile`. Events are one only if they have the same name and unit.
pub fn merge(mut profile: Profile, other: Profile) -> Result<Profile, TooHeavy> {
    let mut weights = profile.samples.iter().chain(&other.samples).map(|sample| sample.weight);
    weights.try_fold(0u64, u64::checked_add).ok_or(TooHeavy)?;
    // The share of the CPU time that samples cover is judged by the first event.
    let is_measured = |profile: &Profile| profile.account.cpu_time_ns.is_some();
    let same_first_event = profile.events.values().next() == other.events.values().next();
    let has_cpu_time = is_measured(&profile) && is_measured(&other) && same_first_event;
    profile.account.add(&other.account);
    profile.account.cpu_time_ns = profile.account.cpu_time_ns.filter(|_| has_cpu_time);
    merge_runs(&mut profile.run, &other.run);

    profile.absorb(&other);
    Ok(profile)
}

/// Keeps only what holds for both.
fn merge_runs(run: &mut Run, other: &Run) {
    fn common<T: PartialEq + Default + Clone>(one: &T, other: &T) -> T {
        if one == other { one.clone() } else { T::default() }
    }
    let end = |run: &Run| run.start_ns.saturating_add(run.duration_ns);
    let start_ns = run.start_ns.min(other.start_ns);
    let (span, sum) =
        (end(run).max(end(other)) - start_ns, run.duration_ns.saturating_add(other.duration_ns));
    *run = Run {
        command: common(&run.command, &other.command),
        pids: common(&run.pids, &other.pids),
        tids: common(&run.tids, &other.tids),
        system_wide: run.system_wide && other.system_wide,
        cgroup: common(&run.cgroup, &other.cgroup),
        cpus: common(&run.cpus, &other.cpus),
        host: common(&run.host, &other.host),
        kernel: common(&run.kernel, &other.kernel),
        arch: common(&run.arch, &other.arch),
        engine: if run.engine == other.engine { other.engine.clone() } else { calor_profile::Source::Merged },
        frequency: common(&run.frequency, &other.frequency),
        period: common(&run.period, &other.period),
        clock: common(&run.clock, &other.clock),
        kernel_frames: run.kernel_frames || other.kernel_frames,
        started_at: run.started_at.min(other.started_at),
        start_ns,
        duration_ns: span.min(sum),
        exit_status: common(&run.exit_status, &other.exit_status),
        survivors: run.survivors.saturating_add(other.survivors),
        finished: run.finished && other.finished,
    };
}
