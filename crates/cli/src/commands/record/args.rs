//! The flags of `calor record`, and the options that they stand for.

use crate::background::{self, Word};
use crate::commands::inspect;
use crate::flags::{Flags, seconds};
use crate::target;
use anyhow::{Result, bail};
use calor_binary::Locator;
use calor_inspector::Endpoint;
use calor_perf_event::{Catalog, Rate, branch_filter};
use calor_profile::OFF_CPU;
use calor_record::{CallStacks, Clock, EngineChoice, Exclusions, Options, Target};
use clap::value_parser;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Each takes a descriptor for every CPU, and has a table in every report.
const MAX_EVENTS: usize = 1024;

/// Run a command, or attach to processes, and record where the time goes
#[derive(clap::Args)]
#[command(override_usage = "calor record [OPTIONS] [--] COMMAND [ARG]...
       calor record [OPTIONS] (-p PID | -t TID | --app NAME | -a | -G CGROUP | --inspect ADDRESS)
       calor record --control (start | pause | resume | output | stop) [--name NAME]")]
pub struct Args {
    /// Where to write the profile. A name that ends in .data gets perf.data [default: profile.calor]
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Also write a page with the flame graph
    #[arg(long, value_name = "PAGE")]
    pub(super) html: Option<PathBuf>,
    /// Also print `report -s`
    #[arg(long, conflicts_with = "all_cpus")]
    pub(super) report: bool,
    /// Stop after this long. A command that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) duration: Option<Duration>,
    /// Stop when the file has this size, such as 200K, 50M or 1G
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(super) data_limit: Option<u64>,
    /// Gzip a perf.data file. Calor's own files are always compressed
    #[arg(short = 'z')]
    pub(super) gzip: bool,
    /// Calor always stores each stack once
    #[arg(long = "dedup_stack", conflicts_with_all = ["all_cpus", "disable_unwind"])]
    dedup_stack: bool,
    /// Also say why the recording ended, what it cost and how large it is
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// First print the options to standard error
    #[arg(long)]
    dumpoptions: bool,

    #[command(flatten)]
    pub(super) target: target::Args,
    /// A control group and those below it. A command then only says for how long
    #[arg(short = 'G', long, value_name = "NAME", conflicts_with_all = ["pid", "tid", "app", "no_inherit"])]
    pub(super) cgroup: Option<String>,
    /// The JavaScript behind a debugger of Node, Chromium or ArkTS: HOST:PORT, or a ws:// URL
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    inspect: Vec<Endpoint>,
    /// With -a, leave out Calor itself
    #[arg(long, visible_aliases = ["exclude-calor", "exclude-perf"])]
    exclude_hiperf: bool,
    /// With -a, leave out the processes of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude_process: Vec<String>,
    /// Leave out these threads
    #[arg(long, value_name = "TID", value_delimiter = ',', conflicts_with_all = ["all_cpus", "exclude_thread"], value_parser = value_parser!(u32).range(1..))]
    exclude_tid: Vec<u32>,
    /// Leave out the threads of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "all_cpus")]
    exclude_thread: Vec<String>,

    /// The events to sample, by the names that `calor list` shows [default: cycles, or else cpu-clock]
    #[arg(short, long, value_name = "EVENTS", help_heading = "Sampling")]
    event: Vec<String>,
    /// Events to sample as one group. With no value, perf's -g: record call stacks, as is the default
    #[arg(short, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "", help_heading = "Sampling")]
    group: Vec<String>,
    /// Samples a second of CPU time, from 1 to 100000 [default: 4000, or 1000 with ptrace]
    #[arg(short, short_alias = 'F', long = "freq", value_name = "HZ", value_parser = value_parser!(u64).range(1..=100_000), help_heading = "Sampling")]
    frequency: Option<u64>,
    /// Take a sample after this many events instead [default for tracepoints: 1]
    #[arg(long, alias = "count", value_name = "N", conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 63), help_heading = "Sampling")]
    period: Option<u64>,
    /// Also record where threads wait, and for how long, as the event off-cpu
    #[arg(long, alias = "off-cpu", help_heading = "Sampling")]
    offcpu: bool,
    /// Record the latest branches with each sample: any, any_call, any_ret, ind_call, ind_jmp, cond or call, and u or k
    #[arg(short = 'j', alias = "branch-filter", value_name = "KINDS", value_parser = branch_filter, help_heading = "Sampling")]
    branches: Option<u64>,
    /// The clock of the samples: monotonic, monotonic_raw, boottime, realtime or clock_tai
    #[arg(long, short_alias = 'k', value_name = "CLOCK", default_value = "monotonic", value_parser = clock, help_heading = "Sampling")]
    clockid: Clock,
    /// Pages in each CPU's buffer, a power of two from 2 to 1024 [default: what the rate needs]
    #[arg(short, long, value_name = "PAGES", value_parser = |text: &str| power_of_two(text, 2..=1024), help_heading = "Sampling")]
    mmap_pages: Option<u32>,
    /// The percentage of CPU time that sampling may take, from 1 to 100. Sets kernel.perf_cpu_time_max_percent meanwhile, as only root can
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100), help_heading = "Sampling")]
    pub(super) cpu_limit: Option<u8>,
    /// Sets tracefs's saved_cmdlines_size meanwhile, as only root can: a power of two from 512 to 4096. Calor's own names do not depend on it
    #[arg(long, value_name = "N", value_parser = |text: &str| power_of_two(text, 512..=4096), help_heading = "Sampling")]
    pub(super) cmdline_size: Option<u32>,
    /// How to take samples
    #[arg(long, value_enum, default_value = "auto", help_heading = "Sampling")]
    engine: Engine,

    /// How to find callers: dwarf[,BYTES] in a copy of the stack, fp by frame pointers, or none
    #[arg(short = 's', long, aliases = ["callstack", "call-graph"], value_name = "MODE", default_value = "dwarf", value_parser = call_stacks, help_heading = "Stacks")]
    call_stack: CallStacks,
    /// Keep kernel frames, as Calor always does where it may. Says so if it may not
    #[arg(long, help_heading = "Stacks")]
    pub(super) kernel_callchain: bool,
    /// Leave out kernel frames. Their time goes to the function that entered the kernel
    #[arg(long, alias = "user-callchains", conflicts_with = "kernel_callchain", help_heading = "Stacks")]
    callchain_useronly: bool,
    /// Unwind after the recording, by way of FILE.tmp, which holds stack bytes and only its owner can read
    #[arg(long, conflicts_with = "disable_unwind", help_heading = "Stacks")]
    pub(super) delay_unwind: bool,
    /// Write perf.data with registers and stack bytes, for its owner alone. It is unwound when it is read
    #[arg(long, help_heading = "Stacks")]
    pub(super) disable_unwind: bool,
    /// Cut a stack where its copy ends, instead of joining on the outer frames
    #[arg(long, help_heading = "Stacks")]
    disable_callstack_expand: bool,
    /// Look for unstripped binaries and debug files under these folders too
    #[arg(
        long,
        value_name = "DIR",
        value_delimiter = ',',
        conflicts_with = "disable_unwind",
        help_heading = "Stacks"
    )]
    pub(super) symbol_dir: Vec<PathBuf>,
    /// Do not load Calor's agent into Node, by NODE_OPTIONS or the inspector. JavaScript then has no names
    #[arg(long, help_heading = "Stacks")]
    no_node_agent: bool,
    /// Calor always reads the symbols in .gnu_debugdata
    #[arg(long, help_heading = "Stacks")]
    enable_debuginfo_symbolic: bool,
    /// Calor always names frames on a thread of their own
    #[arg(long, help_heading = "Stacks")]
    parallel_symbolic: bool,

    /// Record a command's allocations instead: alloc-bytes, alloc-count, peak-bytes and leaked-bytes
    #[arg(long, help_heading = "Heap")]
    pub(super) heap: bool,
    /// The mean number of bytes between samples. 1 keeps every block [default: from 256 to 131072, by how fast the program allocates]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..=1 << 32), help_heading = "Heap")]
    pub(super) heap_interval: Option<u64>,

    /// Prepare a recorder in the background, or give it an order
    #[arg(long, value_enum, value_name = "WORD", help_heading = "Control")]
    pub(super) control: Option<Word>,
    /// Wait for this signal to Calor, such as USR2 or 39. Each pair of them gives the next of FILE_1, FILE_2, ...
    #[arg(long, value_name = "SIGNAL", value_parser = super::toggle::signal, help_heading = "Control",
        conflicts_with_all = ["control", "html", "report", "duration", "data_limit", "gzip", "verbose", "delay_unwind", "disable_unwind"])]
    pub(super) toggle_signal: Option<i32>,
    /// Which of this user's recorders
    #[arg(long, default_value = "default", value_parser = background::name, help_heading = "Control")]
    pub(super) name: String,
    /// With prepare: start at once, and keep only the last seconds, in memory, until `--control output`
    #[arg(long, conflicts_with_all = ["html", "report", "data_limit", "delay_unwind", "disable_unwind"], help_heading = "Control")]
    pub(super) backtrack: bool,
    /// How many seconds to keep, from 5 to 30
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(5..=30), help_heading = "Control")]
    pub(super) backtrack_sec: u64,

    #[command(flatten)]
    pub(super) every: super::every::Every,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    /// Perf events, or ptrace where they are refused
    Auto,
    /// Perf events only
    Perf,
    /// Stop each running thread to read its stack
    Ptrace,
}

pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    let in_unit = |(unit, shift): (char, u32)| {
        text.to_uppercase().strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift)
    };
    let bytes = [('K', 10), ('M', 20), ('G', 30)].into_iter().find_map(in_unit);
    bytes.filter(|&bytes| bytes > 0).ok_or("give a whole number above 0 and then K, M or G")
}

fn power_of_two(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number: &u32| range.contains(number) && number.is_power_of_two());
    number.ok_or_else(|| format!("give a power of two from {} to {}", range.start(), range.end()))
}

fn clock(text: &str) -> Result<Clock, String> {
    let lower = text.to_lowercase();
    let found = Clock::ALL
        .into_iter()
        .find(|clock| clock.name.trim_start_matches("clock_") == lower.trim_start_matches("clock_"));
    found.ok_or_else(|| format!("give one of {}", Clock::ALL.map(|clock| clock.name).join(", ")))
}

fn call_stacks(text: &str) -> Result<CallStacks, &'static str> {
    match (text, text.strip_prefix("dwarf,").map(str::parse)) {
        ("fp", _) => Ok(CallStacks::FramePointers),
        ("none", _) => Ok(CallStacks::None),
        ("dwarf", _) => Ok(CallStacks::Unwound { bytes: None, joined: true }),
        (_, Some(Ok(bytes @ 8..=65_528))) if bytes % 8 == 0 => {
            Ok(CallStacks::Unwound { bytes: Some(bytes), joined: true })
        }
        _ => Err("give fp, none, dwarf, or dwarf,BYTES with a multiple of 8 from 8 to 65528"),
    }
}

impl Args {
    pub(super) fn output(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new(crate::files::DEFAULT_PROFILE))
    }

    /// The flags that are for --inspect, if that is given.
    pub(super) fn inspection(&self) -> Option<inspect::Args> {
        (!self.inspect.is_empty()).then(|| inspect::Args {
            inspect: self.inspect.clone(),
            output: self.output.clone(),
            html: self.html.clone(),
            duration: self.duration,
            frequency: self.frequency,
            toggle_signal: self.toggle_signal,
        })
    }

    /// Everything but the target, which may have to be waited for.
    pub(super) fn options(&self, flags: &Flags, catalog: &Catalog) -> Result<Options> {
        let groups: Vec<_> = self.group.iter().filter(|list| !list.is_empty()).cloned().collect();
        let perfs_g = "For perf's -g, which records call stacks as Calor does anyway, write `-g -- COMMAND`";
        let mut events = target::events(catalog, &self.event, &groups, perfs_g)?;
        self.check(flags)?;
        let mut names = HashSet::from([String::from(OFF_CPU)]);
        if let Some(twice) = events.iter_mut().flatten().find(|selector| !names.insert(selector.name.clone()))
        {
            bail!(
                "two events are named {}; tell them apart with a term, as in cycles/name=other/",
                twice.name
            );
        } else if names.len() > MAX_EVENTS {
            bail!("-e names {} events, and the limit is {MAX_EVENTS}", names.len() - 1);
        }
        Ok(Options {
            excluded: Exclusions {
                pids: Vec::from_iter(self.exclude_hiperf.then(std::process::id)),
                tids: self.exclude_tid.clone(),
                processes: self.exclude_process.clone(),
                threads: self.exclude_thread.clone(),
            },
            events,
            rate: self.frequency.map(Rate::Frequency).or(self.period.map(Rate::Period)),
            call_stacks: match self.call_stack {
                CallStacks::Unwound { bytes, .. } => {
                    CallStacks::Unwound { bytes, joined: !self.disable_callstack_expand }
                }
                other => other,
            },
            kernel_frames: !self.callchain_useronly,
            branches: self.branches,
            off_cpu: self.offcpu,
            node_agent: !self.no_node_agent,
            toggle_signal: self.toggle_signal,
            clock: self.clockid,
            ring_pages: self.mmap_pages.map(|pages| pages as usize),
            duration: self.duration,
            engine: match self.engine {
                Engine::Auto => EngineChoice::Auto,
                Engine::Perf => EngineChoice::Perf,
                Engine::Ptrace => EngineChoice::Ptrace,
            },
            locator: Locator::new(&self.symbol_dir)?,
            ..Options::new(Target::command(Vec::new()))
        })
    }

    fn check(&self, flags: &Flags) -> Result<()> {
        self.target.check(flags, "record", self.cgroup.is_some())?;
        let is_wide = self.target.is_system_wide() || self.cgroup.is_some();
        let (has_callers, unwinds) =
            (self.call_stack != CallStacks::None, matches!(self.call_stack, CallStacks::Unwound { .. }));
        flags.require(&[
            ("exclude_hiperf", is_wide, "-a"),
            ("exclude_process", is_wide, "-a"),
            ("kernel_callchain", has_callers, "-s fp or -s dwarf"),
            ("callchain_useronly", has_callers, "-s fp or -s dwarf"),
            (
                "group",
                has_callers || !self.group.contains(&String::new()),
                "a list of events, or -s fp or -s dwarf",
            ),
            ("delay_unwind", unwinds, "-s dwarf"),
            ("disable_unwind", unwinds, "-s dwarf"),
            ("disable_callstack_expand", unwinds, "-s dwarf"),
            ("heap_interval", self.heap, "--heap"),
            ("name", self.control.is_some(), "--control"),
            ("backtrack", self.control.is_some(), "--control prepare"),
            ("backtrack", !self.clockid.can_jump(), "a --clockid of monotonic, monotonic_raw or boottime"),
            ("backtrack_sec", self.backtrack, "--backtrack"),
        ])?;
        if self.target.is_attach() && !self.target.command.is_empty() {
            bail!("-p and -t cannot go with a command; -d says for how long to record");
        } else if self.output() == "-" {
            bail!("standard output belongs to the command; give -o a file name");
        }
        Ok(())
    }
}
