//! The flags of `calor hotspot`, which are those of Kunpeng DevKit's `tuner hotspot`, and the recording that they stand for.

use crate::commands::sources::folder;
use crate::duration;
use crate::flags::{COMPATIBILITY, flag};
use crate::text::say;
use anyhow::{Result, bail};
use calor_perf_event::{Modifiers, Rate, parse_cpus};
use calor_record::{Recording, SamplingConfig, Schedule};
use calor_target::proc::online_cpus;
use calor_target::{Running, Scope, Target};
use clap::value_parser;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Near DevKit's 200 Hz, but not in step with programs' timers. For one program, so few samples too often keep step with a loop.
const SYSTEM_FREQUENCY: u64 = 211;

/// Record, show the hottest functions, and say what to try
///
/// With no workload and no -p it records the whole system. Ctrl-C stops and analyses, and Ctrl-\ cancels.
#[derive(clap::Args)]
pub struct Args {
    /// Only on these CPUs, such as 0,2-3. Those that the machine lacks are dropped
    #[arg(short, long, value_name = "CPUS", value_parser = |text: &str| parse_cpus(text).map(Cpus).ok_or("give a list of CPUs, such as 0,2-3"))]
    cpu: Option<Cpus>,
    /// Stop after this long. A workload that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", value_parser = duration::positive)]
    duration: Option<Duration>,
    /// Start sampling only after this long
    #[arg(short = 'D', long, value_name = "SECONDS", default_value = "0", value_parser = |text: &str| duration::parse(text, Duration::ZERO, duration::MAX))]
    pub(super) delay: Duration,
    /// Print a report of each interval as it ends, from 1 s
    #[arg(short, long, value_name = "SECONDS", value_parser = |text: &str| duration::parse(text, Duration::from_secs(1), duration::MAX))]
    pub(super) interval: Option<Duration>,
    /// Samples a second [default: up to 4048; 1012 for cycles; 211 for the whole system]
    #[arg(short, long, value_name = "HZ", value_parser = value_parser!(u64).range(1..=100_000))]
    frequency: Option<u64>,
    /// Write NAME.txt and NAME.calor, or with --package NAME.tar [default: only profile.calor, or hotspot.tar]
    #[arg(short, long, value_name = "NAME")]
    pub(super) output: Option<PathBuf>,
    /// Let those replace files that are neither empty nor of their kind
    #[arg(long)]
    pub(super) force: bool,
    /// Look for moved sources under these folders, for --dwarf and --package
    #[arg(short, long, value_name = "DIR", value_delimiter = ',', value_parser = folder)]
    pub(super) src_dir: Vec<PathBuf>,
    /// These processes, or ALL
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = process)]
    pid: Vec<Option<u32>>,
    /// With -p, also the children that they have already
    #[arg(long)]
    children: bool,
    /// Also record where threads wait, and for how long
    #[arg(long, alias = "off-cpu")]
    offcpu: bool,
    /// Write the call stacks and the flame graph too, beside the other files
    #[arg(short = 'g')]
    pub(super) graph: bool,
    /// Show this many functions [default: all, or 15 at a terminal]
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
    /// What to say on standard error: 0 a debug log too, 1 progress, 2 only warnings, 3 only errors
    #[arg(short, long, value_name = "LEVEL", default_value_t = 1, value_parser = value_parser!(u8).range(0..=3), help_heading = COMPATIBILITY, hide_short_help = true)]
    pub log_level: u8,
    /// Where to sample
    #[arg(short = 'r', long, value_enum, value_name = "RANGE", default_value = "all", help_heading = COMPATIBILITY, hide_short_help = true)]
    collection_range: Range,
    /// The command to run. Beside -p, it only says for how long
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

fn process(text: &str) -> Result<Option<u32>, &'static str> {
    if text.eq_ignore_ascii_case("all") {
        Ok(None)
    } else {
        text.trim().parse().map(Some).map_err(|_| "give process ids, or ALL")
    }
}

impl Args {
    pub(super) fn shows_progress(&self) -> bool {
        self.log_level <= 1
    }

    pub(super) fn warn(&self, warning: &str) {
        if self.log_level <= 2 {
            say(warning);
        }
    }

    /// The recording that the flags stand for. It warns of what is not done as it was asked.
    pub(super) fn plan(&self) -> Result<Recording> {
        if self.interval.zip(self.duration).is_some_and(|(interval, duration)| interval > duration) {
            bail!("-i cannot be longer than -d");
        }
        flag("-s", !self.src_dir.is_empty()).needs("--dwarf or --package", self.dwarf || self.package)?;
        let scope = match self.pid.iter().copied().collect::<Option<Vec<_>>>() {
            Some(pids) if !pids.is_empty() => {
                Scope::Running(Running { pids, children: self.children, ..Running::default() })
            }
            _ if self.workload.is_empty() || !self.pid.is_empty() => Scope::System(None),
            _ => Scope::Command,
        };
        flag("--children", self.children).needs("-p", matches!(scope, Scope::Running(_)))?;
        let (online, mut cpus) =
            (online_cpus()?, self.cpu.as_ref().map(|cpus| cpus.0.clone()).unwrap_or_default());
        let asked = cpus.len();
        cpus.retain(|cpu| online.contains(cpu));
        if asked > 0 && matches!(scope, Scope::Running(_)) {
            self.warn("-p comes before -c: the processes are recorded on every CPU");
            cpus.clear();
        } else if asked > 0 && cpus.is_empty() {
            bail!("this machine has none of the CPUs in -c");
        } else if cpus.len() < asked {
            self.warn(&format!(
                "{} of the {asked} CPUs in -c are not on this machine, and are dropped",
                asked - cpus.len()
            ));
        }
        if cpus == online {
            cpus.clear();
        }
        let frequency = self.frequency.or(matches!(scope, Scope::System(_)).then_some(SYSTEM_FREQUENCY));
        let mut sampling =
            SamplingConfig::new(Target { scope, cpus, ..Target::command(self.workload.clone()) });
        sampling.rate = frequency.map(Rate::Frequency);
        sampling.prefers_cycles = true;
        sampling.off_cpu = self.offcpu;
        sampling.modifiers = match self.collection_range {
            Range::User => Modifiers::default().without_kernel(),
            Range::Kernel => Modifiers { user: false, ..Modifiers::default() },
            Range::All => Modifiers::default(),
        };
        let schedule = Schedule {
            delay: self.delay,
            duration: self.duration,
            interval: self.interval,
            stops_at_once: true,
            ..Schedule::default()
        };
        Ok(Recording { schedule, ..Recording::new(sampling) })
    }
}
