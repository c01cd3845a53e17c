//! What ptrace can make of a recording's options.

use super::PtraceEngine;
use crate::child::{Held, Inheritance};
use crate::engine::{Started, setup, waits::Waits};
use crate::{CallStacks, Error, Options, Scope};
use calor_perf_data::Description;
use calor_perf_event::{Code, Rate, Selector, Task};
use calor_profile::{Event, Unit};
use calor_resolve::{Period, Setup};
use calor_unwind::Arch;
use nix::sys::ptrace::Options as Follow;
use std::collections::HashMap;

/// A stop costs the thread several times what a perf sample does.
const DEFAULT_FREQUENCY: u64 = 1000;
const SHORTEST_PERIOD: u64 = 100_000;
const SECOND: u64 = 1_000_000_000;

/// The clock that is to be sampled, or the option that ptrace cannot serve.
fn clock_event(options: &Options) -> Result<Selector, &'static str> {
    let beyond = [
        (options.branches.is_some(), "-j"),
        (options.ring_pages.is_some(), "-m"),
        (!options.modifiers.user || !options.modifiers.kernel, "-r"),
        (!options.target.cpus.is_empty(), "-c"),
        (options.call_stacks == CallStacks::FramePointers, "-s fp"),
    ];
    match (beyond.into_iter().find(|&(given, _)| given), &options.events.concat()[..]) {
        (Some((_, option)), _) => Err(option),
        (_, []) => Ok(Selector::new("cpu-clock", Code::CPU_CLOCK)),
        (_, [only])
            if only.code().is_some_and(Code::is_clock) && only.modifiers.user && only.modifiers.kernel =>
        {
            Ok(only.clone())
        }
        _ => Err("-e with anything but cpu-clock or task-clock"),
    }
}

pub(in crate::engine) fn start(
    arch: Arch,
    options: &Options,
    inheritance: &Inheritance<'_>,
) -> Result<Started, Error> {
    let selector = clock_event(options).map_err(Error::NeedsPerfEvents)?;
    let mut notices = Vec::new();
    let (rate, period) = match selector.rate.or(options.rate).unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)) {
        rate @ Rate::Period(period @ SHORTEST_PERIOD..) => (rate, period),
        rate @ Rate::Frequency(frequency) if SECOND / frequency >= SHORTEST_PERIOD => {
            (rate, SECOND / frequency)
        }
        _ => {
            notices
                .push(format!("Sampling at {} Hz, the most that ptrace can do.", SECOND / SHORTEST_PERIOD));
            (Rate::Frequency(SECOND / SHORTEST_PERIOD), SHORTEST_PERIOD)
        }
    };
    // Time in a system call goes to the function that made it.
    let setup = Setup {
        period: Some(Period::Measured),
        ..setup(arch, options, vec![Event { name: selector.name, unit: Unit::Nanoseconds }])
    };
    let (register_mask, most_bytes) = match options.call_stacks {
        CallStacks::Unwound { bytes, .. } => {
            (arch.perf_mask(), bytes.map_or(usize::MAX, |bytes| bytes as usize))
        }
        _ => (0, 0),
    };
    let paused = options.starts_paused() || options.target.scope != Scope::Command;
    let mut engine = PtraceEngine {
        arch,
        period,
        next_tick: if paused { u64::MAX } else { 0 },
        clock: options.clock,
        follow: match &options.target.scope {
            _ if options.target.inherit => {
                Follow::PTRACE_O_TRACECLONE | Follow::PTRACE_O_TRACEFORK | Follow::PTRACE_O_TRACEVFORK
            }
            Scope::Running(running) if running.pids.is_empty() => Follow::empty(),
            _ => Follow::PTRACE_O_TRACECLONE,
        },
        register_mask,
        most_bytes,
        paused,
        waits: setup.waits.map(|event| Waits::new(arch, event, options, paused)),
        tracees: HashMap::new(),
        spaces: HashMap::new(),
        announced: Vec::new(),
        buffer: Vec::new(),
    };
    let child = match &options.target.scope {
        Scope::Command => {
            let held = Held::fork(&options.target.command, inheritance)?;
            engine
                .seize(Task { pid: held.pid(), tid: held.pid() })
                .map_err(|cause| Error::NoPtrace(cause.into()))?;
            Some(held.release()?)
        }
        Scope::Running(running) => engine.seize_all(running).map(|()| None)?,
        Scope::System(_) => return Err(Error::SystemWide),
    };
    Ok(Started {
        engine: Box::new(engine),
        child,
        opening: Vec::new(),
        setup,
        descriptions: vec![Description { code: Code::CPU_CLOCK, rate, branches: 0 }],
        name: "ptrace",
        rate,
        kernel_frames: false,
        notices,
    })
}
