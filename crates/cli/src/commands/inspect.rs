//! `calor record --inspect`, which needs nothing of this machine but a socket.

use super::ending::{Cancel, Ending, Presentation, ProfileOrigin, Saved, numbered};
use super::push::{self, PushPlan};
use crate::console::Console;
use crate::files::outputs::{Guard, Outputs};
use crate::stop_signals::StopSignals;
use crate::text::say;
use anyhow::{Context, Result, anyhow, bail};
use calor_binary::Locator;
use calor_inspector::{Endpoint, InspectorWarning, Profiler};
use calor_output::is_perf_data;
use calor_profile::Profile;
use calor_runtime::jit::SourceMaps;
use signal_hook::flag;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// V8's own.
const DEFAULT_FREQUENCY: u64 = 1000;

/// A recording by a JavaScript engine's own profiler.
pub struct DebuggerPlan {
    pub output: PathBuf,
    pub html: Option<PathBuf>,
    pub force: bool,
    pub presentation: Presentation,
    pub duration: Option<Duration>,
    pub frequency: Option<u64>,
    pub toggle_signal: Option<i32>,
    pub push: Option<PushPlan>,
}

impl DebuggerPlan {
    /// Fails if the first profile or its page cannot be written.
    pub fn check_files(&self) -> Result<()> {
        if self.output.as_os_str() == "-" || is_perf_data(&self.output) {
            bail!(
                "--inspect and --js write a .calor file, which `calor export` turns into other formats; give -o such a name"
            );
        }
        let (output, page) = self.paths(self.toggle_signal.map(|_| 1));
        Outputs::check(&output, page.as_deref(), Guard::without_command(self.force))
    }

    /// Reserves the files of a profile. It has a `number` if it is one of a series.
    pub fn reserve(&self, number: Option<u32>) -> Result<Outputs> {
        let (output, page) = self.paths(number);
        Outputs::reserve(&output, page.as_deref(), Guard::without_command(self.force))
    }

    fn paths(&self, number: Option<u32>) -> (PathBuf, Option<PathBuf>) {
        let name = |path: &PathBuf| number.map_or_else(|| path.clone(), |number| numbered(path, number));
        (name(&self.output), self.html.as_ref().map(name))
    }

    pub fn save(&self, outputs: &Outputs, profile: Profile) -> Result<()> {
        let mut ending =
            Ending::new(Console::Stderr, Locator::default(), ProfileOrigin::Elsewhere, self.presentation);
        let mut saved = Saved::write(outputs, profile)?;
        ending.finish(&mut saved, Cancel::ByInterrupt)?;
        match &self.push {
            Some(plan) => push::send(&[saved.path], &plan.target, &plan.labels),
            None => Ok(()),
        }
    }
}

/// A debugger to profile through.
pub struct Debugger {
    pub endpoint: Endpoint,
    /// The name of its only thread, where that is known beforehand.
    pub thread: Option<String>,
    /// The recording goes on without it if it cannot be reached, as when a worker has just ended.
    pub is_optional: bool,
}

impl std::fmt::Display for Debugger {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.thread {
            Some(name) => write!(out, "{name}"),
            None => write!(out, "{}", self.endpoint),
        }
    }
}

pub fn run(plan: &DebuggerPlan, endpoints: &[Endpoint]) -> Result<()> {
    let debugger =
        |endpoint: &Endpoint| Debugger { endpoint: endpoint.clone(), thread: None, is_optional: false };
    let debuggers = endpoints.iter().map(debugger).collect();
    let command = endpoints.iter().map(Endpoint::to_string).collect();
    run_through(plan, debuggers, command, endpoints.iter().all(Endpoint::is_loopback))
}

/// `command` says in the profile what was recorded. `has_local_scripts` says that the scripts and their source
/// maps are this machine's.
pub fn run_through(
    plan: &DebuggerPlan,
    debuggers: Vec<Debugger>,
    command: Vec<String>,
    has_local_scripts: bool,
) -> Result<()> {
    plan.check_files()?;
    let frequency = plan.frequency.unwrap_or(DEFAULT_FREQUENCY);
    let interval = Duration::from_secs(1) / frequency as u32;
    let (mut profilers, mut unreachable) = (Vec::new(), Vec::new());
    for debugger in debuggers {
        match Profiler::connect(&debugger.endpoint, debugger.thread.as_deref(), interval) {
            Ok(profiler) => profilers.push((debugger, profiler)),
            Err(cause) if debugger.is_optional => unreachable.push(missing(&debugger, &cause)),
            Err(cause) => return Err(cause).context(debugger.to_string()),
        }
    }
    let mut session = Session {
        plan,
        command,
        frequency,
        has_local_scripts,
        profilers,
        unreachable,
        stop: StopSignals::watch_until_repeated()?,
        toggle: Arc::default(),
    };
    let Some(signal) = plan.toggle_signal else { return session.record(None).map(drop) };
    flag::register(signal, session.toggle.clone())?;
    for (_, profiler) in &mut session.profilers {
        profiler.let_run()?;
    }
    say(&format!("ready. `kill -{signal} {}` starts a profile, and ends it.", std::process::id()));
    let mut number = 1;
    while session.wait(None) == Wake::Toggled && session.record(Some(number))? != Wake::Stopped {
        number += 1;
    }
    Ok(())
}

fn missing(debugger: &Debugger, cause: &calor_inspector::Error) -> InspectorWarning {
    InspectorWarning::Failed { name: debugger.to_string(), cause: cause.to_string() }
}

/// What ended a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wake {
    Toggled,
    TimeUp,
    /// A signal asked for an end, or all the debuggers have gone.
    Stopped,
}

struct Session<'a> {
    plan: &'a DebuggerPlan,
    command: Vec<String>,
    frequency: u64,
    has_local_scripts: bool,
    profilers: Vec<(Debugger, Profiler)>,
    /// A note for each optional debugger that could not be reached.
    unreachable: Vec<InspectorWarning>,
    stop: StopSignals,
    toggle: Arc<AtomicBool>,
}

impl Session<'_> {
    fn wait(&mut self, duration: Option<Duration>) -> Wake {
        let start = Instant::now();
        while self.stop.received().is_none() {
            if duration.is_some_and(|duration| start.elapsed() >= duration) {
                return Wake::TimeUp;
            }
            if self.toggle.swap(false, Ordering::Relaxed) {
                return Wake::Toggled;
            }
            let mut is_any_alive = false;
            for (_, profiler) in &mut self.profilers {
                is_any_alive |= profiler.poll();
            }
            if !is_any_alive {
                break;
            }
        }
        Wake::Stopped
    }

    /// Records and saves one profile, and returns what ended it.
    fn record(&mut self, number: Option<u32>) -> Result<Wake> {
        let outputs = self.plan.reserve(number)?;
        let started_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let (mut threads, mut notes) = (Vec::new(), self.unreachable.clone());
        for (debugger, profiler) in &mut self.profilers {
            match profiler.start() {
                Ok(()) => {}
                Err(cause) if debugger.is_optional => notes.push(missing(debugger, &cause)),
                Err(cause) => return Err(cause).context(debugger.to_string()),
            }
        }
        say(&format!("recording {}. Ctrl-C stops.", self.command.join(", ")));
        let wake = self.wait(self.plan.duration);

        let has_several = self.profilers.len() > 1;
        for (debugger, profiler) in &mut self.profilers {
            let (profiles, lost) = profiler.stop();
            for thread in profiles {
                let is_ambiguous = has_several && debugger.thread.is_none();
                let name = if is_ambiguous { format!("{} at {debugger}", thread.name) } else { thread.name };
                threads.push((name, thread.profile));
            }
            notes.extend(lost);
        }
        if threads.is_empty() {
            let reasons: Vec<_> = notes.iter().map(ToString::to_string).collect();
            return Err(anyhow!("no thread gave a profile. {}", reasons.join(" ")));
        }
        let mut maps = self.has_local_scripts.then(SourceMaps::default);
        let mut profile = calor_formats::cpuprofile::from_threads(threads, maps.as_mut())
            .context("the debugger's profile is not valid")?;
        for note in notes {
            profile.account.note(note);
        }
        profile.run.command.clone_from(&self.command);
        profile.run.frequency = self.frequency;
        profile.run.started_at = started_at;
        calor_output::redact(&mut profile);
        self.plan.save(&outputs, profile)?;
        Ok(wake)
    }
}
