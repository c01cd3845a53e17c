//! Several profiles as one.

use calor_profile::{Profile, Role, Run};
use rustc_hash::FxHashMap;

/// The weights of two profiles have no sum.
#[derive(Debug, thiserror::Error)]
#[error("the profiles' weights add up to more than 64 bits hold")]
pub struct TooHeavy;

/// Adds up profiles in any order. Those of one recording of memory are put together first, as [`merge`] needs.
#[derive(Default)]
pub struct Merger {
    sums: Vec<Profile>,
}

impl Merger {
    /// Takes in one more.
    pub fn add(&mut self, profile: Profile) -> Result<(), TooHeavy> {
        match self.sums.iter_mut().find(|sum| sum.run.memory_recording == profile.run.memory_recording) {
            Some(sum) => *sum = merge(std::mem::take(sum), profile)?,
            None => self.sums.push(profile),
        }
        Ok(())
    }

    /// `None` if there were none.
    pub fn finish(self) -> Result<Option<Profile>, TooHeavy> {
        let mut sums = self.sums.into_iter();
        sums.next().map(|first| sums.try_fold(first, merge)).transpose()
    }
}

/// Adds `other` to `profile`. Events are one only if they have the same name and unit.
///
/// Where both are of one recording, as those of `record --every` are, the memory that both hold counts once.
pub fn merge(mut profile: Profile, mut other: Profile) -> Result<Profile, TooHeavy> {
    if profile.run.memory_recording.is_some() && profile.run.memory_recording == other.run.memory_recording {
        if latest_start(&profile.run) <= latest_start(&other.run) {
            drop_repeated_memory(&mut profile, &mut other);
        } else {
            drop_repeated_memory(&mut other, &mut profile);
        }
    }
    let mut weights = profile.samples.iter().chain(&other.samples).map(|sample| sample.weight);
    weights.try_fold(0u64, u64::checked_add).ok_or(TooHeavy)?;
    // The share of the CPU time that samples cover is judged by the first event.
    let is_idle = |profile: &Profile| profile.samples.is_empty() && profile.gaps.is_empty();
    let is_measured = |profile: &Profile| profile.account.cpu_time_ns.is_some() || is_idle(profile);
    let same_first_event =
        profile.main_event() == other.main_event() || other.events.is_empty() || profile.events.is_empty();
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

fn latest_start(run: &Run) -> u64 {
    run.latest_start_ns.max(run.start_ns)
}

/// Leaves the higher of each process's two peaks, and what was live at the later end. Leaks add up, since a process
/// ends once.
fn drop_repeated_memory(earlier: &mut Profile, later: &mut Profile) {
    for peak in [Role::Peak, Role::Resident] {
        let (before, after) = (weights_by_process(earlier, peak), weights_by_process(later, peak));
        let is_rising = |pid: u32| after.get(&pid) >= before.get(&pid);
        drop_samples(earlier, peak, is_rising);
        drop_samples(later, peak, |pid| !is_rising(pid));
    }
    drop_samples(earlier, Role::Live, |_| true);
}

fn weights_by_process(profile: &Profile, role: Role) -> FxHashMap<u32, u64> {
    let mut weights = FxHashMap::<u32, u64>::default();
    for sample in profile.samples.iter().filter(|sample| profile.events[sample.event].role == role) {
        let sum = weights.entry(profile.threads[sample.thread].pid).or_default();
        *sum = sum.saturating_add(sample.weight);
    }
    weights
}

fn drop_samples(profile: &mut Profile, role: Role, is_dropped: impl Fn(u32) -> bool) {
    let Profile { samples, events, threads, .. } = profile;
    samples.retain(|sample| events[sample.event].role != role || !is_dropped(threads[sample.thread].pid));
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
        memory_recording: common(&run.memory_recording, &other.memory_recording),
        latest_start_ns: latest_start(run).max(latest_start(other)),
        finished: run.finished && other.finished,
    };
}
