//! Has the scheduler think again shortly after a thread's timer, if that thread has not got its CPU by then.
//!
//! Without root, a thread cannot preempt another that has less of its time slice left than its own. Once that slice is
//! over, the scheduler still waits for its next tick, or for some thread to wake. A sleeper begins a slice with each turn,
//! so the same part of each would never be sampled. A nudge is a thread that wakes for no other reason.

use crate::scheduling::SHORTEST_SLICE_NS;
use crate::system::now;
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) struct Nudge(Arc<Shared>);

struct Shared {
    timer: TimerFd,
    is_over: AtomicBool,
}

impl Nudge {
    /// It keeps to the CPUs of the calling thread.
    pub fn new() -> Option<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC).ok()?;
        let shared = Arc::new(Shared { timer, is_over: AtomicBool::new(false) });
        let its = shared.clone();
        let wake_until_over = move || {
            while its.timer.wait().is_ok() {
                if its.is_over.load(Ordering::SeqCst) {
                    break;
                }
            }
        };
        crate::thread("nudge").spawn(wake_until_over).ok().map(|_| Self(shared))
    }

    /// Has it wake one shortest slice after `time`, and again after each further one.
    pub fn set_after(&self, time: u64) {
        let spec = |ns| TimeSpec::from_duration(Duration::from_nanos(ns));
        let expiration = Expiration::IntervalDelayed(spec(time + SHORTEST_SLICE_NS), spec(SHORTEST_SLICE_NS));
        self.0.timer.set(expiration, TimerSetTimeFlags::TFD_TIMER_ABSTIME).ok();
    }
}

impl Drop for Nudge {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::SeqCst);
        self.set_after(now());
    }
}
