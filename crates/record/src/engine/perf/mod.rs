//! Sampling by perf events: the kernel interrupts the program, and copies its registers and its stack.

mod anchors;
mod attach;
mod deep;
mod events;
mod followed;
mod governor;
mod plan;
pub(crate) mod probe;
mod reader;
mod stopper;
mod totals;
mod trigger;

use super::{Started, setup, waits::Waits};
use crate::{CallStacks, Error, SamplingConfig, Scope, proc};
use calor_perf_data::Description;
use calor_perf_event::{Attributes, Catalog, Code, Inherit, Rate, Start, Subject, Task};
use calor_profile::{Event, Tracepoint, Unit};
use calor_resolve::{Period, Setup};
use calor_target::Error as TargetError;
use calor_target::Launcher;
use calor_target::perf_access::check_descriptors;
use calor_unwind::Arch;
use deep::DeepStacks;
use events::Events;
use followed::Followed;
use nix::unistd::{SysconfVar, sysconf};
use plan::{Plan, Wishes};
use probe::{Choice, Probe};
use reader::{Parts, PerfEngine};
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

pub(super) fn start(arch: Arch, options: &SamplingConfig, launcher: &Launcher) -> Result<Started, Error> {
    let online = proc::online_cpus()?;
    let chosen = options.target.chosen_cpus(&online)?;
    let mut probe = Probe::new(arch, options, &chosen);
    let (events, switches) = (probe.events()?, options.off_cpu.then(|| probe.switches()).flatten());
    let (base, mut notices) = (probe.base, probe.notices);
    let wishes = Wishes { options, base, events, switches, online, chosen };
    let page = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as usize;
    let per_thread = wishes.plans(page, Start::Now).next().map_or(0, |plan| plan.items.len());
    let on_thread =
        |task: Task, start| Events::open(wishes.plans(page, start), Subject::Thread(task.tid), Some(task));

    let (events, followed, opening, child, old_threads) = match &options.target.scope {
        Scope::Command => {
            check_descriptors(per_thread)?;
            let held = launcher.fork(&options.target.command)?;
            let task = Task { pid: held.pid(), tid: held.pid() };
            let events = on_thread(task, Start::AtExec)?.ok_or(Error::Target(TargetError::LockedMemory))?;
            let followed = Followed::new(&wishes, &events, &[task]);
            (events, followed, Vec::new(), Some(held.release()?), Vec::new())
        }
        Scope::Running(running) => {
            let (events, opening, threads) =
                attach::attach(arch, running, per_thread, |task| on_thread(task, Start::Now))?;
            let followed = Followed::new(&wishes, &events, &threads);
            (events, followed, opening, None, threads)
        }
        Scope::System(cgroup) => {
            check_descriptors(per_thread)?;
            let folder = cgroup.as_ref().map(|cgroup| cgroup.open()).transpose()?;
            let subject = folder.as_ref().map_or(Subject::Everyone, |folder| Subject::Cgroup(folder.as_fd()));
            let events = Events::open(wishes.plans(page, Start::Now), subject, None)?
                .ok_or(Error::Target(TargetError::LockedMemory))?;
            let everyone: Vec<_> = proc::processes().collect();
            let is_program = |&pid: &u32| proc::program(pid).is_some();
            let members = cgroup.as_ref().map_or_else(|| everyone.clone(), |cgroup| cgroup.members().pids);
            let threads = members.into_iter().filter(is_program).flat_map(proc::threads).collect();
            let followed = Followed::new(&wishes, &events, &[]);
            (
                events,
                followed,
                everyone.into_iter().flat_map(|pid| attach::present_state(pid).0).collect(),
                None,
                threads,
            )
        }
    };
    notices.extend(shortfalls(&wishes, &events.plan, page));
    log::info!(target: "Record", "rings of {} KB, and copies of {} bytes", events.plan.ring_bytes >> 10, events.plan.stack_bytes);

    let first = &wishes.events[0];
    let period = match events.plan.rate {
        Rate::Period(period) => Period::Fixed(period),
        Rate::Frequency(frequency) if first.code.is_clock() => Period::Fixed(1_000_000_000 / frequency),
        Rate::Frequency(frequency) => Period::Cycles(1_000_000_000 / frequency),
    };
    let sees_kernel = first.modifiers.kernel;
    let deep = deep_stacks(arch, &wishes, &events.plan);
    let setup = Setup {
        deep_from: deep.deep_from(),
        period: wishes.accounts_by_thread().then_some(period),
        sees_kernel,
        tracepoints: tracepoints(&wishes.events),
        ..setup(arch, options, wishes.events.iter().map(event_of).collect())
    };
    let waits = setup.waits.map(|event| Waits::new(arch, event, options, wishes.starts_paused()));
    let pids = old_threads.iter().filter(|task| task.pid == task.tid).map(|task| task.pid);
    let totals = totals::Totals::new(&wishes, pids.chain(child.as_ref().map(|child| child.pid())).collect());
    let describe = |choice: &Choice| Description {
        code: choice.code,
        rate: choice.sampling.rate,
        branches: choice.sampling.branches,
    };
    let mut descriptions: Vec<_> = wishes.events.iter().map(describe).collect();
    let rate = events.plan.rate;
    descriptions[0].rate = rate;
    let parts = Parts { totals, followed, deep, waits };
    Ok(Started {
        engine: Box::new(PerfEngine::new(arch, events, &wishes, parts, old_threads)),
        child,
        opening,
        descriptions,
        setup,
        source: calor_profile::Source::Perf,
        rate,
        kernel_frames: options.kernel_frames
            && wishes.events.iter().chain(&wishes.switches).any(|choice| choice.modifiers.kernel),
        notices,
    })
}

/// Threads are stopped only for an event that stands for their time, and never in a recording of other people's
/// programs or one that is left on.
fn deep_stacks(arch: Arch, wishes: &Wishes<'_>, plan: &Plan) -> DeepStacks {
    let (options, first) = (wishes.options, &wishes.events[0]);
    let expands = matches!(options.call_stacks, CallStacks::Unwound { expand: true, .. });
    let may_trace = expands && options.may_trace && wishes.accounts_by_thread() && options.branches.is_none();
    let mut trigger = Attributes { code: Code::CPU_CLOCK, inherit: Inherit::Nothing, ..wishes.base };
    trigger.modifiers.kernel = first.modifiers.kernel;
    let period_ns = 1_000_000_000 / plan.frequency(first);
    let settings = stopper::Settings { arch, clock: options.clock, trigger, period_ns };
    DeepStacks::new(if expands { plan.stack_bytes.into() } else { 0 }, may_trace.then_some(settings))
}

fn event_of(choice: &Choice) -> Event {
    let unit = match choice.code {
        code if code.is_clock() => Unit::Nanoseconds,
        Code::CYCLES => Unit::Cycles,
        _ => Unit::Count,
    };
    Event::new(choice.selector.name.clone(), unit)
}

/// The events that are sampled with their fields, by position.
fn tracepoints(events: &[Choice]) -> BTreeMap<u16, Arc<Tracepoint>> {
    let catalog = Catalog::host();
    let describe = |(position, choice): (u16, &Choice)| {
        let (system, format) = catalog.tracepoint_format(&choice.selector.name)?;
        Some((position, Arc::new(Tracepoint { system, format })))
    };
    (0..).zip(events).filter(|(_, choice)| choice.sampling.fields).filter_map(describe).collect()
}

/// Where the rings that fit are less than was wanted.
fn shortfalls(wishes: &Wishes<'_>, plan: &Plan, page: usize) -> impl Iterator<Item = String> + use<> {
    let pages = wishes.options.ring_pages;
    let smaller_rings = pages.filter(|pages| pages * page > plan.ring_bytes).map(|pages| {
        format!(
            "The buffers have {} pages, not {pages}: no more fit within `ulimit -l`.",
            plan.ring_bytes / page
        )
    });
    let shorter_copy = ((plan.stack_bytes as usize) < wishes.wanted_copy()).then(|| {
        format!(
            "The buffers leave room to copy only {} KB of each stack, so more stacks may be cut. \
             A higher {} or a lower frequency gives more.",
            plan.stack_bytes >> 10,
            if pages.is_some() { "-m" } else { "`ulimit -l`" }
        )
    });
    let lower_rate = match plan.rate {
        Rate::Frequency(frequency) if plan.rate != wishes.events[0].sampling.rate => Some(format!(
            "Sampling at {frequency} Hz, so that whole stacks fit the buffers. A higher {} allows more.",
            if pages.is_some() { "-m" } else { "`ulimit -l`" }
        )),
        _ => None,
    };
    smaller_rings.into_iter().chain(lower_rate).chain(shorter_copy)
}
