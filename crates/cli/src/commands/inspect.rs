//! `calor record --inspect`, which needs nothing of this machine but a socket.

use super::recorded::{self, numbered};
use crate::files::DEFAULT_PROFILE;
use crate::files::outputs::{Guard, Outputs};
use crate::text::say;
use anyhow::{Context, Result, anyhow, bail};
use calor_binary::jit::SourceMaps;
use calor_inspector::{Endpoint, Profiler};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// V8's own.
const DEFAULT_FREQUENCY: u64 = 1000;

/// The flags of `calor record` that apply.
pub struct Args {
    pub inspect: Vec<Endpoint>,
    pub output: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub force: bool,
    pub duration: Option<Duration>,
    pub frequency: Option<u64>,
    pub toggle_signal: Option<i32>,
}

impl Args {
    /// The profile's file, once it is known that it and the page can be written.
    pub fn checked_output(&self) -> Result<&Path> {
        let output = self.output.as_deref().unwrap_or(Path::new(DEFAULT_PROFILE));
        if output == "-" || output.extension().is_some_and(|it| it == "data") {
            bail!(
                "--inspect and --js write a .calor file, which `calor export` turns into other formats; give -o such a name"
            );
        }
        let first = if self.toggle_signal.is_some() { &numbered(output, 1) } else { output };
        Outputs::check(first, self.html.as_deref(), Guard::without_command(self.force)).map(|()| output)
    }

    /// Keeps `output` and the page for one recording.
    pub fn reserve(&self, output: &Path) -> Result<Outputs> {
        Outputs::reserve(output, self.html.as_deref(), Guard::without_command(self.force))
    }
}

/// A debugger to profile through.
pub struct Source {
    pub endpoint: Endpoint,
    /// The name of its only thread, where that is known beforehand.
    pub thread: Option<String>,
    /// The recording goes on without it if it cannot be reached, as when a worker has just ended.
    pub is_optional: bool,
}

impl std::fmt::Display for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.thread {
            Some(name) => write!(out, "{name}"),
            None => write!(out, "{}", self.endpoint),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let source =
        |endpoint: &Endpoint| Source { endpoint: endpoint.clone(), thread: None, is_optional: false };
    let sources = args.inspect.iter().map(source).collect();
    let command = args.inspect.iter().map(Endpoint::to_string).collect();
    run_through(args, sources, command, args.inspect.iter().all(Endpoint::is_loopback))
}

/// `command` says in the profile what was recorded. `has_local_scripts` says that the scripts and their source
/// maps are this machine's.
pub fn run_through(
    args: &Args,
    sources: Vec<Source>,
    command: Vec<String>,
    has_local_scripts: bool,
) -> Result<()> {
    let output = args.checked_output()?;
    let frequency = args.frequency.unwrap_or(DEFAULT_FREQUENCY);
    let interval = Duration::from_secs(1) / frequency as u32;
    let (mut profilers, mut unreachable) = (Vec::new(), Vec::new());
    for source in sources {
        match Profiler::connect(&source.endpoint, source.thread.as_deref(), interval) {
            Ok(profiler) => profilers.push((source, profiler)),
            Err(cause) if source.is_optional => unreachable.push(missing(&source, &cause)),
            Err(cause) => return Err(cause).context(source.to_string()),
        }
    }
    let mut session = Session {
        args,
        command,
        frequency,
        has_local_scripts,
        profilers,
        unreachable,
        stop: Arc::default(),
        toggle: Arc::default(),
    };
    for signal in [SIGINT, SIGTERM] {
        // The second one ends Calor, should a debugger never answer.
        flag::register_conditional_shutdown(signal, 128 + signal, session.stop.clone())?;
        flag::register(signal, session.stop.clone())?;
    }
    let Some(signal) = args.toggle_signal else { return session.record(output).map(drop) };
    flag::register(signal, session.toggle.clone())?;
    for (_, profiler) in &mut session.profilers {
        profiler.let_run()?;
    }
    say(&recorded::how_to_toggle(signal));
    let mut number = 1;
    while session.wait(None) && session.record(&numbered(output, number))? {
        number += 1;
    }
    Ok(())
}

fn missing(source: &Source, cause: &calor_inspector::Error) -> String {
    format!("The profile of {source} is missing: {cause}.")
}

struct Session<'a> {
    args: &'a Args,
    command: Vec<String>,
    frequency: u64,
    has_local_scripts: bool,
    profilers: Vec<(Source, Profiler)>,
    /// A note for each optional source that could not be reached.
    unreachable: Vec<String>,
    stop: Arc<AtomicBool>,
    toggle: Arc<AtomicBool>,
}

impl Session<'_> {
    /// True if it was the toggle that ended the wait.
    fn wait(&mut self, duration: Option<Duration>) -> bool {
        let start = Instant::now();
        while !self.stop.load(Ordering::Relaxed) && duration.is_none_or(|duration| start.elapsed() < duration)
        {
            if self.toggle.swap(false, Ordering::Relaxed) {
                return true;
            }
            let mut is_any_alive = false;
            for (_, profiler) in &mut self.profilers {
                is_any_alive |= profiler.attend();
            }
            if !is_any_alive {
                break;
            }
        }
        false
    }

    /// True if it was the toggle that ended the profile.
    fn record(&mut self, output: &Path) -> Result<bool> {
        let outputs = self.args.reserve(output)?;
        let started_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let (mut threads, mut notes) = (Vec::new(), self.unreachable.clone());
        for (source, profiler) in &mut self.profilers {
            match profiler.start() {
                Ok(()) => {}
                Err(cause) if source.is_optional => notes.push(missing(source, &cause)),
                Err(cause) => return Err(cause).context(source.to_string()),
            }
        }
        say(&format!("recording {}. Ctrl-C stops.", self.command.join(", ")));
        let is_toggled = self.wait(self.args.duration);

        let has_several = self.profilers.len() > 1;
        for (source, profiler) in &mut self.profilers {
            let (profiles, lost) = profiler.stop();
            for thread in profiles {
                let is_ambiguous = has_several && source.thread.is_none();
                let name = if is_ambiguous { format!("{} at {source}", thread.name) } else { thread.name };
                threads.push((name, thread.profile));
            }
            notes.extend(lost);
        }
        if threads.is_empty() {
            return Err(anyhow!("no thread gave a profile. {}", notes.join(" ")));
        }
        let mut maps = self.has_local_scripts.then(SourceMaps::default);
        let mut profile = calor_formats::cpuprofile::from_threads(threads, maps.as_mut())
            .context("the debugger's profile is not valid")?;
        notes.iter().for_each(|note| profile.account.note(note));
        (profile.run.command, profile.run.frequency, profile.run.started_at) =
            (self.command.clone(), self.frequency, started_at);
        calor_output::redact(&mut profile);
        outputs.save(&profile)?;
        recorded::present(&profile, &outputs, false).map(|()| is_toggled)
    }
}
