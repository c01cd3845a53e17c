//! The flags of `calor stat`, and the options that they stand for.
#![allow(unsafe_code)]

use crate::background::{self, Word};
use crate::flags::Flags;
use crate::target;
use anyhow::{Result, bail};
use calor_perf_event::{Catalog, Group};
use calor_record::{Cgroup, CountOptions, Target, is_countable};
use calor_stat::Style;
use clap::value_parser;
use nix::libc;
use std::path::PathBuf;
use std::time::Duration;

const USUAL: &str = "task-clock,context-switches,cpu-migrations,page-faults,cycles";
/// Shown only where they exist.
const STALLS: &str = "stalled-cycles-frontend,stalled-cycles-backend";
const USUAL_LAST: &str = "instructions,branches,branch-misses";
/// What each `--detailed` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];
const PERFS_G: &str = "For perf's --group, write `-g a,b` or `-e '{a,b}'`";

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
    event: Vec<String>,
    /// Events to count as one group, and so at the same times
    #[arg(short, long, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "")]
    group: Vec<String>,
    /// Count the use of caches too; up to three times for more. This is perf's -d
    #[arg(long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Stop after this long. A command that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true, value_parser = seconds)]
    duration: Option<Duration>,
    /// Print the counts of every so many milliseconds, from 10. 0 for only the total
    #[arg(short, visible_short_alias = 'I', long = "interval-print", value_name = "MS", num_args = 0..=1, default_missing_value = "", value_parser = milliseconds)]
    interval: Option<u32>,
    /// Run the command this many times, and give each mean with its standard error
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with_all = ["interval", "per_thread", "control"], value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) repeat: u32,
    /// A row for each CPU
    #[arg(long, visible_short_alias = 'A', alias = "no-aggr")]
    per_core: bool,
    /// A row for each thread
    #[arg(long, alias = "pre-thread")]
    per_thread: bool,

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
    /// Print fields with this between them, in perf's order
    #[arg(short = 'x', alias = "field-separator", value_name = "SEPARATOR", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Output")]
    separator: Option<String>,
    /// Print a JSON object a line, with perf's keys
    #[arg(short, long, alias = "json-output", conflicts_with = "separator", help_heading = "Output")]
    json: bool,
    /// Put no commas between thousands, even if the locale does
    #[arg(long, help_heading = "Output")]
    no_big_num: bool,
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
    #[arg(long, default_value = "default", value_parser = background::name, help_heading = "Control")]
    pub(super) name: String,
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

/// As in perf, it is the locale that decides.
fn locale_has_commas() -> bool {
    // SAFETY: the strings are NUL-terminated, and the locale is freed only after its last use.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        !locale.is_null() && {
            let has_commas = *libc::nl_langinfo_l(libc::THOUSEP, locale) as u8 == b',';
            libc::freelocale(locale);
            has_commas
        }
    }
}

impl Args {
    pub(super) fn style(&self) -> Style {
        match self.separator.as_deref() {
            Some(separator) => Style::Separated(if separator == "\\t" { "\t" } else { separator }.into()),
            None if self.json => Style::Json,
            None => Style::Table { grouped: !self.no_big_num && locale_has_commas() },
        }
    }

    fn events(&self) -> Result<Vec<Group>> {
        if self.group.contains(&String::new()) {
            bail!("-g takes a group of events, as in hiperf. {PERFS_G}");
        }
        let catalog = Catalog::host();
        let mut events = target::events(&catalog, &self.event, &self.group, PERFS_G)?;
        if events.is_empty() {
            let stalls = catalog.parse(STALLS)?.into_iter().filter(|group| group.iter().all(is_countable));
            events =
                catalog.parse(USUAL)?.into_iter().chain(stalls).chain(catalog.parse(USUAL_LAST)?).collect();
        }
        for list in DETAILS.iter().take(self.detailed.into()) {
            events.extend(catalog.parse(list)?);
        }
        if let Some(sampled) = events.iter().flatten().find(|selector| selector.rate.is_some()) {
            bail!("the terms period and freq in {} are for `calor record`", sampled.name);
        }
        Ok(events)
    }

    /// One name is for all events, and several are for one each.
    fn cgroups(&self, events: &[Group]) -> Result<Vec<Option<Cgroup>>> {
        let count = events.concat().len();
        let mut names = match &self.cgroup[..] {
            [] => return Ok(Vec::new()),
            [only] => vec![&**only; count],
            names if names.len() > count => bail!("-G names {} cgroups for {count} events", names.len()),
            names => names.iter().map(String::as_str).chain(std::iter::repeat("")).take(count).collect(),
        };
        let of_group = |group: &Group| {
            let mut names: Vec<_> = names.drain(..group.len()).collect();
            names.dedup();
            match names[..] {
                [""] => Ok(None),
                [name] => Ok(Some(Cgroup::find(name)?)),
                _ => bail!("the events of a group need the same cgroup in -G"),
            }
        };
        events.iter().map(of_group).collect()
    }

    /// Everything but the target, which may have to be waited for.
    pub(super) fn options(&self, flags: &Flags) -> Result<CountOptions> {
        let events = self.events()?;
        self.target.check(flags, "stat", !self.cgroup.is_empty())?;
        flags.require(&[
            ("append", self.output.is_some() || self.control.is_some(), "-o"),
            ("repeat", !self.target.command.is_empty(), "a command"),
            ("name", self.control.is_some(), "--control"),
        ])?;
        Ok(CountOptions {
            target: Target::command(Vec::new()),
            cgroups: self.cgroups(&events)?,
            events,
            per_cpu: self.per_core,
            per_thread: self.per_thread,
            duration: self.duration,
            interval: self.interval.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.max(10).into())),
            control: None,
        })
    }
}
