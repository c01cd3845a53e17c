//! `calor stat` on this machine.

use super::Args;
use crate::background::{Address, Console};
use crate::control::Word;
use crate::files::outputs::{Guard, failure};
use crate::files::{self, cannot_write, unless_pipe_closed};
use crate::flags::Flags;
use anyhow::{Context, Result};
use calor_output::{Kind, Output, mask_credentials};
use calor_profile::printable;
use calor_record::{Scope, Target};
use calor_stat::{CountConfig, CountUpdate, Printer, Reading, Style, Summary};
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

pub(super) fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    let address = Address { command: "stat", name: &args.name };
    match args.control {
        None => stat(args, flags, &mut Console::default()).map(Into::into),
        Some(Word::Prepare) => address.prepare(|console| stat(args, flags, console)),
        Some(word) => {
            flags.allow_only(&["control", "name"], &word.as_obstacle())?;
            address.send(word, None, false)
        }
    }
}

/// The console, which the printer and the count both write to.
struct Shared<'a, 'b>(&'a RefCell<&'b mut Console>);

impl Write for Shared<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Without an `output`, the counts are added to the file.
fn open(path: &Path, output: Option<&Output>) -> io::Result<File> {
    let mut file = output.map_or_else(|| files::open_to_append(path), Output::begin)?;
    writeln!(file, "# started on {}\n", jiff::Zoned::now().strftime("%a %b %e %H:%M:%S %Y"))?;
    Ok(file)
}

/// Returns the status of the command's last run.
fn stat(args: &Args, flags: &Flags, console: &mut Console) -> Result<u8> {
    let options = args.options(flags)?;
    let path = args.output();
    let guard = Guard { force: args.force, command: &args.target.command };
    if let Some(path) = path {
        Guard { force: args.force || args.append, ..guard }.check(path, Kind::Counts)?;
    }
    let target = args.target.find((!args.cgroup.is_empty()).then_some(Scope::System(None)), console)?;
    let output = path.filter(|_| !args.append).map(|path| guard.reserve(path, Kind::Counts)).transpose()?;
    let control = console.control(!args.target.restart, output.clone());
    let starts_paused = control.as_ref().is_some_and(|control| control.paused);
    let options = CountConfig { target, control, ..options };

    let console = RefCell::new(console);
    let file =
        path.map(|path| open(path, output.as_ref()).with_context(|| cannot_write(path))).transpose()?;
    let out: Box<dyn Write> =
        file.map_or_else(|| Box::new(Shared(&console)) as Box<dyn Write>, |file| Box::new(file));
    let mut printer = Printer::new(BufWriter::new(out), args.style());
    let (mut runs, mut status, mut last, mut written) = (Vec::new(), 0, Reading::default(), Ok(()));
    let mut print_interval = |printer: &mut Printer<_>, reading: Reading| {
        let result = printer.interval(reading.elapsed_ns, &Summary::of(&[reading.since(&last)]));
        last = reading;
        result
    };
    while runs.len() < args.repeat as usize {
        let counted = calor_stat::count(&options, |update| match update {
            CountUpdate::Counting => {}
            CountUpdate::Ready => {
                // A failure is reported at the end, when this is tried again.
                if let Some(output) = output.as_ref().filter(|_| !starts_paused) {
                    output.publish().ok();
                }
                console.borrow_mut().ready();
            }
            CountUpdate::Interval(reading) => written = print_interval(&mut printer, reading),
        })?;
        for line in counted.details.iter().filter(|_| args.verbose) {
            writeln!(console.borrow_mut(), "{}", printable(line)).ok();
        }
        status = counted.exit_status.unwrap_or(0) as u8;
        // A run that was cut short is not like the others.
        let is_interrupted = counted.was_interrupted;
        runs.extend((!is_interrupted || runs.is_empty()).then_some(counted.reading));
        if is_interrupted {
            break;
        }
    }
    if starts_paused && output.as_ref().is_some_and(|output| !output.is_published()) {
        console.borrow_mut().say("counting was never started, so nothing has been written");
        return Ok(status);
    }
    let summary = Summary::of(&runs);
    let notes = runs.last().map(|reading| reading.warnings.clone()).unwrap_or_default();
    let printed = match runs.pop().filter(|_| options.interval.is_some()) {
        Some(reading) => print_interval(&mut printer, reading).and_then(|()| printer.notes(&summary)),
        None => printer.total(&title(&options.target), &summary),
    };
    let written = written.and(printed).and_then(|()| output.as_ref().map_or(Ok(()), Output::publish));
    match path.filter(|path| path.is_file()) {
        Some(path) => written.map_err(|cause| failure(path, &cause))?,
        None => unless_pipe_closed(
            written.with_context(|| cannot_write(path.unwrap_or(Path::new("standard error")))),
        )?,
    }
    // Fields and JSON have no room for notes, and a program that reads them from standard error would trip on one.
    if !matches!(args.style(), Style::Table { .. }) && (path.is_some() || io::stderr().is_terminal()) {
        notes.iter().for_each(|note| console.borrow_mut().say(&note.to_string()));
    }
    if let Some(path) = path.filter(|_| args.control.is_some()) {
        console.borrow_mut().say(&format!("the counts are in {}", path.display()));
    }
    Ok(status)
}

/// In perf's words.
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
