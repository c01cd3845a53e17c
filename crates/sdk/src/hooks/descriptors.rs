//! Sees descriptors being opened and closed through the C library.
#![allow(unsafe_code)]

use super::imports::{self, Hook};
use crate::Error;
use crate::recorder::{PROFILER, Recorder};
use crate::setting::Resource;
use crate::stack::Boundary;
use crate::sys::local;
use libc::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Spares the calls the recorder's lock while no such profile runs.
pub(crate) static WATCHING: AtomicBool = AtomicBool::new(false);

/// What a function does with descriptors.
#[derive(Clone, Copy)]
enum Effect {
    Returns,
    /// `fcntl` does for two of its commands.
    MayDuplicate,
    /// `signalfd` does unless it is given one.
    ReturnsUnlessGiven,
    /// It stores two where this argument points.
    Pair(usize),
    Stream,
    Folder,
    Closes,
    ClosesStream,
    ClosesFolder,
    ClosesRange,
}

macro_rules! functions {
    ($($effect:expr => $($name:literal)+;)+) => {
        const FUNCTIONS: &[(&std::ffi::CStr, Effect)] = { use Effect::*; &[$($(($name, $effect),)+)+] };
    };
}

functions! {
    Returns => c"open" c"open64" c"openat" c"openat64" c"__open_2" c"__open64_2" c"__openat_2" c"__openat64_2"
        c"creat" c"creat64" c"socket" c"accept" c"accept4" c"dup" c"dup2" c"dup3" c"epoll_create"
        c"epoll_create1" c"eventfd" c"timerfd_create" c"inotify_init" c"inotify_init1" c"memfd_create"
        c"shm_open" c"mkstemp" c"mkstemp64" c"mkostemp" c"mkostemp64" c"posix_openpt" c"pidfd_open";
    MayDuplicate => c"fcntl" c"fcntl64";
    ReturnsUnlessGiven => c"signalfd";
    Pair(0) => c"pipe" c"pipe2";
    Pair(3) => c"socketpair";
    Stream => c"fopen" c"fopen64" c"tmpfile" c"tmpfile64" c"popen";
    Folder => c"opendir";
    Closes => c"close";
    ClosesStream => c"fclose" c"pclose";
    ClosesFolder => c"closedir";
    ClosesRange => c"close_range" c"closefrom";
}

static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; FUNCTIONS.len()];

/// None of the functions has more than four arguments, and all are passed in registers, variadic or not.
/// Cancelling a thread unwinds through here.
extern "C-unwind" fn hook<const WHICH: usize>(a: usize, b: usize, c: usize, d: usize) -> usize {
    type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;
    let is_watched = WATCHING.load(Relaxed);
    if is_watched {
        before(FUNCTIONS[WHICH].1, a);
    }
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
    let result =
        unsafe { std::mem::transmute::<usize, Function>(ORIGINALS[WHICH].load(Acquire))(a, b, c, d) };
    if is_watched && !local().is_in_library.get() {
        after(FUNCTIONS[WHICH].1, [a, b, c, d], result, &Boundary::default());
    }
    result
}

/// A child of `vfork` shares the recorder, but not the descriptors.
fn is_for_descriptors(recorder: &Recorder) -> bool {
    recorder.settings.resource == Resource::Descriptors && recorder.log.pid == std::process::id()
}

fn with_recorder(work: impl FnOnce(&mut Recorder)) {
    PROFILER.with(|recorder| {
        if is_for_descriptors(recorder) {
            work(recorder);
        }
    });
}

/// A close is noted first: afterwards another thread might have the number already.
fn before(effect: Effect, first: usize) {
    let saved = nix::errno::Errno::last_raw();
    // SAFETY: the caller is about to close this stream or folder, so it is valid.
    let closed = unsafe {
        match effect {
            Effect::Closes => first as c_int,
            Effect::ClosesStream if first != 0 => libc::fileno(first as _),
            Effect::ClosesFolder if first != 0 => libc::dirfd(first as _),
            _ => return,
        }
    };
    nix::errno::Errno::set_raw(saved);
    with_recorder(|recorder| _ = recorder.release(closed as u64));
}

#[inline(never)]
fn after(effect: Effect, arguments: [usize; 4], result: usize, boundary: &Boundary) {
    let (number, [first, second, ..]) = (result as c_int, arguments.map(|it| it as c_int));
    // SAFETY: the call has succeeded, so the pair has been stored, and the stream or the folder is valid.
    let opened = unsafe {
        match effect {
            Effect::Returns => [number, -1],
            Effect::MayDuplicate if matches!(second, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => [number, -1],
            Effect::ReturnsUnlessGiven if first == -1 => [number, -1],
            Effect::Pair(argument) if number == 0 => *(arguments[argument] as *const [c_int; 2]),
            Effect::Stream if result != 0 => [libc::fileno(result as _), -1],
            Effect::Folder if result != 0 => [libc::dirfd(result as _), -1],
            Effect::ClosesRange => return with_recorder(release_closed),
            _ => return,
        }
    };
    for fd in opened.into_iter().filter(|&fd| fd >= 0) {
        PROFILER.for_sample(boundary, |recorder, start| {
            if is_for_descriptors(recorder)
                && let Some(sample) = recorder.add(start, 1, 1.0)
            {
                recorder.hold(fd as u64, sample);
            }
        });
    }
}

/// Catches up with the descriptors that were closed in ways that have no hook.
pub(crate) fn release_closed(recorder: &mut Recorder) {
    // SAFETY: asking for a descriptor's flags changes nothing.
    recorder.release_if(|fd| unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_GETFD as usize) } == -1);
}

pub(crate) fn install() -> Result<(), Error> {
    macro_rules! hooks {
        ($($index:literal)+) => { [$(hook::<$index> as *const () as usize),+] };
    }
    let replacements: [usize; FUNCTIONS.len()] = hooks!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37
        38 39 40 41 42 43 44 45 46 47
    );
    let hooks: [Hook; FUNCTIONS.len()] = std::array::from_fn(|at| Hook {
        name: FUNCTIONS[at].0,
        replacement: replacements[at],
        original: &ORIGINALS[at],
    });
    imports::find_originals(&hooks);
    // SAFETY: each hook passes its call on.
    unsafe { imports::redirect(&hooks) }
}
