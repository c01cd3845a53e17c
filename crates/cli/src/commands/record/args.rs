//! The flags of `calor record`.

use crate::commands::inspect;
use crate::control::{self, Word};
use crate::files::outputs::Guard;
use crate::flags::{Flags, seconds};
use crate::{remote, target};
use anyhow::{Result, bail};
use calor_fleet::Label;
use calor_inspector::Endpoint;
use calor_perf_event::branch_filter;
use clap::value_parser;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Run a command, or attach to processes, and record where the time goes
#[derive(clap::Args)]
#[command(override_usage = "calor record [OPTIONS] [--] COMMAND [ARG]...
       calor record [OPTIONS] (-p PID | -t TID | --app NAME | -a | -G CGROUP | --inspect ADDRESS)
       calor record --remote ADDRESS [OPTIONS] ...
       calor record --control (start | pause | resume | output | stop) [--name NAME]")]
pub struct Args {
    /// Where to write the profile. A name that ends in .data gets perf.data. An earlier one is kept as FILE.old [default: profile.calor]
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Let -o and --html replace a file that is neither empty nor of their kind
    #[arg(long, conflicts_with = "every")]
    pub(super) force: bool,
    /// Also write a page with the flame graph
    #[arg(long, value_name = "PAGE")]
    pub(super) html: Option<PathBuf>,
    /// Also print `report -s`
    #[arg(long, conflicts_with = "all_cpus")]
    pub(super) report: bool,
    /// Stop after this long. A command that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) duration: Option<Duration>,
    /// Record until the last process that the command started has ended, as for a daemon
    #[arg(long)]
    pub(super) wait_all: bool,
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
    /// Print no summary
    #[arg(short, long, conflicts_with_all = ["inspect", "toggle_signal", "every"])]
    pub(super) quiet: bool,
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
    pub(super) exclude_hiperf: bool,
    /// With -a, leave out the processes of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(super) exclude_process: Vec<String>,
    /// Leave out these threads
    #[arg(long, value_name = "TID", value_delimiter = ',', conflicts_with_all = ["all_cpus", "exclude_thread"], value_parser = value_parser!(u32).range(1..))]
    pub(super) exclude_tid: Vec<u32>,
    /// Leave out the threads of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "all_cpus")]
    pub(super) exclude_thread: Vec<String>,

    /// The events to sample, by the names that `calor list` shows [default: cpu-clock]
    #[arg(short, long, value_name = "EVENTS", help_heading = "Sampling")]
    pub(super) event: Vec<String>,
    /// Events to sample as one group. With no value, perf's -g: record call stacks, as is the default
    #[arg(short, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "", help_heading = "Sampling")]
    pub(super) group: Vec<String>,
    /// Samples a second of CPU time, from 1 to 100000 [default: 4000, or 1000 with ptrace]
    #[arg(short, short_alias = 'F', long = "freq", value_name = "HZ", value_parser = value_parser!(u64).range(1..=100_000), help_heading = "Sampling")]
    pub(super) frequency: Option<u64>,
    /// Take a sample after this many events instead [default for tracepoints: 1]
    #[arg(long, alias = "count", value_name = "N", conflicts_with = "frequency", value_parser = value_parser!(u64).range(1..1 << 63), help_heading = "Sampling")]
    pub(super) period: Option<u64>,
    /// Also record where threads wait, and for how long, as the event off-cpu
    #[arg(long, alias = "off-cpu", help_heading = "Sampling")]
    pub(super) offcpu: bool,
    /// Record the latest branches with each sample: any, any_call, any_ret, ind_call, ind_jmp, cond or call, and u or k
    #[arg(short = 'j', alias = "branch-filter", value_name = "KINDS", value_parser = branch_filter, help_heading = "Sampling")]
    pub(super) branches: Option<u64>,
    /// The clock of the samples: monotonic, monotonic_raw, boottime, realtime or clock_tai
    #[arg(long, short_alias = 'k', value_name = "CLOCK", default_value = "monotonic", value_parser = clock, help_heading = "Sampling")]
    pub(super) clockid: &'static str,
    /// Pages in each CPU's buffer, a power of two from 2 to 1024 [default: what the rate needs]
    #[arg(short, long, value_name = "PAGES", value_parser = |text: &str| power_of_two(text, 2..=1024), help_heading = "Sampling")]
    pub(super) mmap_pages: Option<u32>,
    /// The percentage of CPU time that sampling may take, from 1 to 100. Sets kernel.perf_cpu_time_max_percent meanwhile, as only root can
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100), help_heading = "Sampling")]
    pub(super) cpu_limit: Option<u8>,
    /// Sets tracefs's saved_cmdlines_size meanwhile, as only root can: a power of two from 512 to 4096. Calor's own names do not depend on it
    #[arg(long, value_name = "N", value_parser = |text: &str| power_of_two(text, 512..=4096), help_heading = "Sampling")]
    pub(super) cmdline_size: Option<u32>,
    /// How to take samples
    #[arg(long, value_enum, default_value = "auto", help_heading = "Sampling")]
    pub(super) engine: Engine,

    /// How to find callers: dwarf[,BYTES] in a copy of the stack, fp by frame pointers, or none
    #[arg(short = 's', long, aliases = ["callstack", "call-graph"], value_name = "MODE", default_value = "dwarf", value_parser = call_stacks, help_heading = "Stacks")]
    pub(super) call_stack: Callers,
    /// Keep kernel frames, as Calor always does where it may. Says so if it may not
    #[arg(long, help_heading = "Stacks")]
    pub(super) kernel_callchain: bool,
    /// Leave out kernel frames. Their time goes to the function that entered the kernel
    #[arg(long, alias = "user-callchains", conflicts_with = "kernel_callchain", help_heading = "Stacks")]
    pub(super) callchain_useronly: bool,
    /// Unwind after the recording, by way of a temporary FILE.tmp, which holds stack bytes and only its owner can read
    #[arg(long, conflicts_with = "disable_unwind", help_heading = "Stacks")]
    pub(super) delay_unwind: bool,
    /// Write perf.data with registers and stack bytes, for its owner alone. It is unwound when it is read
    #[arg(long, help_heading = "Stacks")]
    pub(super) disable_unwind: bool,
    /// Use only the kernel's copy of a stack: cut a deeper one, and never trace a thread for it
    #[arg(long, help_heading = "Stacks")]
    pub(super) disable_callstack_expand: bool,
    /// Look for unstripped binaries and debug files under these folders too
    #[arg(
        long,
        value_name = "DIR",
        value_delimiter = ',',
        conflicts_with = "disable_unwind",
        help_heading = "Stacks"
    )]
    pub(super) symbol_dir: Vec<PathBuf>,
    /// Do not load Calor's agent into Node. JavaScript then has no names
    #[arg(long, help_heading = "Stacks")]
    pub(super) no_node_agent: bool,
    /// Look for Node behind every program that the command runs, and not only behind shells, npm, make and the like
    #[arg(long, conflicts_with_all = ["no_node_agent", "delay_unwind", "disable_unwind", "pid", "tid", "app", "all_cpus", "cgroup"], help_heading = "Stacks")]
    pub(super) node_agent_everywhere: bool,
    /// Give a running Node its JavaScript names: send it SIGUSR1, which opens its debugger for a moment. A program with its own handler gets the signal instead
    #[arg(long, conflicts_with_all = ["no_node_agent", "delay_unwind", "disable_unwind"], help_heading = "Stacks")]
    pub(super) node_inspector: bool,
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
    #[arg(long, value_name = "SIGNAL", value_parser = toggle_signal, help_heading = "Control",
        conflicts_with_all = ["control", "every", "html", "report", "duration", "data_limit", "gzip", "verbose", "delay_unwind", "disable_unwind"])]
    pub(super) toggle_signal: Option<i32>,
    /// Which of this user's recorders
    #[arg(long, default_value = "default", value_parser = control::name, help_heading = "Control")]
    pub(super) name: String,
    /// With prepare: start at once, and keep only the last seconds, in memory, until `--control output`
    #[arg(long, conflicts_with_all = ["html", "report", "data_limit", "delay_unwind", "disable_unwind"], help_heading = "Control")]
    pub(super) backtrack: bool,
    /// How many seconds to keep, from 5 to 30
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(5..=30), help_heading = "Control")]
    pub(super) backtrack_sec: u64,

    #[command(flatten)]
    pub(super) every: Every,
    #[command(flatten)]
    pub(super) remote: remote::Args,
    #[command(flatten)]
    pub(super) device: remote::RecordArgs,
}

#[derive(clap::Args)]
#[group(requires = "every", conflicts_with_all = ["html", "report", "data_limit", "gzip", "delay_unwind", "disable_unwind", "control"])]
pub struct Every {
    /// Record without gaps, at 99 Hz by default, and close a profile this often. -o then names a folder [default: profiles]
    #[arg(id = "every", long, value_name = "SECONDS", value_parser = interval, help_heading = "Continuous")]
    pub interval: Option<Duration>,
    /// The size of that folder, past which its oldest profiles are deleted
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size, help_heading = "Continuous")]
    pub folder_limit: u64,
    /// Also send each profile to clickhouse://HOST:PORT/DATABASE, as `calor push` does
    #[arg(long, value_name = "URL", help_heading = "Continuous")]
    pub push: Option<String>,
    /// A label to select the pushed profiles by, such as release=1.2
    #[arg(long, value_name = "KEY=VALUE", requires = "push", help_heading = "Continuous")]
    pub label: Vec<Label>,
    /// How long the server keeps them
    #[arg(long, value_name = "DAYS", default_value_t = crate::commands::push::RETENTION, value_parser = crate::commands::push::days(), requires = "push", help_heading = "Continuous")]
    pub retention: u16,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.1 to 86400, such as 60")
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Engine {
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

fn clock(text: &str) -> Result<&'static str, String> {
    const CLOCKS: [&str; 5] = ["monotonic", "monotonic_raw", "boottime", "realtime", "clock_tai"];
    let lower = text.to_lowercase();
    let found = CLOCKS
        .into_iter()
        .find(|name| name.trim_start_matches("clock_") == lower.trim_start_matches("clock_"));
    found.ok_or_else(|| format!("give one of {}", CLOCKS.join(", ")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callers {
    None,
    FramePointers,
    /// With the size of the copy.
    Unwound(Option<u32>),
}

fn call_stacks(text: &str) -> Result<Callers, &'static str> {
    match (text, text.strip_prefix("dwarf,").map(str::parse)) {
        ("fp", _) => Ok(Callers::FramePointers),
        ("none", _) => Ok(Callers::None),
        ("dwarf", _) => Ok(Callers::Unwound(None)),
        (_, Some(Ok(bytes @ 8..=65_528))) if bytes % 8 == 0 => Ok(Callers::Unwound(Some(bytes))),
        _ => Err("give fp, none, dwarf, or dwarf,BYTES with a multiple of 8 from 8 to 65528"),
    }
}

/// One that means nothing else to Calor, by name or number.
#[cfg(target_os = "linux")]
fn toggle_signal(text: &str) -> Result<i32, String> {
    use nix::libc;
    let (upper, first, last) = (text.trim().to_uppercase(), libc::SIGRTMIN(), libc::SIGRTMAX());
    let number = match upper.trim_start_matches("SIG") {
        "USR1" => Some(libc::SIGUSR1),
        "USR2" => Some(libc::SIGUSR2),
        "RTMIN" => Some(first),
        name => name
            .strip_prefix("RTMIN+")
            .map_or(name.parse().ok(), |more| first.checked_add(more.parse().ok()?)),
    };
    let is_free =
        |number: &i32| [libc::SIGUSR1, libc::SIGUSR2].contains(number) || (first..=last).contains(number);
    number.filter(is_free).ok_or(format!("give USR1, USR2, RTMIN+N, or a number from {first} to {last}"))
}

#[cfg(not(target_os = "linux"))]
fn toggle_signal(_: &str) -> Result<i32, &'static str> {
    Err("it needs Linux")
}

impl Args {
    pub(super) fn output(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new(crate::files::DEFAULT_PROFILE))
    }

    pub(super) fn guard(&self) -> Guard<'_> {
        Guard { force: self.force, command: &self.target.command }
    }

    /// What is to come back from another machine.
    pub(super) fn wish(&self) -> remote::Wish {
        let profile = remote::ProfileWish {
            html: self.html.clone(),
            report: self.report,
            quiet: self.quiet,
            is_raw: self.disable_unwind,
            libraries: self.device.lib.clone(),
            force: self.force,
            reserved: None,
        };
        remote::Wish { output: self.output.clone(), result: remote::Outcome::Profile(profile) }
    }

    /// The flags that are for --inspect or --js, if one of them is given.
    pub(super) fn inspection(&self) -> Option<inspect::Args> {
        (!self.inspect.is_empty() || self.device.js.is_some()).then(|| inspect::Args {
            inspect: self.inspect.clone(),
            output: self.output.clone(),
            html: self.html.clone(),
            force: self.force,
            duration: self.duration,
            frequency: self.frequency,
            toggle_signal: self.toggle_signal,
        })
    }

    pub(super) fn check(&self, flags: &Flags) -> Result<()> {
        self.target.check(flags, "record", self.cgroup.is_some())?;
        let is_wide = self.target.is_system_wide() || self.cgroup.is_some();
        let (has_callers, unwinds) =
            (self.call_stack != Callers::None, matches!(self.call_stack, Callers::Unwound(_)));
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
            ("node_inspector", self.target.is_attach(), "-p, -t or --app"),
            ("heap_interval", self.heap, "--heap"),
            ("name", self.control.is_some(), "--control"),
            ("backtrack", self.control.is_some(), "--control prepare"),
            (
                "backtrack",
                !["realtime", "clock_tai"].contains(&self.clockid),
                "a --clockid of monotonic, monotonic_raw or boottime",
            ),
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
