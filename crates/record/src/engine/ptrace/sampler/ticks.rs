//! The instants that samples stand for.
//!
//! They must not depend on the program. A stop does: it waits for the end of a system call, and on a shared CPU so
//! does the sampler. So a late stop moves no tick, and its sample weighs only the time up to the last tick.

use crate::engine::jitter::{jittered, memoryless};

/// After a longer delay, the ticks that were missed are not drawn one by one.
const MAX_MISSED_TICKS: u64 = 64;

pub(super) struct Ticks {
    period: u64,
    last: u64,
    next: u64,
}

impl Ticks {
    pub fn new(period: u64, now: u64) -> Self {
        Self { period, last: now, next: now }
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// The time since the last tick that the sampler has acted on.
    pub fn since_last(&self, now: u64) -> u64 {
        now.saturating_sub(self.last)
    }

    /// Passes the ticks that are due.
    ///
    /// A sample weighs the time since the last. For a thread that sleeps, that would depend on how long ago it woke,
    /// unless the intervals have no memory. They make weights less even, so they are used only `with_sleepers`.
    pub fn advance(&mut self, now: u64, with_sleepers: bool) {
        self.next = self.next.max(now.saturating_sub(MAX_MISSED_TICKS * self.period));
        while self.next <= now {
            let interval = if with_sleepers { memoryless(self.period) } else { jittered(self.period) };
            (self.last, self.next) = (self.next, self.next + interval.max(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that a call gets, if it takes `call` of each `cycle` and holds up the sampler until it ends.
    fn share_of_call(call: u64, cycle: u64) -> f64 {
        let mut ticks = Ticks::new(1000, 0);
        let (mut weighed_until, mut in_call) = (0, 0);
        while weighed_until < 50_000_000 {
            let (due, phase) = (ticks.next(), ticks.next() % cycle);
            let stop = due + call.saturating_sub(phase);
            ticks.advance(stop, false);
            let last_tick = stop - ticks.since_last(stop);
            if phase < call {
                in_call += last_tick - weighed_until;
            }
            weighed_until = last_tick;
        }
        in_call as f64 / weighed_until as f64
    }

    #[test]
    fn a_call_that_holds_up_the_sampler_gets_its_own_time_and_no_more() {
        fastrand::seed(1);
        for (call, cycle) in [(5, 50), (300, 750), (1000, 2000), (4000, 4600), (20_000, 21_000)] {
            let (share, truth) = (share_of_call(call, cycle), call as f64 / cycle as f64);
            assert!((share - truth).abs() < 0.01, "{share} for {truth}");
        }
    }
}
