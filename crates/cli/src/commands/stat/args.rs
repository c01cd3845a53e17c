//! The flags of `calor stat`.

use crate::control::{self, Word};
use crate::flags::Flags;
use crate::{remote, target};
use anyhow::Result;
use clap::value_parser;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Count the events of a command, of processes or of the whole system
///
/// The counts go to standard error, in the layout of perf stat.
#[derive(clap::Args)]
#[command(override_usage = "calor stat [OPTIONS] [--] COMMAND [ARG]...
       calor stat [OPTIONS] (-p PID | -t TID | --app NAME | -a | -G CGROUP) [COMMAND]
       calor stat --control (start | stop) [--name NAME]")]
pub struct Args {
    /// The events to count, by the names that `calor list` shows [default: perf's]
    #[arg(short, long, value_name = "EVENTS")]
    pub(super) event: Vec<String>,
    /// Events to count as one group, and so at the same times
    #[arg(short, long, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "")]
    pub(super) group: Vec<String>,
    /// Count the use of caches too; up to three times for more. This is perf's -d
    #[arg(long, action = clap::ArgAction::Count)]
    pub(super) detailed: u8,
    /// Stop after this long. A command that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true, value_parser = seconds)]
    pub(super) duration: Option<Duration>,
    /// Print the counts of every so many milliseconds, from 10. 0 for only the total
    #[arg(short, visible_short_alias = 'I', long = "interval-print", value_name = "MS", num_args = 0..=1, default_missing_value = "", value_parser = milliseconds)]
    pub(super) interval: Option<u32>,
    /// Run the command this many times, and give each mean with its standard error
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with_all = ["interval", "per_thread", "control"], value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) repeat: u32,
    /// A row for each CPU
    #[arg(long, visible_short_alias = 'A', alias = "no-aggr")]
    pub(super) per_core: bool,
    /// A row for each thread
    #[arg(long, alias = "pre-thread")]
    pub(super) per_thread: bool,

    #[command(flatten)]
    pub(super) target: target::Args,
    /// Count in a control group, or each event in its own. An empty name is the whole system
    #[arg(short = 'G', long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["pid", "tid", "app", "no_inherit", "per_thread"])]
    pub(super) cgroup: Vec<String>,

    /// Write the counts to this file, or for - to standard error [default with --control: perf_stat.txt]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(super) output: Option<PathBuf>,
    /// Add to that file, instead of replacing it
    #[arg(long, help_heading = "Output")]
    pub(super) append: bool,
    /// Let -o replace a file that is neither empty nor one of counts
    #[arg(long, conflicts_with = "append", help_heading = "Output")]
    pub(super) force: bool,
    /// Print fields with this between them, in perf's order
    #[arg(short = 'x', alias = "field-separator", value_name = "SEPARATOR", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Output")]
    pub(super) separator: Option<String>,
    /// Print a JSON object a line, with perf's keys
    #[arg(short, long, alias = "json-output", conflicts_with = "separator", help_heading = "Output")]
    pub(super) json: bool,
    /// Put no commas between thousands, even if the locale does
    #[arg(long, help_heading = "Output")]
    pub(super) no_big_num: bool,
    /// Also print what the kernel gave for each counter
    #[arg(short, long, help_heading = "Output")]
    pub(super) verbose: bool,
    /// First print the options to standard error
    #[arg(long, help_heading = "Output")]
    dumpoptions: bool,

    /// Prepare a count in the background, or start or stop it
    #[arg(long, value_enum, value_name = "WORD", hide_possible_values = true, help_heading = "Control")]
    pub(super) control: Option<Word>,
    /// Which of this user's counts
    #[arg(long, default_value = "default", value_parser = control::name, help_heading = "Control")]
    pub(super) name: String,

    #[command(flatten)]
    pub(super) remote: remote::Args,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("-d takes a number of seconds, as in hiperf. For perf's -d, write --detailed")
}

fn milliseconds(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(
        |_| "-i takes a whole number of milliseconds, as in hiperf. For perf's -i, write --no-inherit",
    )
}

impl Args {
    /// `None` is standard error.
    pub(super) fn output(&self) -> Option<&Path> {
        self.output
            .as_deref()
            .or(self.control.map(|_| Path::new("perf_stat.txt")))
            .filter(|&path| path != "-")
    }

    pub(super) fn check(&self, flags: &Flags) -> Result<()> {
        self.target.check(flags, "stat", !self.cgroup.is_empty())?;
        flags.require(&[
            ("append", self.output.is_some() || self.control.is_some(), "-o"),
            ("force", self.output.is_some() || self.control.is_some(), "-o"),
            ("repeat", !self.target.command.is_empty(), "a command"),
            ("name", self.control.is_some(), "--control"),
        ])
    }
}
