//! What ptrace can make of a sampling config.

use super::engine::PtraceEngine;
use super::messages::Outbox;
use super::process_tree::{Origin, ProcessTree};
use super::sampler::Sampler;
use crate::engine::interface::{Started, basic_setup};
use crate::engine::memory::{KERNEL_COPY, MAX_STACK, StackReader};
use crate::engine::tracer::{self, Tracing};
use crate::engine::warning::EngineWarning;
use crate::error::PerfFeature;
use crate::{CallStacks, Error, SamplingConfig};
use calor_perf_data::Description;
use calor_perf_event::{Code, Modifiers, Rate, Selector};
use calor_profile::{Event, Source, Unit};
use calor_resolve::{Period, Setup};
use calor_target::{Error as TargetError, Launcher, Running, Scope, proc};
use calor_unwind::Arch;
use nix::errno::Errno;
use std::sync::mpsc;

/// A stop costs the thread several times what a perf sample does.
const DEFAULT_FREQUENCY: u64 = 1000;
const MAX_FREQUENCY: u64 = 10_000;
const SECOND: u64 = 1_000_000_000;

pub(in crate::engine) fn start(
    arch: Arch,
    config: &SamplingConfig,
    launcher: &Launcher,
) -> Result<Started, Error> {
    let selector = clock_event(config).map_err(Error::NeedsPerfEvents)?;
    let mut notices = Vec::new();
    let mut rate = selector.rate.or(config.rate).unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY));
    if period_of(rate) < SECOND / MAX_FREQUENCY {
        notices.push(EngineWarning::PtraceFrequencyCapped { allowed: MAX_FREQUENCY });
        rate = Rate::Frequency(MAX_FREQUENCY);
    }
    // Time in a system call goes to the function that made it.
    let setup = Setup {
        period: Some(Period::Measured),
        stops_at_each_sample: true,
        ..basic_setup(arch, config, vec![Event::new(selector.name, Unit::Nanoseconds)])
    };
    let max_bytes = match config.call_stacks {
        CallStacks::Unwound { bytes: Some(bytes), .. } => bytes as usize,
        CallStacks::Unwound { expand: true, .. } => MAX_STACK,
        CallStacks::Unwound { expand: false, .. } => KERNEL_COPY,
        CallStacks::FramePointers | CallStacks::None => 0,
    };
    let ((orders, their_orders), (outbox, messages)) = (mpsc::channel(), mpsc::channel());
    let is_paused = config.starts_paused || config.target.scope != Scope::Command;
    let reader = StackReader::new(arch, max_bytes, setup.stop_readers.clone());
    let waits = setup.waits.map(|event| event as u16);
    let mut tree =
        ProcessTree::new(Outbox(outbox), config.target.inherit, reader, waits, period_of(rate), is_paused);
    let child = match &config.target.scope {
        Scope::Command => {
            let suspended = launcher.fork(&config.target.command)?;
            tracer::check_allowed(suspended.pid()).map_err(|cause| Error::NoPtrace(cause.into()))?;
            tree.add_command(suspended.pid(), config.clock.now());
            Some(suspended.release()?)
        }
        Scope::Running(running) => {
            check_allowed(running)?;
            for task in running.threads() {
                let origin =
                    if running.tids.contains(&task.tid) { Origin::Single } else { Origin::InProcess };
                tree.add(task, origin, config.clock.now());
            }
            None
        }
        Scope::System(_) => return Err(TargetError::SystemWide.into()),
    };
    let sampler = Sampler::new(tree, their_orders, arch, config.clock, period_of(rate), max_bytes > 0);
    Ok(Started {
        engine: Box::new(PtraceEngine::new(Tracing::start(sampler)?, orders, messages)),
        child,
        opening: Vec::new(),
        setup,
        descriptions: vec![Description { code: Code::CPU_CLOCK, rate, branches: 0 }],
        source: Source::Ptrace,
        rate,
        kernel_frames: false,
        notices,
    })
}

fn period_of(rate: Rate) -> u64 {
    match rate {
        Rate::Period(period) => period,
        Rate::Frequency(frequency) => SECOND / frequency,
    }
}

/// The clock that is to be sampled, or what ptrace cannot do.
fn clock_event(config: &SamplingConfig) -> Result<Selector, PerfFeature> {
    let counts_everywhere = |modifiers: Modifiers| modifiers.user && modifiers.kernel;
    let features = [
        (config.branches.is_some(), PerfFeature::Branches),
        (config.ring_pages.is_some(), PerfFeature::RingSize),
        (!counts_everywhere(config.modifiers), PerfFeature::Modifiers),
        (!config.target.cpus.is_empty(), PerfFeature::ChosenCpus),
        (config.call_stacks == CallStacks::FramePointers, PerfFeature::FramePointers),
    ];
    if let Some((_, feature)) = features.into_iter().find(|&(is_wanted, _)| is_wanted) {
        return Err(feature);
    }
    match &config.events.concat()[..] {
        [] => Ok(Selector::new("cpu-clock", Code::CPU_CLOCK)),
        [only] if only.code().is_some_and(Code::is_clock) && counts_everywhere(only.modifiers) => {
            Ok(only.clone())
        }
        _ => Err(PerfFeature::OtherEvents),
    }
}

/// Fails unless each process and thread that was named may be traced.
fn check_allowed(running: &Running) -> Result<(), Error> {
    // A process's first thread may have ended.
    let is_live = |task: &_| proc::Stat::of_thread(*task).is_some_and(|stat| !stat.has_ended());
    let live_thread = |&pid: &u32| proc::threads(pid).into_iter().find(is_live).map_or(pid, |task| task.tid);
    for tid in running.pids.iter().map(live_thread).chain(running.tids.iter().copied()) {
        match tracer::check_allowed_untouched(tid) {
            Ok(()) => {}
            Err(Errno::ESRCH) => return Err(TargetError::NoProcess(tid).into()),
            Err(cause) => return Err(Error::NoPtrace(cause.into())),
        }
    }
    Ok(())
}
