//! The flags of `calor stat`.

use crate::control::{self, ControlRequest, Word};
use crate::flags::{COMPATIBILITY, DumpOptions, flag};
use crate::{commands::remote, duration, target};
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
    /// Stop after this long, such as 10 or 5m, and terminate the command
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true, value_parser = seconds)]
    pub(super) duration: Option<Duration>,
    /// Print the counts of every so many milliseconds, from 10. 0 for only the total
    #[arg(short, visible_short_alias = 'I', long = "interval-print", value_name = "MS", num_args = 0..=1, default_missing_value = "", value_parser = milliseconds)]
    pub(super) interval: Option<u32>,
    /// Run the command this many times, and give each mean with its standard error
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) repeat: Option<u32>,
    /// A row for each CPU
    #[arg(long, visible_short_alias = 'A', alias = "no-aggr")]
    pub(super) per_core: bool,
    /// A row for each thread
    #[arg(long, alias = "pre-thread")]
    pub(super) per_thread: bool,

    #[command(flatten)]
    pub(super) target: target::Args,
    /// Count in a control group, or each event in its own. An empty name is the whole system
    #[arg(short = 'G', long, value_name = "NAME", value_delimiter = ',')]
    pub(super) cgroup: Vec<String>,

    #[command(flatten)]
    pub(super) file: FileArgs,
    /// Print fields with this between them, in perf's order
    #[arg(short = 'x', alias = "field-separator", value_name = "SEPARATOR", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Output")]
    pub(super) separator: Option<String>,
    /// Print a JSON object a line, with perf's keys
    #[arg(short, long, alias = "json-output", help_heading = "Output")]
    pub(super) json: bool,

    #[command(flatten)]
    service: ControlArgs,
    #[command(flatten)]
    pub(super) remote: remote::Args,

    /// Put no commas between thousands, even if the locale does
    #[arg(long, help_heading = COMPATIBILITY, hide_short_help = true)]
    pub(super) no_big_num: bool,
    /// Also print what the kernel gave for each counter
    #[arg(short, long, help_heading = COMPATIBILITY, hide_short_help = true)]
    pub(super) verbose: bool,
    #[command(flatten)]
    dump: DumpOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct FileArgs {
    /// Write the counts to this file, or for - to standard error [default with --control: perf_stat.txt]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to that file, instead of replacing it
    #[arg(long)]
    pub append: bool,
    /// Let -o replace a file that is neither empty nor one of counts
    #[arg(long, hide_short_help = true)]
    pub force: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "In the background")]
pub struct ControlArgs {
    /// Count in the background: prepare, start or stop
    #[arg(long, value_enum, value_name = "WORD", hide_possible_values = true)]
    control: Option<Word>,
    /// Which of this user's counts --control is for [default: default]
    #[arg(long, value_parser = control::name, hide_short_help = true)]
    name: Option<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    duration::parse(text, Duration::ZERO, duration::MAX)
        .map_err(|_| "-d takes a number of seconds, as in hiperf. For perf's -d, write --detailed")
}

fn milliseconds(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(
        |_| "-i takes a whole number of milliseconds, as in hiperf. For perf's -i, write --no-inherit",
    )
}

impl Args {
    pub(super) fn control(&self) -> Option<ControlRequest<'_>> {
        ControlRequest::new(self.service.control, self.service.name.as_deref())
    }

    /// `None` is standard error.
    pub(super) fn output(&self) -> Option<&Path> {
        let default = self.service.control.map(|_| Path::new("perf_stat.txt"));
        self.file.output.as_deref().or(default).filter(|&path| path != "-")
    }

    pub(super) fn check(&self) -> Result<()> {
        let has_control = self.service.control.is_some();
        let has_file = self.file.output.is_some() || has_control;
        self.target.check("stat", !self.cgroup.is_empty())?;
        flag("--per-thread", self.per_thread).excludes("-G", !self.cgroup.is_empty())?;
        flag("--append", self.file.append).needs("-o", has_file)?;
        flag("--force", self.file.force).needs("-o", has_file)?.excludes("--append", self.file.append)?;
        flag("-j", self.json).excludes("-x", self.separator.is_some())?;
        flag("--name", self.service.name.is_some()).needs("--control", has_control)?;
        flag("-r", self.repeat.is_some())
            .needs("a command", !self.target.command().is_empty())?
            .excludes("-i, since runs have no intervals in common", self.interval.is_some())?
            .excludes("--per-thread, since runs have no threads in common", self.per_thread)?
            .excludes("--control, which makes one count", has_control)?;
        Ok(())
    }
}
