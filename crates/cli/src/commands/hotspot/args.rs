//! DevKit's flags, and the recording that they stand for.

use crate::commands::annotate::folder;
use anyhow::{Result, bail};
use calor_perf_event::{Modifiers, Rate, parse_cpus};
use calor_record::{Options, Running, Scope, Target, online_cpus};
use clap::value_parser;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Record, show the hottest functions, and say what to try
///
/// With no workload and no -p it records the whole system. Ctrl-C stops and analyses, and Ctrl-\ cancels.
#[derive(clap::Args)]
pub struct Args {
    /// Only on these CPUs, such as 0,2-3. Those that the machine lacks are dropped
    #[arg(short, long, value_name = "CPUS", value_parser = |text: &str| parse_cpus(text).map(Cpus).ok_or("give a list of CPUs, such as 0,2-3"))]
    cpu: Option<Cpus>,
    /// Stop after this long. A workload that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.001))]
    duration: Option<Duration>,
    /// Start sampling only after this long
    #[arg(short = 'D', long, value_name = "SECONDS", default_value = "0", value_parser = |text: &str| seconds(text, 0.0))]
    pub(super) delay: Duration,
    /// Print a report of each interval as it ends, from 1 s
    #[arg(short, long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 1.0))]
    pub(super) interval: Option<Duration>,
    /// Samples a second
    #[arg(short, long, value_name = "HZ", default_value_t = 200, value_parser = value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// What to say on standard error: 0 a debug log too, 1 progress, 2 only warnings, 3 only errors
    #[arg(short, long, value_name = "LEVEL", default_value_t = 1, value_parser = value_parser!(u8).range(0..=3))]
    pub log_level: u8,
    /// Write NAME.txt and NAME.calor, or with --package NAME.tar [default: only profile.calor, or hotspot.tar]
    #[arg(short, long, value_name = "NAME")]
    pub(super) output: Option<PathBuf>,
    /// Let those replace files that are neither empty nor of their kind
    #[arg(long)]
    pub(super) force: bool,
    /// Where to sample
    #[arg(short = 'r', long, value_enum, value_name = "RANGE", default_value = "all")]
    collection_range: Range,
    /// Look for moved sources under these folders, for --dwarf and --package
    #[arg(short, long, value_name = "DIR", value_delimiter = ',', value_parser = folder)]
    pub(super) src_dir: Vec<PathBuf>,
    /// These processes, or ALL
    #[arg(short, long, value_name = "PID", value_delimiter = ',', conflicts_with = "workload", value_parser = process)]
    pid: Vec<Option<u32>>,
    /// Write the call stacks and the flame graph too, beside the other files
    #[arg(short = 'g')]
    pub(super) graph: bool,
    /// Show this many functions [default: all, or 30 at a terminal]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) top: Option<u32>,
    /// Show whole names, and the paths of modules
    #[arg(long)]
    pub(super) long_name: bool,
    /// Show the source and the instructions of the hottest functions
    #[arg(long)]
    pub(super) dwarf: bool,
    /// Write one archive with the profile, a database, and the hot functions' code and sources
    #[arg(long)]
    pub(super) package: bool,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true)]
    pub(super) workload: Vec<OsString>,
}

#[derive(Clone)]
struct Cpus(Vec<u32>);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Range {
    /// In programs
    User,
    /// In the kernel
    Kernel,
    /// In both, as far as this user may
    All,
}

fn seconds(text: &str, least: f64) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (least..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("give a number of seconds from {least}"))
}

fn process(text: &str) -> Result<Option<u32>, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        Ok(None)
    } else {
        text.trim().parse().map(Some).map_err(|_| "give process ids, or ALL")
    }
}

impl Args {
    /// `warn` hears of what is not done as it was asked.
    pub(super) fn options(&self, mut warn: impl FnMut(&str)) -> Result<Options> {
        if self.interval.zip(self.duration).is_some_and(|(interval, duration)| interval > duration) {
            bail!("-i cannot be longer than -d");
        } else if !self.src_dir.is_empty() && !self.dwarf && !self.package {
            bail!("-s needs --dwarf or --package");
        }
        let scope = match self.pid.iter().copied().collect::<Option<Vec<_>>>() {
            Some(pids) if !pids.is_empty() => Scope::Running(Running { pids, ..Running::default() }),
            _ if self.workload.is_empty() => Scope::System(None),
            _ => Scope::Command,
        };
        let (online, mut cpus) =
            (online_cpus()?, self.cpu.as_ref().map(|cpus| cpus.0.clone()).unwrap_or_default());
        let asked = cpus.len();
        cpus.retain(|cpu| online.contains(cpu));
        if asked > 0 && matches!(scope, Scope::Running(_)) {
            warn("-p comes before -c: the processes are recorded on every CPU");
            cpus.clear();
        } else if asked > 0 && cpus.is_empty() {
            bail!("this machine has none of the CPUs in -c");
        } else if cpus.len() < asked {
            warn(&format!(
                "{} of the {asked} CPUs in -c are not on this machine, and are dropped",
                asked - cpus.len()
            ));
        }
        let all = Modifiers::default();
        Ok(Options {
            rate: Some(Rate::Frequency(self.frequency)),
            modifiers: match self.collection_range {
                Range::User => all.without_kernel(),
                Range::Kernel => Modifiers { user: false, ..all },
                Range::All => all,
            },
            duration: self.duration,
            interval: self.interval,
            ends_on_signal: true,
            prefers_cycles: true,
            ..Options::new(Target {
                scope,
                cpus: if cpus == online { Vec::new() } else { cpus },
                ..Target::command(self.workload.clone())
            })
        })
    }
}
