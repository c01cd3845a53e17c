//! Keeps a timer on every thread, and accounts for the CPU time that none of them saw.

use crate::Error;
use crate::sys;
use crate::timers::{self, Purpose, Timer};
use calor_profile::{EventId, Gap, NO_CPU, Profile, Thread, Unsampled};
use nix::time::ClockId;
use rustc_hash::FxHashMap;
use std::time::Duration;

/// How often new threads are looked for.
pub(super) const RESCAN_INTERVAL: Duration = Duration::from_millis(20);
/// Shorter than a tick on most kernels, so each tick gives a sample.
const PERIOD_NS: u64 = 1_000_000;

pub(super) struct ThreadTimers {
    signal: i32,
    used_before: u64,
    /// Each thread's timer, or how often it was found not to take the signal.
    threads: FxHashMap<u32, Result<Timer, u32>>,
}

impl ThreadTimers {
    pub fn start() -> Result<Self, Error> {
        let used_before = sys::now(ClockId::CLOCK_PROCESS_CPUTIME_ID);
        let mut timers = Self { signal: timers::claim_signal()?, used_before, threads: FxHashMap::default() };
        timers.rescan();
        Ok(timers)
    }

    pub fn rescan(&mut self) {
        let Ok(alive) = sys::thread_ids() else { return };
        self.threads.retain(|tid, _| alive.binary_search(tid).is_ok());
        for tid in alive {
            let state = self.threads.entry(tid).or_insert(Err(0));
            if let Err(attempts) = state {
                *attempts += 1;
                if attempts.is_power_of_two() && timers::takes_signal(tid, self.signal) {
                    *state =
                        Timer::start(tid, self.signal, PERIOD_NS, Purpose::Profiler).map_err(|_| *attempts);
                }
            }
        }
    }

    /// Returns the CPU time that the process has used meanwhile.
    pub fn stop(self) -> u64 {
        sys::now(ClockId::CLOCK_PROCESS_CPUTIME_ID) - self.used_before
    }
}

/// Makes the samples add up to the CPU time that was `used`.
pub(super) fn account(profile: &mut Profile, process: &str, used: u64) {
    profile.account.cpu_time_ns = Some(used);
    let sampled = profile.samples.iter().map(|sample| sample.weight).sum();
    let Some(weight) = used.checked_sub(sampled).filter(|&missed| missed > 0) else { return };
    // Which threads spent it is not known, and the id 0 says so.
    let thread = Thread { pid: std::process::id(), tid: 0, name: process.into(), process: process.into() };
    profile.gaps.push(Gap {
        event: EventId::MAIN,
        thread: profile.threads.intern(thread),
        reason: Unsampled::NoTimer,
        weight,
        from: profile.run.start_ns,
        to: profile.run.start_ns + profile.run.duration_ns,
        cpu: NO_CPU,
    });
}
