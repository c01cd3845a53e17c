//! `calor record --inspect`, which needs nothing of this machine but a socket.

use super::recorded::{self, numbered};
use crate::files::{DEFAULT_PROFILE, cannot_write};
use crate::flags::{Flags, seconds};
use crate::text::say;
use anyhow::{Context, Result, anyhow, bail};
use calor_analysis::Digest;
use calor_binary::jit::SourceMaps;
use calor_inspector::{Endpoint, Profiler};
use calor_profile::Profile;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// V8's own.
const DEFAULT_FREQUENCY: u64 = 1000;

/// Record JavaScript through a debugger's port. Recording this machine's programs needs Linux
#[derive(clap::Args)]
pub struct Args {
    /// The debugger of a Node, a Chromium or an ArkTS thread: HOST:PORT, or a ws:// URL
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    pub inspect: Vec<Endpoint>,
    /// Where to write the profile [default: profile.calor]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Also write a page with the flame graph
    #[arg(long, value_name = "PAGE")]
    pub html: Option<PathBuf>,
    /// Stop after this long
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// Samples a second [default: 1000]
    #[arg(short, short_alias = 'F', long = "freq", value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    pub frequency: Option<u64>,
    #[arg(skip)]
    pub toggle_signal: Option<i32>,
}

pub fn run(args: &Args, flags: &Flags) -> Result<()> {
    flags
        .allow_only(&["inspect", "output", "html", "duration", "frequency", "toggle_signal"], "--inspect")?;
    let output = args.output.as_deref().unwrap_or(Path::new(DEFAULT_PROFILE));
    if output == "-" || output.extension().is_some_and(|it| it == "data") {
        bail!(
            "--inspect writes a .calor file, which `calor export` turns into other formats; give -o such a name"
        );
    }
    // Before the work, and without touching what is there.
    for path in [output].into_iter().chain(args.html.as_deref()) {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let opened = if path.exists() {
            File::options().write(true).open(path)
        } else {
            tempfile::tempfile_in(folder)
        };
        opened.with_context(|| cannot_write(path))?;
    }
    let frequency = args.frequency.unwrap_or(DEFAULT_FREQUENCY);
    let connect = |endpoint| {
        Profiler::connect(endpoint, Duration::from_secs(1) / frequency as u32)
            .with_context(|| format!("{endpoint}"))
    };
    let mut session = Session {
        args,
        frequency,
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
        let mut maps = self.args.inspect.iter().all(Endpoint::is_loopback).then(SourceMaps::default);
        let mut profile = calor_formats::cpuprofile::from_threads(threads, maps.as_mut())
            .context("the debugger's profile is not valid")?;
        notes.iter().for_each(|note| profile.account.note(note));
        (profile.run.command, profile.run.frequency, profile.run.started_at) =
            (places, self.frequency, started_at);
        self.save(&profile, output).map(|()| is_toggled)
    }

    fn save(&self, profile: &Profile, output: &Path) -> Result<()> {
        let write = |file| calor_store::Writer::new(file)?.append(profile);
        File::create(output).and_then(write).with_context(|| cannot_write(output))?;
        if let Some(page) = &self.args.html {
            let write = |file| crate::files::finish(Box::new(file), |out| calor_viewer::write(profile, out));
            File::create(page).and_then(write).with_context(|| cannot_write(page))?;
        }
        recorded::write_summary(
            &mut std::io::stderr(),
            &Digest::of(profile),
            output,
            self.args.html.as_deref(),
        )
        .ok();
        Ok(())
    }
}
