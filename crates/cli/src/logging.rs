//! The flags for a log of what Calor itself is doing. They are those of hiperf, OpenHarmony's profiler.

use crate::files::open_log;
use anyhow::{Result, bail};
use calor_profile::printable;
use env_logger::{Builder, Target};
use log::LevelFilter;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

const TAGS: [&str; 19] = [
    "Record",
    "Stat",
    "List",
    "Hotspot",
    "Events",
    "Report",
    "Annotate",
    "Diff",
    "Compare",
    "Export",
    "Info",
    "Push",
    "Dump",
    "Symbolize",
    "Symbols",
    "View",
    "Memdump",
    "Doctor",
    "Remote",
];

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging", next_display_order = 900)]
pub struct Args {
    /// Log the main steps
    #[arg(long, hide_short_help = true, global = true)]
    debug: bool,
    /// Before the command's name: log more
    #[arg(long = "verbose", hide_short_help = true)]
    log_more: bool,
    /// Log everything, down to each event that is opened
    #[arg(long, hide_short_help = true, global = true)]
    much: bool,
    /// Log nothing, whatever the other flags say
    #[arg(long, hide_short_help = true, global = true)]
    nodebug: bool,
    /// Log only these parts, each at its level: D, V or M, as for the three flags above
    #[arg(long, hide_short_help = true, global = true, value_name = "TAG[:LEVEL]", value_delimiter = ',', value_parser = tag)]
    logtag: Vec<(&'static str, Option<LevelFilter>)>,
    /// Log to this file [default: standard error]
    #[arg(long, hide_short_help = true, global = true, value_name = "FILE")]
    logpath: Option<PathBuf>,
    /// Log to standard output, among the results
    #[arg(long, hide_short_help = true, global = true)]
    mixlog: bool,
    /// Has nothing to do on Linux, which has no hilog: the log goes where it would without this
    #[arg(long, hide_short_help = true, global = true)]
    hilog: bool,
}

fn tag(text: &str) -> Result<(&'static str, Option<LevelFilter>), String> {
    let (name, level) = text.split_once(':').map_or((text, None), |(name, level)| (name, Some(level)));
    let name = TAGS
        .into_iter()
        .find(|tag| tag.eq_ignore_ascii_case(name))
        .ok_or(format!("the tags are {}", TAGS.join(", ")))?;
    let level = level.map(|level| match level {
        "D" | "d" => Ok(LevelFilter::Info),
        "V" | "v" => Ok(LevelFilter::Debug),
        "M" | "m" => Ok(LevelFilter::Trace),
        _ => Err("the levels are D, V and M"),
    });
    Ok((name, level.transpose()?))
}

impl Args {
    /// `is_asked` says that a command's own flag wants the log.
    pub fn start(&self, is_asked: bool) -> Result<()> {
        let is_asked = is_asked
            || self.debug
            || self.log_more
            || self.much
            || self.mixlog
            || self.hilog
            || self.logpath.is_some();
        if self.nodebug || !is_asked && self.logtag.is_empty() {
            return Ok(());
        }
        let usual = if self.much {
            LevelFilter::Trace
        } else if self.log_more {
            LevelFilter::Debug
        } else {
            LevelFilter::Info
        };
        let mut builder = Builder::new();
        let all = TAGS.map(|tag| (tag, None));
        for &(tag, level) in if self.logtag.is_empty() { &all[..] } else { &self.logtag } {
            builder.filter_module(tag, level.unwrap_or(usual));
        }
        builder.target(match &self.logpath {
            Some(_) if self.mixlog => bail!("--logpath and --mixlog name two places for one log"),
            Some(path) => Target::Pipe(Box::new(open_log(path)?)),
            None if self.mixlog => Target::Stdout,
            None => Target::Stderr,
        });
        let start = Instant::now();
        builder.format(move |out, record| {
            writeln!(
                out,
                "[{:.6} {}] {}",
                start.elapsed().as_secs_f64(),
                record.target(),
                printable(&record.args().to_string())
            )
        });
        Ok(builder.try_init()?)
    }
}
