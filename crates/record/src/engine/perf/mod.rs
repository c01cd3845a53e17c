//! Sampling by perf events: the kernel interrupts the program, and copies its registers and its stack.

mod attach;
mod copy_size;
mod events;
mod probe;
mod reader;
mod totals;

use super::Started;
use crate::child::{Held, Inheritance};
use crate::{Error, Target, proc};
use calor_perf_event::{Counter, Start, Task};
use calor_profile::{Event, Unit};
use calor_resolve::{Period, Setup};
use calor_unwind::Arch;
use events::Events;
use nix::sys::resource::{Resource, getrlimit};
use reader::PerfEngine;

const DEFAULT_FREQUENCY: u64 = 4000;

pub(super) fn start(
    arch: Arch,
    target: &Target,
    frequency: Option<u64>,
    inheritance: &Inheritance<'_>,
) -> Result<Started, Error> {
    let mut notices = Vec::new();
    let wanted = frequency.unwrap_or(DEFAULT_FREQUENCY);
    let frequency =
        wanted.min(proc::sysctl("perf_event_max_sample_rate").map_or(wanted, |most| most.max(1) as u64));
    if frequency < wanted {
        notices.push(format!(
            "Sampling at {frequency} Hz, not {wanted}: that is kernel.perf_event_max_sample_rate."
        ));
    }
    let cpus = proc::online_cpus()?;
    let (sampling, features) = probe::best(arch, frequency, &cpus)?;
    let open = |task, start| Events::open(task, sampling, features, &cpus, start);
    let (events, opening, child, pids) = match target {
        Target::Command(command) => {
            check_descriptors(1, cpus.len())?;
            let held = Held::fork(command, inheritance)?;
            let events =
                open(Task { pid: held.pid(), tid: held.pid() }, Start::AtExec)?.ok_or(Error::LockedMemory)?;
            let child = held.release()?;
            let pids = vec![child.pid()];
            (events, Vec::new(), Some(child), pids)
        }
        Target::Processes(pids) => {
            let (events, opening) = attach::attach(pids, cpus.len(), |task| open(task, Start::Now))?;
            (events, opening, None, pids.clone())
        }
    };
    if !events.has_full_copy() {
        notices.push(format!(
            "The buffers leave room to copy only {} KB of each stack, so more stacks may be cut. \
             A higher `ulimit -l` or a lower frequency gives more.",
            events.stack_bytes >> 10
        ));
    }
    let (name, unit, period) = match sampling.counter {
        Counter::Cycles => ("cycles", Unit::Cycles, Period::Cycles(1_000_000_000 / frequency)),
        _ => ("cpu-clock", Unit::Nanoseconds, Period::Fixed(1_000_000_000 / frequency)),
    };
    let engine = PerfEngine::new(events, sampling, opening, totals::Times::new(pids));
    Ok(Started {
        engine: Box::new(engine),
        child,
        setup: Setup { arch, event: Event { name: name.into(), unit }, period, sees_kernel: sampling.kernel },
        name: "perf",
        frequency,
        kernel_frames: sampling.kernel,
        notices,
    })
}

/// Refuses at once what would fail halfway, or leave no descriptor to open a binary with.
fn check_descriptors(threads: usize, cpus: usize) -> Result<(), Error> {
    const SPARE: usize = 10;
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let (needed, (limit, _)) =
        (threads * (3 * cpus + 1) + in_use + SPARE, getrlimit(Resource::RLIMIT_NOFILE)?);
    if needed as u64 > limit { Err(Error::Descriptors { needed, limit }) } else { Ok(()) }
}
