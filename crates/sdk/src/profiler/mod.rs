//! Profiles this process's heap, descriptors, threads or CPU time into a file that `calor` opens.

mod cpu;
mod options;

pub use crate::setting::{Resource, Setting};
pub use options::Options;

use crate::hooks::{descriptors, dispatch, heap, threads};
use crate::recorder::{PROFILER, Recorder, to_profile};
use crate::sys::{self, Flag, PerProcess, local};
use crate::{Error, agent, folder};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

struct Session {
    started: Instant,
    cpu: Option<cpu::ThreadTimers>,
    done: Box<dyn FnOnce(Result<PathBuf, Error>) + Send>,
    /// What the check of [`start_if`] has given.
    permit: Box<dyn Send>,
    /// Dropping it ends the thread that keeps the time.
    _timekeeper: mpsc::Sender<()>,
}

/// The lock is held only to change this. Starting and finishing may wait for the loader, whose lock a
/// constructor that calls in here would hold.
#[derive(Default)]
enum State {
    #[default]
    Idle,
    Changing,
    Running(Session),
}

static STATE: PerProcess<State> = PerProcess::new();

/// Starts a profile. `done` gets its path when it ends: on the thread that calls [`stop`], or on another
/// once the time is up.
pub fn start(
    resource: Resource,
    options: Options,
    done: impl FnOnce(Result<PathBuf, Error>) + Send + 'static,
) -> Result<(), Error> {
    start_if(resource, options, || Ok(()), done)
}

/// The same, if `check` allows it. That is called only when nothing else stands in the way, and what it returns is kept
/// until the profile ends.
#[doc(hidden)]
pub fn start_if<P: Send + 'static, E: From<Error>>(
    resource: Resource,
    options: Options,
    check: impl FnOnce() -> Result<P, E>,
    done: impl FnOnce(Result<PathBuf, Error>) + Send + 'static,
) -> Result<(), E> {
    let _in_library = Flag::raise(&local().is_in_library);
    if agent::is_recording() {
        return Err(Error::Conflict.into());
    }
    match &mut *STATE.lock().map_err(Error::from)? {
        state @ State::Idle => *state = State::Changing,
        _ => return Err(Error::Busy.into()),
    }
    let result = check().and_then(|permit| Ok(begin(resource, options, Box::new(permit), Box::new(done))?));
    if result.is_err() {
        end_recording();
        if let Ok(mut state) = STATE.lock() {
            *state = State::Idle;
        }
    }
    result
}

fn begin(
    resource: Resource,
    options: Options,
    permit: Box<dyn Send>,
    done: Box<dyn FnOnce(Result<PathBuf, Error>) + Send>,
) -> Result<(), Error> {
    // A folder that cannot be written is better found now than at the end.
    folder::folder()?;
    match resource {
        Resource::Heap => dispatch::install()?,
        Resource::Descriptors => descriptors::install()?,
        Resource::Threads => threads::install()?,
        Resource::Cpu => _ = crate::timers::claim_signal()?,
    }

    let (started, (timekeeper, orders)) = (Instant::now(), mpsc::channel());
    sys::spawn(c"calor-profiler", move || keep_time(started, options, resource, &orders))?;
    let settings = options.settings(resource);
    let mut recorder = Recorder::new(settings).ok_or_else(Error::no_memory)?;
    if resource == Resource::Heap
        && let Some(allocator) = dispatch::foreign_allocator()
    {
        recorder.set_allocator(&allocator);
    }
    if !PROFILER.start(recorder) {
        return Err(Error::Busy);
    }
    let cpu = if resource == Resource::Cpu { Some(cpu::ThreadTimers::start()?) } else { None };
    if resource == Resource::Heap {
        heap::start(settings.interval);
    }
    descriptors::WATCHING.store(resource == Resource::Descriptors, Relaxed);
    threads::WATCHING.store(resource == Resource::Threads, Relaxed);

    let mut state = STATE.lock()?;
    timekeeper.send(()).ok();
    *state = State::Running(Session { started, cpu, done, permit, _timekeeper: timekeeper });
    Ok(())
}

/// Waits for the word that the session is running, and ends it when its time is up.
fn keep_time(started: Instant, options: Options, resource: Resource, orders: &mpsc::Receiver<()>) {
    while let Some(left) = options.duration().checked_sub(started.elapsed()) {
        let step = if resource == Resource::Cpu { cpu::RESCAN_INTERVAL.min(left) } else { left };
        if orders.recv_timeout(step) == Err(RecvTimeoutError::Disconnected) {
            return;
        } else if let Ok(State::Running(Session { cpu: Some(timers), .. })) = STATE.lock().as_deref_mut() {
            timers.rescan();
        }
    }
    // On a machine that stalls, the time can be up before the session has begun.
    while matches!(finish(Some(started)), Err(Error::NotRunning)) && orders.recv().is_ok() {}
}

/// Ends the profile, writes it, and calls the function that [`start`] was given.
pub fn stop() -> Result<(), Error> {
    finish(None)
}

/// Ends the session that is running, or only that which was `started` then.
fn finish(started: Option<Instant>) -> Result<(), Error> {
    let in_library = Flag::raise(&local().is_in_library);
    let mut state = STATE.lock()?;
    let Session { cpu, done, permit, .. } = match std::mem::replace(&mut *state, State::Changing) {
        State::Running(session) if started.is_none_or(|it| it == session.started) => session,
        other => {
            *state = other;
            return Err(Error::NotRunning);
        }
    };
    drop(state);
    let (used, recorder) = (cpu.map(cpu::ThreadTimers::stop), end_recording());
    drop(permit);
    *STATE.lock()? = State::Idle;
    let written = sys::with_naming_stack(|| write(*recorder.ok_or_else(Error::no_memory)?, used));
    let failure = written.as_ref().err().map(|cause| std::io::Error::other(cause.to_string()));
    drop(in_library);
    done(written);
    failure.map_or(Ok(()), |cause| Err(cause.into()))
}

fn end_recording() -> Option<Box<Recorder>> {
    // The recorder goes first, or what is given back in between would seem to have leaked.
    let mut recorder = PROFILER.stop()?;
    match recorder.settings.resource {
        Resource::Heap => heap::stop(&recorder),
        Resource::Descriptors => descriptors::release_closed(&mut recorder),
        Resource::Threads | Resource::Cpu => {}
    }
    descriptors::WATCHING.store(false, Relaxed);
    threads::WATCHING.store(false, Relaxed);
    Some(recorder)
}

fn write(recorder: Recorder, cpu_time: Option<u64>) -> Result<PathBuf, Error> {
    let Recorder { settings, log, .. } = recorder;
    let command: Vec<_> =
        sys::read_text("/proc/self/cmdline")?.split_terminator('\0').map(String::from).collect();
    let mut profile = to_profile(&log, &settings, &command);
    if let Some(used) = cpu_time {
        cpu::account(&mut profile, &sys::unpadded(&log.process), used);
    }

    let bytes = calor_store::write(Vec::new(), &profile)?;
    if bytes.len() as u64 > sys::file_size_limit() {
        return Err(nix::Error::EFBIG.into());
    }
    let kind = match settings.resource {
        Resource::Heap => "native",
        Resource::Descriptors => "fd",
        Resource::Threads => "thread",
        Resource::Cpu => "cpu",
    };
    let stem = format!("{kind}-{}-{}-{}", folder::program_name(), log.pid, folder::timestamp());
    let (mut file, path) = folder::create(&folder::folder()?, &stem, "calor")?;
    if let Err(cause) = file.write_all(&bytes) {
        std::fs::remove_file(&path).ok();
        return Err(cause.into());
    }
    Ok(path)
}
