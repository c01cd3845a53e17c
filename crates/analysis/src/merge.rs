//! Several profiles as one.

use calor_profile::{Frame, Function, Id, Location, Profile, Run, Sample, StackId, StackNode};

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

    let events: Vec<_> = other.events.values().map(|it| profile.events.intern(it.clone())).collect();
    let threads: Vec<_> = other.threads.values().map(|it| profile.threads.intern(it.clone())).collect();
    let stacks = merge_code(&mut profile, &other);
    let moved = |sample: &Sample| Sample {
        event: events[sample.event.index()],
        thread: threads[sample.thread.index()],
        stack: stacks[sample.stack.index()],
        ..*sample
    };
    profile.samples.extend(other.samples.iter().map(moved));
    profile.branches.extend(other.branches.iter().map(moved));
    Ok(profile)
}

/// Returns the id in `profile` of each of the stacks of `other`.
fn merge_code(profile: &mut Profile, other: &Profile) -> Vec<StackId> {
    let modules: Vec<_> = other.modules.values().map(|it| profile.modules.intern(it.clone())).collect();
    let files: Vec<_> = other.files.values().map(|it| profile.files.intern(it.clone())).collect();
    let function = |it: &Function| Function { module: modules[it.module.index()], ..it.clone() };
    let functions: Vec<_> =
        other.functions.values().map(|it| profile.functions.intern(function(it))).collect();
    let location = |at: &Location| Location {
        function: functions[at.function.index()],
        file: at.file.map(|file| files[file.index()]),
        line: at.line,
    };
    let frame = |it: &Frame| Frame {
        module: modules[it.module.index()],
        offset: it.offset,
        locations: it.locations.iter().map(location).collect(),
    };
    let frames: Vec<_> = other.frames.values().map(|it| profile.frames.intern(frame(it))).collect();
    let mut stacks: Vec<StackId> = Vec::with_capacity(other.stacks.len());
    for node in other.stacks.values() {
        let caller = node.caller.map(|caller| stacks[caller.index()]);
        stacks.push(profile.stacks.intern(StackNode { caller, frame: frames[node.frame.index()] }));
    }
    stacks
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
        engine: if run.engine == other.engine { other.engine.clone() } else { "merged".into() },
        frequency: common(&run.frequency, &other.frequency),
        period: common(&run.period, &other.period),
        clock: common(&run.clock, &other.clock),
        kernel_frames: run.kernel_frames || other.kernel_frames,
        started_at: run.started_at.min(other.started_at),
        start_ns,
        duration_ns: span.min(sum),
        exit_status: common(&run.exit_status, &other.exit_status),
        finished: run.finished && other.finished,
    };
}
