//! Several profiles as one.

use calor_profile::{Profile, RESIDENT_BYTES, Run};

/// The weights of two profiles have no sum.
#[derive(Debug, thiserror::Error)]
#[error("the profiles' weights add up to more than 64 bits hold")]
pub struct TooHeavy;

/// Adds `other` to `profile`. Events are one only if they have the same name and unit.
///
/// Where one profile continues the other, as those of `record --every` do, the memory that both hold counts once.
pub fn merge(mut profile: Profile, mut other: Profile) -> Result<Profile, TooHeavy> {
    if continues(&profile.run, &other.run) {
        drop_repeated_memory(&mut profile, &mut other);
    } else if continues(&other.run, &profile.run) {
        drop_repeated_memory(&mut other, &mut profile);
    }
    let mut weights = profile.samples.iter().chain(&other.samples).map(|sample| sample.weight);
    weights.try_fold(0u64, u64::checked_add).ok_or(TooHeavy)?;
    // The share of the CPU time that samples cover is judged by the first event.
    let is_measured = |profile: &Profile| profile.account.cpu_time_ns.is_some();
    let same_first_event = profile.main_event() == other.main_event();
    let has_cpu_time = is_measured(&profile) && is_measured(&other) && same_first_event;
    profile.account.add(&other.account);
    profile.account.cpu_time_ns = profile.account.cpu_time_ns.filter(|_| has_cpu_time);
    let is_one_machine = profile.run.host == other.run.host;
    merge_runs(&mut profile.run, &other.run);

    profile.absorb(&other);
    // Ids and times say nothing of a process on another machine.
    if !is_one_machine {
        profile.processes = Default::default();
    }
    Ok(profile)
}

/// Whether `later` is of the same recording, which shows in that it begins at the nanosecond at which `earlier` ends.
fn continues(earlier: &Run, later: &Run) -> bool {
    earlier.host == later.host
        && earlier.start_ns > 0
        && earlier.duration_ns > 0
        && earlier.start_ns.checked_add(earlier.duration_ns) == Some(later.start_ns)
}

/// Leaves the higher of two peaks, and what was live at the later end. Leaks add up, since a process ends once.
fn drop_repeated_memory(earlier: &mut Profile, later: &mut Profile) {
    for peak in ["peak-bytes", RESIDENT_BYTES] {
        let is_rising = weight_of(later, peak) >= weight_of(earlier, peak);
        drop_samples(if is_rising { &mut *earlier } else { &mut *later }, peak);
    }
    drop_samples(earlier, "live-bytes");
}

fn weight_of(profile: &Profile, event: &str) -> u64 {
    let samples = profile.samples.iter().filter(|sample| profile.events[sample.event].name == event);
    samples.fold(0, |sum, sample| sample.weight.saturating_add(sum))
}

fn drop_samples(profile: &mut Profile, event: &str) {
    let Profile { samples, events, .. } = profile;
    if events.values().any(|known| known.name == event) {
        samples.retain(|sample| events[sample.event].name != event);
    }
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
        without_children: run.without_children && other.without_children,
        finished: run.finished && other.finished,
    };
}
