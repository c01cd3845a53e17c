//! What a profile says of how it was made, and where its runtimes' logs are.

use crate::node::Agent;
use crate::system::now;
use crate::{Clock, SamplingConfig, engine};
use calor_perf_event::Rate;
use calor_profile::Run;
use calor_resolve::JitLogs;
use calor_target::{Scope, proc};
use std::collections::BTreeSet;
use std::time::SystemTime;

pub(super) fn jit_logs(config: &SamplingConfig, agent: Option<&Agent>) -> JitLogs {
    let running = match &config.target.scope {
        Scope::Command => BTreeSet::new(),
        Scope::Running(running) => running.threads().iter().map(|task| task.pid).collect(),
        Scope::System(_) => proc::processes().collect(),
    };
    let offset = if config.clock == Clock::MONOTONIC { 0 } else { now().wrapping_sub(config.clock.now()) };
    JitLogs::live(running, agent.map(Agent::logs), offset as i64)
}

pub(super) fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

pub(super) fn run(config: &SamplingConfig, started: &engine::Started, start_ns: u64) -> Run {
    let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
    let command: Vec<_> = config.target.command.iter().map(|word| text(word)).collect();
    let mut run = Run {
        command: calor_output::mask_credentials(&command),
        cpus: config.target.cpus.clone(),
        arch: std::env::consts::ARCH.into(),
        engine: started.source.clone(),
        clock: (config.clock != Clock::MONOTONIC).then(|| config.clock.name.into()),
        kernel_frames: started.kernel_frames,
        started_at: unix_seconds(),
        start_ns,
        memory_recording: config.heap.map(|_| fastrand::u32(..)),
        ..Run::default()
    };
    match started.rate {
        Rate::Frequency(frequency) => run.frequency = frequency,
        Rate::Period(period) => run.period = Some(period),
    }
    if let Ok(system) = nix::sys::utsname::uname() {
        (run.host, run.kernel) = (text(system.nodename()), text(system.release()));
    }
    match &config.target.scope {
        Scope::Command => run.without_children = !config.target.inherit,
        Scope::Running(running) => (run.pids, run.tids) = (running.pids.clone(), running.tids.clone()),
        Scope::System(cgroup) => {
            (run.system_wide, run.cgroup) = (true, cgroup.as_ref().map(|it| it.name.clone()))
        }
    }
    run
}

/// Those of `pids` that still run, each as `NAME (pid N)`.
pub(super) fn running_processes(pids: &[u32]) -> Vec<String> {
    let describe = |&pid: &u32| Some(format!("{} (pid {pid})", proc::Stat::of_process(pid)?.name));
    pids.iter().filter(|&&pid| proc::is_running(pid)).filter_map(describe).collect()
}
