//! `calor record`

use super::symbolize;
use crate::files::{self, DEFAULT_PROFILE, cannot_write};
use crate::status_line::StatusLine;
use crate::text::{module_width, say, write_quality};
use anyhow::{Context, Result, bail};
use calor_analysis::{Digest, duration, grouped, percent, run_title, share, short_name};
use calor_binary::{Debuginfod, Locator};
use calor_profile::printable;
use calor_record::{EngineChoice, Options, Output, Target, Update};
use calor_resolve::Renamer;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

const HOTTEST: usize = 8;

/// Run a command, or attach to processes, and record where the time goes
#[derive(clap::Args)]
#[command(
    override_usage = "calor record [OPTIONS] [--] COMMAND [ARG]...\n       calor record [OPTIONS] -p PID[,PID]..."
)]
pub struct Args {
    /// Attach to these processes, which go on running afterwards
    #[arg(short, long, value_name = "PID", value_delimiter = ',', conflicts_with = "command")]
    pid: Vec<u32>,
    /// Samples a second of CPU time [default: 4000, or 1000 with ptrace]
    #[arg(short, short_alias = 'F', long = "freq", value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: Option<u64>,
    /// Stop after this long. A command that is still running is terminated
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    /// Where to write the profile
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE)]
    output: PathBuf,
    /// Also write a page with the flame graph
    #[arg(long, value_name = "PAGE")]
    html: Option<PathBuf>,
    /// Look for unstripped binaries and debug files under these folders too
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    symbol_dir: Vec<PathBuf>,
    /// How to take samples
    #[arg(long, value_enum, default_value = "auto")]
    engine: Engine,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Engine {
    /// Perf events, or ptrace where they are refused
    Auto,
    /// Perf events only
    Perf,
    /// Stop each running thread to read its stack
    Ptrace,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001, such as 2.5")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let target = match (args.command.is_empty(), args.pid.is_empty()) {
        (true, true) => {
            bail!("nothing to record: give a command, as in `calor record -- ./program`, or -p PID")
        }
        (true, false) => Target::Processes(args.pid),
        (false, _) => Target::Command(args.command),
    };
    if args.output == Path::new("-") {
        bail!("standard output belongs to the command; give -o a file name");
    }
    let locator = Locator::new(&args.symbol_dir)?;
    let output = Output::reserve(&args.output)?;
    let page = args.html.as_deref().map(|path| Output::reserve(path).map(|page| (path, page))).transpose()?;
    if page.as_ref().is_some_and(|(path, _)| files::is_same_file(path, &args.output)) {
        bail!("-o and --html name the same file");
    } else if page.is_some() && !args.output.is_file() {
        bail!("--html is made from the profile, so -o must be a regular file");
    }
    let engine = match args.engine {
        Engine::Auto => EngineChoice::Auto,
        Engine::Perf => EngineChoice::Perf,
        Engine::Ptrace => EngineChoice::Ptrace,
    };
    let options = Options {
        target,
        frequency: args.frequency,
        duration: args.duration,
        engine,
        locator: locator.clone(),
    };

    let mut digest = Digest::default();
    let mut said = Vec::new();
    let mut status = StatusLine::default();
    let on_update = |update| match update {
        Update::Notice(notice) => {
            status.clear();
            say(&notice);
            said.push(notice);
        }
        Update::Progress { elapsed, samples, lost } => {
            let (seconds, samples, lost) = (elapsed.as_secs_f64(), grouped(samples), grouped(lost));
            status.show(&format!(
                "calor: recording, {seconds:.1} s, {samples} samples, {lost} lost. Ctrl-C stops."
            ));
        }
    };
    let outcome = match calor_record::record(options, output, on_update, |segment| digest.add(segment)) {
        Err(ref error @ calor_record::Error::Launch { ref cause, .. }) => {
            say(&error.to_string());
            return Ok(ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
        result => result?,
    };
    status.clear();
    if let Some(cause) = outcome.write_error {
        bail!("{}: {cause}. It holds what was recorded until then", cannot_write(&args.output));
    }
    if let Some(debuginfod) = Debuginfod::from_environment().filter(|_| args.output.is_file()) {
        say("asking the servers in DEBUGINFOD_URLS for missing debug files; the profile is already saved");
        symbolize::rewrite(&args.output, &args.output, &mut Renamer::new(locator, Some(debuginfod)))?;
        digest = Digest::of(&files::read(&args.output)?);
    }
    if let Some((path, page)) = page {
        let profile = files::read(&args.output)?;
        let written = page
            .begin()
            .and_then(|file| files::finish(Box::new(file), |out| calor_viewer::write(&profile, out)));
        written.with_context(|| cannot_write(path))?;
        // Freeing a large profile takes a while, and the process is about to end.
        std::mem::forget(profile);
    }
    digest.account.notes.retain(|note| !said.contains(note));
    summarize(&mut io::stderr().lock(), &digest, &args.output, args.html.as_deref()).ok();
    Ok(ExitCode::from(outcome.exit_status.unwrap_or(0) as u8))
}

fn summarize(out: &mut impl Write, digest: &Digest, file: &Path, page: Option<&Path>) -> io::Result<()> {
    let title: String = run_title(&digest.run).chars().take(100).collect();
    let (time, name) = (duration(digest.run.duration_ns), file.to_string_lossy());
    writeln!(out, "\ncalor: recorded {} for {time} into {}\n", printable(&title), printable(&name))?;
    for event in digest.events.iter().filter(|event| event.weight > 0) {
        let mut hottest = event.hottest();
        hottest.truncate(HOTTEST);
        let width = module_width(hottest.iter().map(|hot| hot.module.name()));
        writeln!(out, "   Self  {:width$}  Function", "Module")?;
        for hot in hottest {
            let (part, module) = (percent(share(hot.weight, event.weight)), printable(hot.module.name()));
            writeln!(out, "{part:>7}  {module:width$}  {}", printable(&short_name(hot.name)))?;
        }
        writeln!(out)?;
    }
    write_quality(out, digest)?;
    let input =
        if file == Path::new(DEFAULT_PROFILE) { String::new() } else { format!(" -i {}", quoted(file)) };
    match page {
        Some(page) => writeln!(out, "Next      open {}, or run: calor report{input}", quoted(page)),
        None => writeln!(
            out,
            "Next      calor report{input}\n          calor report{input} --html -o profile.html"
        ),
    }
}

/// A path as it can be pasted into a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = printable(&text);
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}
