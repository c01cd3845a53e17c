//! The timers that wake the tracer and its watchdog.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::gettid;
use std::time::Duration;

/// A POSIX timer that signals the thread that made it.
pub(super) struct Timer(libc::timer_t);

impl Timer {
    pub fn for_this_thread(signal: Signal) -> nix::Result<Self> {
        // SAFETY: a zeroed `sigevent` is valid, and `timer_create` writes only the id.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal as i32;
            event.sigev_notify_thread_id = gettid().as_raw();
            let mut id = std::mem::zeroed();
            Errno::result(libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut id))?;
            Ok(Self(id))
        }
    }

    /// Has it fire after `first`, and then `every` so often. Zero turns it off.
    pub fn set(&self, first: Duration, every: Duration) {
        let spec = |time| *nix::sys::time::TimeSpec::from_duration(time).as_ref();
        let times = libc::itimerspec { it_value: spec(first), it_interval: spec(every) };
        // SAFETY: the timer exists, and its former setting is not asked for.
        unsafe { libc::timer_settime(self.0, 0, &raw const times, std::ptr::null_mut()) };
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}
