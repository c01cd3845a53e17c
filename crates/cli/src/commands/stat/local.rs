//! `calor stat` on this machine.

use super::Args;
use crate::commands::background::{self, Orders};
use crate::console::Console;
use crate::files::outputs::{Guard, failure};
use crate::files::{self, cannot_write, unless_pipe_closed};
use crate::target::{refuse_redirected, standard_stream_at};
use anyhow::{Context, Result};
use calor_output::{FileKind, Output, mask_credentials};
use calor_profile::printable;
use calor_record::daemon::ServiceKind;
use calor_stat::{CountConfig, CountUpdate, Printer, Reading, Style, Summary};
use calor_target::{Control, Scope, Target};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

/// Returns the status of the command's last run.
pub(super) fn run(args: &Args) -> Result<u8> {
    background::run(ServiceKind::Count, args.control(), None, |console, orders| stat(args, console, orders))
}

/// Prints counts to their file or to the console.
struct CountsWriter {
    printer: Printer<BufWriter<Box<dyn Write>>>,
    /// The file, if the counts replace what it holds.
    output: Option<Output>,
    /// The counts at the end of the last interval.
    previous: Reading,
}

impl CountsWriter {
    fn open(args: &Args, console: &Console) -> Result<Self> {
        let mut output = None;
        let out: Box<dyn Write> = match args.output() {
            None => Box::new(console.clone()),
            Some(path) => {
                let file = if let Some(stream) = standard_stream_at(path) {
                    Ok(stream)
                } else if args.file.append {
                    files::open_to_append(path)
                } else {
                    output.insert(guard(args).reserve(path, FileKind::Counts)?).begin()
                };
                let mut file = file.with_context(|| cannot_write(path))?;
                let time = jiff::Zoned::now().strftime("%a %b %e %H:%M:%S %Y").to_string();
                writeln!(file, "# started on {time}\n").with_context(|| cannot_write(path))?;
                Box::new(file)
            }
        };
        Ok(Self {
            printer: Printer::new(BufWriter::new(out), args.style()),
            output,
            previous: Reading::default(),
        })
    }

    fn publish(&self) -> io::Result<()> {
        self.output.as_ref().map_or(Ok(()), Output::publish)
    }

    fn interval(&mut self, reading: Reading) -> io::Result<()> {
        let (end_ns, summary) = (reading.elapsed_ns, Summary::of(&[reading.since(&self.previous)]));
        self.previous = reading;
        self.printer.interval(end_ns, &summary)
    }

    /// Prints the totals, or else the last interval.
    fn finish(&mut self, config: &CountConfig, runs: &[Reading]) -> io::Result<()> {
        let summary = Summary::of(runs);
        if let Some(last) = runs.last().filter(|_| config.interval.is_some()) {
            self.interval(last.clone())?;
            self.printer.notes(&summary)?;
        } else {
            self.printer.total(&title(&config.target), &summary)?;
        }
        self.publish()
    }
}

fn guard(args: &Args) -> Guard<'_> {
    Guard { force: args.file.force || args.file.append, command: args.target.command() }
}

fn stat(args: &Args, console: &Console, orders: Option<Orders>) -> Result<u8> {
    let mut config = args.plan()?;
    let path = args.output();
    // The file is reserved only after the wait for an app, which a signal may end at any moment.
    if let Some(path) = path {
        refuse_redirected(path, args.target.command())?;
        if standard_stream_at(path).is_none() {
            guard(args).check(path, FileKind::Counts)?;
        }
    }
    args.target.add_apps(&mut config.target, console)?;
    config.control = orders.map(|orders| Control { orders, paused: !args.target.restart });
    let mut writer = CountsWriter::open(args, console)?;

    let (mut runs, mut status, mut written, mut has_counted) = (Vec::new(), 0, Ok(()), false);
    for _ in 0..args.repeat.unwrap_or(1) {
        let counted = calor_stat::count(&config, |update| match update {
            CountUpdate::Counting => {
                has_counted = true;
                // A failure is reported at the end, when this is tried again.
                writer.publish().ok();
            }
            CountUpdate::Ready => console.ready(),
            CountUpdate::Interval(reading) => {
                if let Err(cause) = writer.interval(reading) {
                    written = Err(cause);
                }
            }
        })?;
        if args.verbose {
            for line in &counted.details {
                console.put(format!("{}\n", printable(line)).as_bytes());
            }
        }
        status = counted.exit_status.unwrap_or(0) as u8;
        // A run that was cut short is not like the others.
        if !counted.was_interrupted || runs.is_empty() {
            runs.push(counted.reading);
        }
        if counted.was_interrupted {
            break;
        }
    }
    if !has_counted {
        console.say("counting was never started, so nothing has been written");
        return Ok(status);
    }

    let written = written.and(writer.finish(&config, &runs));
    match path.filter(|path| path.is_file()) {
        Some(path) => written.map_err(|cause| failure(path, &cause))?,
        None => unless_pipe_closed(
            written.with_context(|| cannot_write(path.unwrap_or(Path::new("standard error")))),
        )?,
    }
    // Fields and JSON have no room for warnings, and a program that reads them from standard error would trip on one.
    if !matches!(args.style(), Style::Table { .. }) && (path.is_some() || io::stderr().is_terminal()) {
        for warning in runs.last().iter().flat_map(|reading| &reading.warnings) {
            console.say(&warning.to_string());
        }
    }
    if let Some(path) = path.filter(|_| args.control().is_some()) {
        console.say(&format!("the counts are in {}", path.display()));
    }
    Ok(status)
}

/// What was counted, in perf's words.
fn title(target: &Target) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match &target.scope {
        Scope::Command => {
            let words: Vec<_> = target.command.iter().map(|word| word.to_string_lossy()).collect();
            format!("'{}'", mask_credentials(&words).join(" "))
        }
        Scope::Running(running) if running.pids.is_empty() => format!("thread id '{}'", list(&running.tids)),
        Scope::Running(running) => format!("process id '{}'", list(&running.pids)),
        Scope::System(_) if target.cpus.is_empty() => "'system wide'".into(),
        Scope::System(_) => format!("'CPU(s) {}'", list(&target.cpus)),
    }
}
