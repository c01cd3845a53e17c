//! Profiles this process's heap, descriptors, threads or CPU time into a file that `calor` opens.

mod cpu;
mod options;

pub use options::{Options, Resource, Setting};

use crate::hooks::{descriptors, dispatch, heap, threads};
use crate::ledger::{Book, Converter, PROFILER, Recorder};
use crate::stack::Symbols;
use crate::sys::{self, Flag, NAMING_STACK, PerProcess, local};
use crate::{Error, folder, preload, quota};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

const DAILY_QUOTA: usize = 10;

struct Session {
    started: Instant,
    cpu: Option<cpu::Watch>,
    done: Box<dyn FnOnce(Result<PathBuf, Error>) + Send>,
    _place: Option<File>,
    /// Dropping it ends the thread that keeps the time.
    _keeper: mpsc::Sender<()>,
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
    let _own = Flag::raise(&local().own);
    if preload::is_recording() {
        return Err(Error::Conflict);
    }
    match &mut *STATE.lock()? {
        state @ State::Idle => *state = State::Changing,
        _ => return Err(Error::Busy),
    }
    begin(resource, options, Box::new(done)).inspect_err(|_| {
        end_recording();
        STATE.lock().map(|mut state| *state = State::Idle).ok();
    })
}

fn begin(
    resource: Resource,
    options: Options,
    done: Box<dyn FnOnce(Result<PathBuf, Error>) + Send>,
) -> Result<(), Error> {
    quota::check_load()?;
    let place = quota::take_place()?;
    match resource {
        Resource::Heap => dispatch::install()?,
        Resource::Descriptors => descriptors::install()?,
        Resource::Threads => threads::install()?,
        Resource::Cpu => _ = crate::timers::claim_signal()?,
    }
    quota::spend(&format!("profiler-{}", folder::program_name()), DAILY_QUOTA)?;

    let (started, (keeper, orders)) = (Instant::now(), mpsc::channel());
    sys::spawn("calor-profiler", move || keep_time(started, options, resource, &orders))?;
    let settings = options.settings(resource);
    let mut recorder = Recorder::new(settings, Book::default()).ok_or_else(Error::no_memory)?;
    (resource == Resource::Heap).then(|| heap::note_allocator(&mut recorder));
    PROFILER.start(recorder).ok_or(Error::Busy)?;
    let cpu = (resource == Resource::Cpu).then(cpu::Watch::start).transpose()?;
    (resource == Resource::Heap).then(|| heap::start(settings.interval));
    descriptors::WATCHING.store(resource == Resource::Descriptors, Relaxed);
    threads::WATCHING.store(resource == Resource::Threads, Relaxed);

    let mut state = STATE.lock()?;
    keeper.send(()).ok();
    *state = State::Running(Session { started, cpu, done, _place: place, _keeper: keeper });
    Ok(())
}

/// Waits for the word that the session is running, and ends it when its time is up.
fn keep_time(started: Instant, options: Options, resource: Resource, orders: &mpsc::Receiver<()>) {
    while let Some(left) = options.duration().checked_sub(started.elapsed()) {
        let step = if resource == Resource::Cpu { cpu::RESCAN.min(left) } else { left };
        if orders.recv_timeout(step) == Err(RecvTimeoutError::Disconnected) {
            return;
        } else if let Ok(State::Running(Session { cpu: Some(watch), .. })) = STATE.lock().as_deref_mut() {
            watch.rescan();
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
    let own = Flag::raise(&local().own);
    let mut state = STATE.lock()?;
    let Session { cpu, done, _place, .. } = match std::mem::replace(&mut *state, State::Changing) {
        State::Running(session) if started.is_none_or(|it| it == session.started) => session,
        other => {
            *state = other;
            return Err(Error::NotRunning);
        }
    };
    drop(state);
    let (used, recorder) = (cpu.map(cpu::Watch::stop), end_recording());
    drop(_place);
    *STATE.lock()? = State::Idle;
    let write = || write(*recorder.ok_or_else(Error::no_memory)?, used);
    let written = stacker::maybe_grow(NAMING_STACK / 16, NAMING_STACK, write);
    let failure = written.as_ref().err().map(|cause| std::io::Error::other(cause.to_string()));
    drop(own);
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
    [&descriptors::WATCHING, &threads::WATCHING].into_iter().for_each(|flag| flag.store(false, Relaxed));
    Some(recorder)
}

fn write(recorder: Recorder, cpu_time: Option<u64>) -> Result<PathBuf, Error> {
    let settings = recorder.settings;
    let ledger = recorder.finish().ok_or_else(Error::no_memory)?;
    let command = sys::read_text("/proc/self/cmdline")?.split_terminator('\0').map(String::from).collect();
    let mut converter = Converter::new(settings.resource, Symbols::in_host(), command, ledger.start_ns);
    converter.add(&ledger, false);
    let mut profile = converter.finish();
    cpu_time.inspect(|&used| cpu::account(&mut profile, &ledger.process, used));
    if settings.resource == Resource::Heap && settings.smallest > 1 {
        profile.account.note(format!("Blocks of under {} bytes are left out.", settings.smallest));
    }

    let mut writer = calor_store::Writer::new(Vec::new())?;
    writer.append(&profile)?;
    let bytes = writer.into_inner();
    if bytes.len() as u64 > sys::file_size_limit() {
        return Err(nix::Error::EFBIG.into());
    }
    let kind = match settings.resource {
        Resource::Heap => "native",
        Resource::Descriptors => "fd",
        Resource::Threads => "thread",
        Resource::Cpu => "cpu",
    };
    let stem = format!("{kind}-{}-{}-{}", folder::program_name(), ledger.pid, folder::timestamp());
    let (mut file, path) = folder::create(&folder::folder()?, &stem, "calor")?;
    file.write_all(&bytes).inspect_err(|_| _ = std::fs::remove_file(&path))?;
    Ok(path)
}
