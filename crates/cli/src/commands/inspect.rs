//! `calor record --inspect`, which needs nothing of this machine but a socket.

use super::recorded::{self, numbered};
use crate::files::DEFAULT_PROFILE;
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
        recorded::check_outputs(output, self.html.as_deref()).map(|()| output)
    }
}

pub fn run(args: &Args) -> Result<()> {
    run_through(args, args.inspect.iter().all(Endpoint::is_loopback))
}

/// `has_local_scripts` says that the scripts and their source maps are this machine's.
pub fn run_through(args: &Args, has_local_scripts: bool) -> Result<()> {
    let output = args.checked_output()?;
    let frequency = args.frequency.unwrap_or(DEFAULT_FREQUENCY);
    let connect = |endpoint| {
        Profiler::connect(endpoint, Duration::from_secs(1) / frequency as u32)
            .with_context(|| format!("{endpoint}"))
    };
    let mut session = Session {
        args,
        frequency,
        has_local_scripts,
        profilers: args.inspect.iter().map(connect).collect::<Result<_>>()?,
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
    session.profilers.iter_mut().try_for_each(Profiler::let_run)?;
    say(&recorded::how_to_toggle(signal));
    let mut number = 1;
    while session.wait(None) && session.record(&numbered(output, number))? {
        number += 1;
    }
    Ok(())
}

struct Session<'a> {
    args: &'a Args,
    frequency: u64,
    has_local_scripts: bool,
    profilers: Vec<Profiler>,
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
            } else if self.profilers.iter_mut().map(Profiler::attend).filter(|&is_alive| is_alive).count()
                == 0
            {
                break;
            }
        }
        false
    }

    /// True if it was the toggle that ended the profile.
    fn record(&mut self, output: &Path) -> Result<bool> {
        let started_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let places: Vec<_> = self.args.inspect.iter().map(Endpoint::to_string).collect();
        for (profiler, place) in self.profilers.iter_mut().zip(&places) {
            profiler.start().with_context(|| place.clone())?;
        }
        say(&format!("recording through {}. Ctrl-C stops.", places.join(", ")));
        let is_toggled = self.wait(self.args.duration);

        let (mut threads, mut notes) = (Vec::new(), Vec::new());
        for (profiler, place) in self.profilers.iter_mut().zip(&places) {
            let (profiles, lost) = profiler.stop();
            let name = |name| if places.len() > 1 { format!("{name} at {place}") } else { name };
            threads.extend(profiles.into_iter().map(|thread| (name(thread.name), thread.profile)));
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
            (places, self.frequency, started_at);
        recorded::save(&profile, output)?;
        recorded::present(&profile, output, self.args.html.as_deref(), false).map(|()| is_toggled)
    }
}
