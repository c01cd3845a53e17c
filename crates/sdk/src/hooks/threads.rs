//! Sees threads being started with `pthread_create`, and ending.
#![allow(unsafe_code)]

use super::imports::{self, Hook};
use crate::Error;
use crate::recorder::PROFILER;
use crate::setting::Resource;
use crate::stack::Boundary;
use crate::sys::local;
use libc::{c_int, c_void, pthread_attr_t, pthread_t};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

/// Threads are left as they are while no such profile runs.
pub(crate) static WATCHING: AtomicBool = AtomicBool::new(false);
static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
/// The key whose destructor runs however a thread ends, plus 1.
static KEY: AtomicU32 = AtomicU32::new(0);

/// What a new thread is to do. It is freed when the thread ends, and its address is its handle.
struct Launch {
    routine: Routine,
    argument: *mut c_void,
    /// Its creator and the thread itself, whichever is last, free it.
    owners: AtomicU32,
}

extern "C" fn release_launch(launch: *mut c_void) {
    // SAFETY: it is a `Launch` from `Box::into_raw`, and each owner comes here once.
    unsafe {
        if (*launch.cast::<Launch>()).owners.fetch_sub(1, std::sync::atomic::Ordering::AcqRel) == 1 {
            PROFILER.with(|recorder| {
                if recorder.settings.resource == Resource::Threads {
                    recorder.release(launch as u64);
                }
            });
            drop(Box::from_raw(launch.cast::<Launch>()));
        }
    }
}

/// `pthread_exit` unwinds through here, so nothing may be left to drop.
unsafe extern "C-unwind" fn begin(launch: *mut c_void) -> *mut c_void {
    // SAFETY: this thread is one of the owners, and the routine is the one that its creator gave.
    unsafe {
        let Launch { routine, argument, .. } = *launch.cast::<Launch>();
        libc::pthread_setspecific(KEY.load(Acquire) - 1, launch);
        routine(argument)
    }
}

extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got. A launch that
    // no thread was started with has no other owner.
    unsafe {
        let create = std::mem::transmute::<usize, Create>(ORIGINAL.load(Acquire));
        if !WATCHING.load(Relaxed) || local().is_in_library.get() {
            return create(thread, attributes, routine, argument);
        }
        let launch = Box::into_raw(Box::new(Launch { routine, argument, owners: AtomicU32::new(2) }));
        let error = create(thread, attributes, begin, launch.cast());
        if error == 0 {
            PROFILER.for_sample(&Boundary::default(), |recorder, start| {
                if recorder.settings.resource == Resource::Threads
                    && let Some(sample) = recorder.add(start, 1, 1.0)
                {
                    recorder.hold(launch as u64, sample);
                }
            });
            release_launch(launch.cast());
        } else {
            drop(Box::from_raw(launch));
        }
        error
    }
}

pub(crate) fn install() -> Result<(), Error> {
    if KEY.load(Acquire) == 0 {
        let mut key = 0;
        // SAFETY: `key` is a valid place for the result.
        if unsafe { libc::pthread_key_create(&mut key, Some(release_launch)) } != 0 {
            return Err(Error::Unsupported);
        }
        KEY.compare_exchange(0, key + 1, Release, Relaxed).ok();
    }
    let hooks = [Hook {
        name: c"pthread_create",
        replacement: pthread_create as *const () as usize,
        original: &ORIGINAL,
    }];
    imports::find_originals(&hooks);
    // SAFETY: the hook passes its call on.
    unsafe { imports::redirect(&hooks) }
}
