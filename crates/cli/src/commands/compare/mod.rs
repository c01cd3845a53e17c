//! `calor compare`

mod descendants;
mod process;
mod runner;
mod shell;
mod usage;

pub use usage::RunUsage;

use super::diff::{Compared, DiffOutputs};
use crate::files::Input;
use crate::files::result::ResultFile;
use crate::status_line::StatusLine;
use crate::stop_signals::StopSignals;
use crate::text::say;
use anyhow::{Result, bail, ensure};
use calor_analysis::diff::{Design, MIN_PAIRS, RunSummary, SeriesEnd, Sides, is_clear, next_two_pairs};
use calor_profile::Detail;
use runner::{Recorded, Runner, SIDES};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const DEFAULT_MAX_TIME: Duration = Duration::from_secs(60);

/// Run two commands in turn until it is clear which is faster, and say why
///
/// Each command is a line of shell. Both are run once to warm up, and then in pairs. Their output is hidden
/// unless one fails.
#[derive(clap::Args)]
#[command(mut_arg("limit_percent", |arg| arg.help(
    "Show every change of at least this share of the total before [default: only those that are more than noise]"
)))]
pub struct Args {
    /// The command before the change
    #[arg(value_name = "'BEFORE COMMAND'")]
    before: OsString,
    /// The command after it
    #[arg(value_name = "'AFTER COMMAND'")]
    after: OsString,
    /// Run each command this many times, whether or not the verdict is clear
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Start no pair of runs that would end later than this. One pair is always made [default: 60, or no limit with --runs]
    #[arg(long, value_name = "SECONDS", value_parser = crate::duration::positive)]
    max_time: Option<Duration>,
    /// Run this before every run. It is not measured
    #[arg(long, value_name = "COMMAND")]
    prepare: Option<OsString>,
    /// Record waits too, and show which have changed
    #[arg(long)]
    offcpu: bool,
    /// Compare the bytes that functions allocate, in place of their CPU time
    #[arg(long, conflicts_with_all = ["offcpu", "frequency"])]
    heap: bool,
    /// End a run only when all the processes that it started have ended, and count their work
    #[arg(long, conflicts_with = "heap")]
    wait_all: bool,
    /// Samples a second, as for `calor record`
    #[arg(short, long = "freq", value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// Keep the profiles in FOLDER/before and FOLDER/after
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    #[command(flatten)]
    outputs: DiffOutputs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let outputs = &args.outputs;
    outputs.embedding.check(outputs.html)?;
    for (line, side) in [&args.before, &args.after].into_iter().zip(SIDES) {
        ensure!(!line.to_string_lossy().trim().is_empty(), "the command {side} is empty");
    }
    ensure!(
        outputs.detail().is_none() || !io::stdout().is_terminal(),
        "--svg and --html write to standard output; send it to a file with >"
    );
    let signals = StopSignals::watch()?;
    process::keep_statuses_of_children()?;
    let mut series = Series {
        args,
        runner: Runner::new(args, &signals)?,
        start: Instant::now(),
        status: StatusLine::default(),
        warm_up: Vec::new(),
        compared: Compared::new(Design::Independent),
    };
    let stop = series.run_until_the_end()?;
    let Series { mut compared, mut status, .. } = series;
    status.clear();

    let Some(signal) = signals.received() else {
        compared.design = Design::Pairs(stop);
        return outputs.present(compared, &Input::default(), &ResultFile::default());
    };
    if compared.runs[0].len() >= MIN_PAIRS {
        compared.design = Design::Pairs(SeriesEnd::Early);
        outputs.present(compared, &Input::default(), &ResultFile::default())?;
    } else {
        say("interrupted before there were enough runs for a verdict");
    }
    Ok(ExitCode::from(128 + signal))
}

/// The runs so far.
struct Series<'a> {
    args: &'a Args,
    runner: Runner<'a>,
    start: Instant,
    status: StatusLine,
    /// The first runs do not count, but every later one must end as they did.
    warm_up: Vec<RunSummary>,
    compared: Compared,
}

impl Series<'_> {
    fn run_until_the_end(&mut self) -> Result<SeriesEnd> {
        let args = self.args;
        let max_time = args.max_time.or(args.runs.is_none().then_some(DEFAULT_MAX_TIME));
        let limit = args.outputs.fail_above.map(|percent| percent / 100.0);
        if !self.run_warm_up()? {
            return Ok(SeriesEnd::Early);
        }
        let warmed_up = Instant::now();
        loop {
            for order in next_two_pairs(fastrand::bool()) {
                if !self.run_pair(order)? {
                    return Ok(SeriesEnd::Early);
                }
                let pairs = self.compared.runs[0].len();
                let next_end = self.start.elapsed() + warmed_up.elapsed() / pairs as u32;
                let is_out_of_time = max_time.is_some_and(|max_time| next_end > max_time);
                match args.runs {
                    Some(runs) if pairs == runs as usize || is_out_of_time => return Ok(SeriesEnd::Planned),
                    Some(_) => {}
                    None if is_out_of_time => return Ok(SeriesEnd::OutOfTime),
                    None if is_clear(self.compared.sides().runs, limit) => return Ok(SeriesEnd::Early),
                    None => {}
                }
            }
        }
    }

    /// False after an interruption.
    fn run_warm_up(&mut self) -> Result<bool> {
        let mut both = Vec::new();
        for (side, name) in SIDES.into_iter().enumerate() {
            self.status.show(&format!("calor: warming up the command {name}"));
            let name = format!("the first run of the command {name}");
            let Some(mut recorded) = self.runner.record(side, &name, Detail::Summary)? else {
                return Ok(false);
            };
            // A first run may start a server that the later ones use, as those of Gradle and sccache do.
            recorded.run.forgive_survivors();
            both.push(recorded);
            self.check(&both)?;
        }
        self.runner.clear(None)?;
        self.status.clear();
        if let Some(status) = both[0].profile.run.exit_status.filter(|&status| status != 0) {
            for recorded in &both {
                recorded.ended.show_output();
            }
            say(&format!("warning: both commands exit with status {status}, and are compared all the same"));
        }
        let notes = [0, 1].map(|side| &both[side].profile.account.notes);
        for (side, name) in SIDES.into_iter().enumerate() {
            for note in notes[side] {
                if !notes[1 - side].contains(note) {
                    say(&format!("warning about the command {name}: {note}"));
                } else if side == 0 {
                    say(&format!("warning: {note}"));
                }
            }
        }
        self.warm_up = both.into_iter().map(|recorded| recorded.run).collect();
        Ok(true)
    }

    /// False after an interruption.
    fn run_pair(&mut self, order: [usize; 2]) -> Result<bool> {
        let (number, detail) = (self.compared.runs[0].len() + 1, self.args.outputs.detail());
        let mut pair = Vec::new();
        for side in order {
            self.show_progress(number);
            let name = format!("run {number} of the command {}", SIDES[side]);
            // Source files tell own code from the libraries that are linked into it.
            let needed = detail.unwrap_or(Detail::Totals).max(Detail::Totals);
            let Some(recorded) = self.runner.record(side, &name, needed)? else {
                return Ok(false);
            };
            pair.push(recorded);
            self.check(&pair)?;
        }
        self.runner.clear(Some(number))?;
        for (side, recorded) in order.into_iter().zip(pair) {
            self.compared.runs[side].push(recorded.run);
            if detail.is_some() {
                self.compared.profiles[side].push(recorded.profile);
            }
        }
        Ok(true)
    }

    /// Fails, with the command's output, if one of the latest runs is no evidence beside the others.
    fn check(&mut self, latest: &[Recorded]) -> Result<()> {
        let runs: Vec<_> = latest.iter().map(|recorded| recorded.run.clone()).collect();
        let Some(flaw) = Sides::new([&self.warm_up, &runs]).flaws().into_iter().next() else { return Ok(()) };
        self.status.clear();
        if let Some(recorded) = latest.iter().find(|recorded| recorded.run.name == flaw.run) {
            recorded.ended.show_output();
        }
        bail!("{flaw}")
    }

    fn show_progress(&mut self, number: usize) {
        let of_runs = self.args.runs.map_or(String::new(), |runs| format!(" of {runs}"));
        let mut text = format!("calor: pair {number}{of_runs}, {} s", self.start.elapsed().as_secs());
        if number > 1
            && let Some(relative) = self.compared.sides().relative_change()
        {
            text += &format!(", {:+.1}% so far", 100.0 * relative);
        }
        self.status.show(&format!("{text}. Ctrl-C stops."));
    }
}
