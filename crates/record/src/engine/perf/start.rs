//! Opens the events for a target, and describes them to the resolver.

use super::attach;
use super::bpf::{KernelCopier, LoadedProgram};
use super::brake::Brake;
use super::deep::DeepStacks;
use super::engine::PerfEngine;
use super::events::Events;
use super::followed::Followed;
use super::governor::SPARING_HZ;
use super::plan::{PerfConfig, Plan};
use super::probe::{Probe, ProbedEvent};
use super::stopper::StopSettings;
use super::totals::Totals;
use super::turns;
use crate::engine::interface::{Started, basic_setup};
use crate::engine::warning::EngineWarning;
use crate::{Error, SamplingConfig};
use calor_perf_data::Description;
use calor_perf_event::{Attributes, Catalog, Code, Inherit, Rate, Start, Subject, Task};
use calor_profile::{Event, MAIN_EVENT, Source, Tracepoint, Unit};
use calor_resolve::{Period, Record, Setup, StopReaders};
use calor_target::perf_access::check_descriptors;
use calor_target::{Child, Error as TargetError, Launcher, Scope, proc};
use calor_unwind::Arch;
use nix::unistd::{SysconfVar, sysconf};
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::Arc;

const MANY_THREADS: usize = 256;
const SECOND: u64 = 1_000_000_000;

/// A target whose events are open.
struct Opened {
    events: Events,
    brake: Brake,
    followed: Followed,
    opening: Vec<Record<'static>>,
    child: Option<Child>,
    program: Option<LoadedProgram>,
    /// The threads that were there before the recording.
    old_threads: Vec<Task>,
}

pub(in crate::engine) fn start(
    arch: Arch,
    config: &SamplingConfig,
    launcher: &Launcher,
) -> Result<Started, Error> {
    let online = proc::online_cpus()?;
    let chosen = config.target.chosen_cpus(&online)?;
    let mut probe = Probe::new(arch, config, &chosen);
    let events = probe.events()?;
    let switches = if config.off_cpu { probe.switches() } else { None };
    let wakeups = if switches.is_some() { probe.wakeups() } else { None };
    let (base, mut notices) = (probe.base, probe.warnings);
    let threads =
        if let Scope::Running(running) = &config.target.scope { running.threads().len() } else { 0 };
    let has_totals = turns::kernel_reports_totals();
    let mut perf = PerfConfig {
        config,
        base,
        events,
        switches,
        wakeups,
        online,
        chosen,
        has_many_threads: threads >= MANY_THREADS,
        is_short_of_descriptors: false,
        has_totals,
    };
    let page = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as usize;
    if threads > 0 && check_descriptors(threads * perf.descriptors_per_thread(page)).is_err() {
        (perf.is_short_of_descriptors, perf.has_totals) = (true, false);
    }
    if perf.is_lean()
        && let Rate::Frequency(frequency) = &mut perf.events[MAIN_EVENT].sampling.rate
    {
        *frequency = SPARING_HZ.min(*frequency);
    }

    let Opened { events, brake, followed, opening, child, program, old_threads } =
        open(arch, &perf, page, launcher)?;
    let plan = &events.plan;
    notices.extend(shortfalls(&perf, plan, page));
    log::info!(target: "Record", "rings of {} KB, and copies of {} bytes", plan.ring_bytes >> 10, plan.stack_bytes);

    let (first, rate) = (&perf.events[MAIN_EVENT], plan.rate);
    let period = match rate {
        Rate::Period(period) => Period::Fixed(period),
        Rate::Frequency(frequency) if first.code.is_clock() => Period::Fixed(SECOND / frequency),
        Rate::Frequency(frequency) => Period::Cycles(SECOND / frequency),
    };
    let stop_readers = StopReaders::default();
    let deep = deep_stacks(arch, &perf, plan, program, stop_readers.clone());
    let setup = Setup {
        stop_readers,
        deep_from: deep.0.deep_from(),
        period: perf.accounts_by_thread().then_some(period),
        sees_kernel: first.modifiers.kernel,
        tracepoints: tracepoints(&perf.events),
        ..basic_setup(arch, config, perf.events.iter().map(event_of).collect())
    };
    let old_pids = old_threads.iter().filter(|task| task.pid == task.tid).map(|task| task.pid);
    let totals = Totals::new(&perf, old_pids.chain(child.as_ref().map(Child::pid)).collect());
    let mut descriptions: Vec<_> = perf.events.iter().map(description_of).collect();
    descriptions[0].rate = rate;
    let sees_kernel = perf.events.iter().chain(&perf.switches).any(|event| event.modifiers.kernel);
    Ok(Started {
        engine: Box::new(PerfEngine::new(
            &setup,
            &perf,
            (events, brake),
            totals,
            followed,
            deep,
            old_threads,
        )),
        child,
        opening,
        descriptions,
        setup,
        source: Source::Perf,
        rate,
        kernel_frames: config.kernel_frames && sees_kernel,
        notices,
    })
}

fn open(arch: Arch, perf: &PerfConfig<'_>, page: usize, launcher: &Launcher) -> Result<Opened, Error> {
    let target = &perf.config.target;
    let per_thread = perf.descriptors_per_thread(page);
    let on_thread =
        |task: Task, start| Events::open(perf.plans(page, start), Subject::Thread(task.tid), Some(task));
    // A counter's interrupt must be brief, or the kernel lowers the rate for everyone.
    let first = &perf.events[MAIN_EVENT];
    let wants_program = may_read_deep_stacks(perf) && first.code.is_clock() && first.modifiers.user;
    let program = if wants_program { LoadedProgram::load(&perf.online) } else { None };
    let attach_to = |events: &Events| program?.attach(events);
    let brake_for = |events: &Events| Brake::new(events, perf.online.len() as u64, perf.starts_paused());
    match &target.scope {
        Scope::Command => {
            check_descriptors(per_thread)?;
            let suspended = launcher.fork(&target.command)?;
            let task = Task { pid: suspended.pid(), tid: suspended.pid() };
            let events = on_thread(task, Start::AtExec)?.ok_or(TargetError::LockedMemory)?;
            let followed = Followed::new(perf, &events, &[task]);
            let program = attach_to(&events);
            // Once the command runs, its threads may keep this one from a CPU.
            let brake = brake_for(&events);
            let child = Some(suspended.release()?);
            Ok(Opened {
                events,
                brake,
                followed,
                opening: Vec::new(),
                child,
                program,
                old_threads: Vec::new(),
            })
        }
        Scope::Running(running) => {
            let (events, opening, old_threads) =
                attach::attach(arch, running, per_thread, |task| on_thread(task, Start::Now))?;
            let followed = Followed::new(perf, &events, &old_threads);
            Ok(Opened {
                program: attach_to(&events),
                brake: brake_for(&events),
                events,
                followed,
                opening,
                child: None,
                old_threads,
            })
        }
        Scope::System(cgroup) => {
            check_descriptors(per_thread)?;
            let folder = cgroup.as_ref().map(|cgroup| cgroup.open()).transpose()?;
            let subject = folder.as_ref().map_or(Subject::Everyone, |folder| Subject::Cgroup(folder.as_fd()));
            let events = Events::open(perf.plans(page, Start::Now), subject, None)?
                .ok_or(TargetError::LockedMemory)?;
            let everyone: Vec<_> = proc::processes().collect();
            let members = cgroup.as_ref().map_or_else(|| everyone.clone(), |cgroup| cgroup.members());
            let programs = members.into_iter().filter(|&pid| proc::program(pid).is_some());
            let old_threads = programs.flat_map(proc::threads).collect();
            let followed = Followed::new(perf, &events, &[]);
            let opening = everyone.into_iter().flat_map(|pid| attach::present_state(pid).records).collect();
            Ok(Opened {
                program: attach_to(&events),
                brake: brake_for(&events),
                events,
                followed,
                opening,
                child: None,
                old_threads,
            })
        }
    }
}

fn may_read_deep_stacks(perf: &PerfConfig<'_>) -> bool {
    perf.expands() && perf.config.branches.is_none()
}

/// Threads are stopped only for an event that stands for their time.
fn deep_stacks(
    arch: Arch,
    perf: &PerfConfig<'_>,
    plan: &Plan,
    program: Option<LoadedProgram>,
    runtimes: StopReaders,
) -> (DeepStacks, Option<KernelCopier>) {
    let (config, first) = (perf.config, &perf.events[MAIN_EVENT]);
    let mut trigger = Attributes { code: Code::CPU_CLOCK, inherit: Inherit::Nothing, ..perf.base };
    trigger.modifiers.kernel = first.modifiers.kernel;
    let (clock, period_ns) = (config.clock, SECOND / plan.frequency(first));
    let may_stop = may_read_deep_stacks(perf) && config.may_trace && perf.accounts_by_thread();
    let settings =
        may_stop.then(|| StopSettings { runtimes: runtimes.clone(), arch, clock, trigger, period_ns });
    let deep = DeepStacks::new(plan.stack_bytes.into(), settings, program.is_some(), runtimes.clone());
    let copier = program.map(|program| {
        KernelCopier::new(program, arch, clock, perf.chosen.clone(), deep.sure_bytes(), period_ns, runtimes)
    });
    (deep, copier)
}

fn event_of(event: &ProbedEvent) -> Event {
    let unit = match event.code {
        code if code.is_clock() => Unit::Nanoseconds,
        Code::CYCLES => Unit::Cycles,
        _ => Unit::Count,
    };
    Event::new(event.selector.name.clone(), unit)
}

fn description_of(event: &ProbedEvent) -> Description {
    Description { code: event.code, rate: event.sampling.rate, branches: event.sampling.branches }
}

/// The events that are sampled with their fields, by position.
fn tracepoints(events: &[ProbedEvent]) -> BTreeMap<u16, Arc<Tracepoint>> {
    let catalog = Catalog::host();
    let mut tracepoints = BTreeMap::new();
    for (position, event) in (0..).zip(events) {
        if event.sampling.fields
            && let Some((system, format)) = catalog.tracepoint_format(&event.selector.name)
        {
            tracepoints.insert(position, Arc::new(Tracepoint { system, format }));
        }
    }
    tracepoints
}

/// The ways in which the rings that fit give less than was wanted.
fn shortfalls(perf: &PerfConfig<'_>, plan: &Plan, page: usize) -> Vec<EngineWarning> {
    let mut warnings = Vec::new();
    let is_size_chosen = perf.config.ring_pages.is_some();
    if let Some(wanted) = perf.config.ring_pages
        && wanted * page > plan.ring_bytes
    {
        warnings.push(EngineWarning::SmallerRings { wanted, pages: plan.ring_bytes / page });
    }
    if let Rate::Frequency(frequency) = plan.rate
        && plan.rate != perf.events[MAIN_EVENT].sampling.rate
    {
        warnings.push(EngineWarning::LowerDefaultRate { frequency, is_size_chosen });
    }
    if (plan.stack_bytes as usize) < perf.wanted_copy() {
        warnings.push(EngineWarning::ShorterCopies { bytes: plan.stack_bytes, is_size_chosen });
    }
    warnings
}
