//! What ptrace can make of a recording's config.

use super::fairness::Waking;
use super::family::Family;
use super::sampler::Sampler;
use super::{Outbox, PtraceEngine};
use crate::engine::interface::{Started, basic_setup};
use crate::engine::losses::Losses;
use crate::engine::memory::{MAX_STACK, StackReader};
use crate::engine::tracer::{self, Tracing};
use crate::engine::warning::EngineWarning;
use crate::error::PerfFeature;
use crate::{CallStacks, Error, Running, SamplingConfig, Scope, proc};
use calor_perf_data::Description;
use calor_perf_event::{Code, Rate, Selector};
use calor_profile::{Event, Unit};
use calor_resolve::{Period, Setup};
use calor_target::Error as TargetError;
use calor_target::Launcher;
use calor_unwind::Arch;
use nix::errno::Errno;
use std::sync::mpsc;

/// A stop costs the thread several times what a perf sample does.
const DEFAULT_FREQUENCY: u64 = 1000;
const SHORTEST_PERIOD: u64 = 100_000;
/// `--disable-callstack-expand` keeps to what perf events would copy.
const KERNELS_COPY: usize = 64 << 10;
const SECOND: u64 = 1_000_000_000;

/// The clock that is to be sampled, or the option that ptrace cannot serve.
fn clock_event(config: &SamplingConfig) -> Result<Selector, PerfFeature> {
    let beyond = [
        (config.branches.is_some(), PerfFeature::Branches),
        (config.ring_pages.is_some(), PerfFeature::RingSize),
        (!config.modifiers.user || !config.modifiers.kernel, PerfFeature::Modifiers),
        (!config.target.cpus.is_empty(), PerfFeature::ChosenCpus),
        (config.call_stacks == CallStacks::FramePointers, PerfFeature::FramePointers),
    ];
    match (beyond.into_iter().find(|&(given, _)| given), &config.events.concat()[..]) {
        (Some((_, option)), _) => Err(option),
        (_, []) => Ok(Selector::new("cpu-clock", Code::CPU_CLOCK)),
        (_, [only])
            if only.code().is_some_and(Code::is_clock) && only.modifiers.user && only.modifiers.kernel =>
        {
            Ok(only.clone())
        }
        _ => Err(PerfFeature::OtherEvents),
    }
}

pub(in crate::engine) fn start(
    arch: Arch,
    config: &SamplingConfig,
    launcher: &Launcher,
) -> Result<Started, Error> {
    let selector = clock_event(config).map_err(Error::NeedsPerfEvents)?;
    let mut notices = Vec::new();
    let (rate, period) = match selector.rate.or(config.rate).unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)) {
        rate @ Rate::Period(period @ SHORTEST_PERIOD..) => (rate, period),
        rate @ Rate::Frequency(frequency) if SECOND / frequency >= SHORTEST_PERIOD => {
            (rate, SECOND / frequency)
        }
        _ => {
            notices.push(EngineWarning::PtraceFrequencyCapped { allowed: SECOND / SHORTEST_PERIOD });
            (Rate::Frequency(SECOND / SHORTEST_PERIOD), SHORTEST_PERIOD)
        }
    };
    // Time in a system call goes to the function that made it.
    let setup = Setup {
        period: Some(Period::Measured),
        ..basic_setup(arch, config, vec![Event::new(selector.name, Unit::Nanoseconds)])
    };
    let most_bytes = match config.call_stacks {
        CallStacks::Unwound { bytes: Some(bytes), .. } => bytes as usize,
        CallStacks::Unwound { expand: true, .. } => MAX_STACK,
        CallStacks::Unwound { expand: false, .. } => KERNELS_COPY,
        CallStacks::FramePointers | CallStacks::None => 0,
    };
    let ((orders, their_orders), (outbox, messages)) = (mpsc::channel(), mpsc::channel());
    let is_paused = config.starts_paused || config.target.scope != Scope::Command;
    let (reader, waits) = (StackReader::new(arch, most_bytes), setup.waits.map(|event| event as u16));
    let mut family = Family::new(Outbox(outbox), config.target.inherit, reader, waits, is_paused);
    let held = match &config.target.scope {
        Scope::Command => {
            let held = launcher.fork(&config.target.command)?;
            tracer::check_allowed(held.pid()).map_err(|cause| Error::NoPtrace(cause.into()))?;
            family.add_command(held.pid(), config.clock.now())?;
            Some(held)
        }
        Scope::Running(running) => {
            check_allowed(running)?;
            for task in running.threads() {
                family.add(task, !running.tids.contains(&task.tid), false, config.clock.now());
            }
            None
        }
        Scope::System(_) => return Err(Error::Target(TargetError::SystemWide)),
    };
    let child = held.map(calor_target::SuspendedChild::release).transpose()?;
    let tracing = Tracing::start(Sampler {
        family,
        orders: their_orders,
        arch,
        clock: config.clock,
        period,
        wants_callers: most_bytes > 0,
        next_stops: 0,
        next_look: 0,
        waking: Waking::default(),
        taken: None,
        read_ns: 0,
    })?;
    let engine = PtraceEngine { tracing, orders, messages, losses: Losses::default(), survivors: None };
    Ok(Started {
        engine: Box::new(engine),
        child,
        opening: Vec::new(),
        setup,
        descriptions: vec![Description { code: Code::CPU_CLOCK, rate, branches: 0 }],
        source: calor_profile::Source::Ptrace,
        rate,
        kernel_frames: false,
        notices,
    })
}

/// An error unless each process and thread that was named may be traced.
fn check_allowed(running: &Running) -> Result<(), Error> {
    // A process's first thread may have ended.
    let is_live = |task: &_| proc::Stat::of_thread(*task).is_some_and(|stat| !stat.has_ended());
    let of_processes = running
        .pids
        .iter()
        .map(|&pid| proc::threads(pid).into_iter().find(is_live).map_or(pid, |task| task.tid));
    for tid in of_processes.chain(running.tids.iter().copied()) {
        match tracer::check_allowed(tid) {
            Ok(()) => {}
            Err(Errno::ESRCH) => return Err(Error::Target(TargetError::NoProcess(tid))),
            Err(cause) => return Err(Error::NoPtrace(cause.into())),
        }
    }
    Ok(())
}
