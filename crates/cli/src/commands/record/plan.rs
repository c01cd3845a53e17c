//! What the flags of `calor record` stand for on this machine. They are resolved here, once.

use super::args::Args;
use super::destination::{Destination, FilePlan, Unwinding};
use super::values::{CallStackMode, ClockChoice, Engine};
use crate::commands::ending::Presentation;
use crate::target;
use anyhow::{Result, ensure};
use calor_binary::Locator;
use calor_perf_event::abi::event_type::TRACEPOINT;
use calor_perf_event::{Catalog, Group, Rate};
use calor_profile::OFF_CPU;
use calor_record::{
    CallStacks, Clock, EngineChoice, Exclusions, HeapConfig, NodeAgent, NodeConfig, Recording,
    SamplingConfig, Schedule, Trigger, TriggerAction,
};
use calor_target::{Cgroup, Scope};
use std::collections::HashSet;
use std::time::Duration;

/// Each takes a descriptor for every CPU, and has a table in every report.
const MAX_EVENTS: usize = 1024;
const DEFAULT_FOLDER: &str = "profiles";
const DEFAULT_FOLDER_LIMIT: u64 = 1 << 30;
const DEFAULT_WINDOW_SECONDS: u64 = 10;
/// For `--every`: low enough to go unnoticed, and out of step with what programs do every 10 ms.
const CONTINUOUS_FREQUENCY: u64 = 99;

pub struct Plan {
    /// Its target still lacks the processes of `--app`, and its schedule the orders of `--control`.
    pub recording: Recording,
    pub files: FilePlan,
    pub presentation: Presentation,
    pub is_verbose: bool,
    /// Whether the user must be told if there are no kernel frames.
    pub expects_kernel_frames: bool,
    /// Whether a recorder in the background waits for `--control start`.
    pub waits_for_start: bool,
    pub settings: KernelSettings,
}

/// The settings that are changed for as long as the recording lasts.
pub struct KernelSettings {
    pub cpu_limit: Option<u8>,
    pub cmdline_size: Option<u32>,
}

impl Plan {
    /// `args` must have been checked.
    pub fn new(args: &Args, catalog: &Catalog) -> Result<Self> {
        let files = file_plan(args)?;
        let recording = Recording {
            schedule: schedule(args),
            locator: Locator::new(&args.symbols.symbol_dir)?,
            node: node_config(args),
            withheld_variable: (args.schedule.every.is_some() || files.push.is_some())
                .then_some(calor_fleet::PASSWORD_VARIABLE),
            ..Recording::new(sampling_config(args, catalog)?)
        };
        Ok(Self {
            recording,
            files,
            presentation: args.presentation(),
            is_verbose: args.details.verbose,
            expects_kernel_frames: args.hiperf.kernel_callchain,
            waits_for_start: !args.schedule.backtrack && !args.target.restart,
            settings: KernelSettings {
                cpu_limit: args.hiperf.cpu_limit,
                cmdline_size: args.hiperf.cmdline_size,
            },
        })
    }
}

fn events(args: &Args, catalog: &Catalog) -> Result<Vec<Group>> {
    let groups: Vec<_> = args.sampling.group.iter().filter(|list| !list.is_empty()).cloned().collect();
    let perfs_g = "For perf's -g, which records call stacks as Calor does anyway, write `-g -- COMMAND`";
    let events = target::events(catalog, &args.sampling.event, &groups, perfs_g)?;
    let mut names = HashSet::from([OFF_CPU]);
    for selector in events.iter().flatten() {
        let name = selector.name.as_str();
        ensure!(
            names.insert(name),
            "two events are named {name}; tell them apart with a term, as in cycles/name=other/"
        );
    }
    ensure!(names.len() <= MAX_EVENTS, "-e names {} events, and the limit is {MAX_EVENTS}", names.len() - 1);
    Ok(events)
}

/// A line written for perf, such as `-g ./program`, lacks a target only because its command was taken for events.
pub fn check_events(args: &Args) -> Result<()> {
    events(args, &Catalog::host()).map(drop)
}

fn sampling_config(args: &Args, catalog: &Catalog) -> Result<SamplingConfig> {
    let cgroup = match &args.scope.cgroup {
        Some(name) => Some(Scope::System(Some(Cgroup::find(name)?))),
        None => None,
    };
    let mut config = SamplingConfig::new(args.target.target(cgroup));
    config.excluded = Exclusions {
        pids: Vec::from_iter(args.scope.exclude_hiperf.then(std::process::id)),
        tids: args.scope.exclude_tid.clone(),
        processes: args.scope.exclude_process.clone(),
        threads: args.scope.exclude_thread.clone(),
    };
    config.events = events(args, catalog)?;
    config.rate = args.rate.frequency.map(Rate::Frequency).or(args.sampling.period.map(Rate::Period));
    config.low_overhead = args.schedule.every.is_some();
    let mut variants = config.events.iter().flatten().flat_map(|event| &event.variants);
    if config.low_overhead && !variants.any(|variant| variant.code.kind == TRACEPOINT) {
        config.rate.get_or_insert(Rate::Frequency(CONTINUOUS_FREQUENCY));
    }
    config.call_stacks = match args.stacks.call_stack {
        CallStackMode::Unwound(bytes) => {
            CallStacks::Unwound { bytes, expand: !args.stacks.disable_callstack_expand }
        }
        CallStackMode::FramePointers => CallStacks::FramePointers,
        CallStackMode::None => CallStacks::None,
    };
    config.kernel_frames = !args.stacks.callchain_useronly;
    config.branches = args.sampling.branches;
    config.off_cpu = args.sampling.offcpu;
    config.clock = match args.sampling.clockid {
        ClockChoice::Monotonic => Clock::MONOTONIC,
        ClockChoice::MonotonicRaw => Clock::MONOTONIC_RAW,
        ClockChoice::Boottime => Clock::BOOTTIME,
        ClockChoice::Realtime => Clock::REALTIME,
        ClockChoice::Tai => Clock::TAI,
    };
    config.ring_pages = args.sampling.mmap_pages.map(|pages| pages as usize);
    config.engine = match args.sampling.engine {
        Engine::Auto => EngineChoice::Auto,
        Engine::Perf => EngineChoice::Perf,
        Engine::Ptrace => EngineChoice::Ptrace,
    };
    if args.heap.heap {
        let is_perf_data = calor_output::is_perf_data(args.output()) && args.schedule.every.is_none();
        ensure!(!is_perf_data, "--heap writes a .calor file, which `calor export` turns into other formats");
        config.heap = Some(HeapConfig {
            interval: args.heap.heap_interval,
            shows_allocators: args.heap.show_allocators,
            samples_cpu: args.samples_cpu(),
        });
    }
    Ok(config)
}

fn schedule(args: &Args) -> Schedule {
    let action = if args.schedule.backtrack { TriggerAction::SaveWindow } else { TriggerAction::Toggle };
    Schedule {
        duration: args.length.duration,
        // A folder's sink begins the next file instead.
        size_limit: args.schedule.data_limit.filter(|_| args.schedule.every.is_none()),
        wait_all: args.schedule.wait_all,
        interval: args.schedule.every,
        trigger: args.trigger.toggle_signal.map(|signal| Trigger { signal, action }),
        ..Schedule::default()
    }
}

fn node_config(args: &Args) -> NodeConfig {
    let agent = if args.stacks.no_node_agent {
        NodeAgent::Never
    } else if args.stacks.node_agent_everywhere {
        NodeAgent::Everywhere
    } else {
        NodeAgent::BehindLaunchers
    };
    NodeConfig { agent, inspector: args.stacks.node_inspector }
}

fn file_plan(args: &Args) -> Result<FilePlan> {
    let has_trigger = args.trigger.toggle_signal.is_some();
    let mut path = args.output().to_owned();
    let destination = if let Some(interval) = args.schedule.every {
        path = args.file.output.clone().unwrap_or(DEFAULT_FOLDER.into());
        let limit = args.schedule.folder_limit.unwrap_or(DEFAULT_FOLDER_LIMIT);
        Destination::Folder { interval, limit, max_file_size: args.schedule.data_limit }
    } else if args.schedule.backtrack {
        let length = Duration::from_secs(args.schedule.backtrack_sec.unwrap_or(DEFAULT_WINDOW_SECONDS));
        Destination::Window { length, is_numbered: has_trigger }
    } else if has_trigger {
        Destination::Series
    } else if args.stacks.delay_unwind {
        Destination::File(Unwinding::AtTheEnd)
    } else if args.stacks.disable_unwind {
        Destination::File(Unwinding::WhenRead)
    } else {
        Destination::File(Unwinding::Live)
    };
    let push = args.push_plan()?;
    let needs_regular_file = [
        (args.show.html.is_some(), "--html"),
        (args.show.report, "--report"),
        (push.is_some(), "--push"),
        (args.schedule.backtrack, "--backtrack"),
        (args.stacks.delay_unwind, "--delay-unwind"),
        (args.stacks.disable_unwind, "--disable-unwind"),
        (args.schedule.data_limit.is_some(), "--data-limit"),
        (calor_output::is_perf_data(&path), "perf.data"),
    ];
    if let Some((_, flag)) = needs_regular_file.into_iter().find(|&(is_given, _)| is_given) {
        let is_stream = path.exists() && !path.is_file() && !path.is_dir();
        ensure!(!is_stream, "for {flag}, -o must be a regular file");
    }
    Ok(FilePlan {
        destination,
        path,
        page: args.show.html.clone(),
        force: args.file.force,
        gzip: args.hiperf.gzip,
        command: args.target.command().to_vec(),
        push,
    })
}
