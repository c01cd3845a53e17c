//! The instants that samples stand for.
//!
//! They must not depend on the program. A stop does: it waits for the end of a system call, and on a shared CPU so
//! does the sampler. So a late stop moves no tick, and its sample weighs only the time up to its thread's last tick.

use crate::engine::jitter::{jittered, memoryless};

/// How many of the latest ticks are remembered, and so the longest stride.
const REMEMBERED: u64 = 1024;

/// Every so many of the ticks.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    length: u64,
    offset: u64,
}

impl Stride {
    pub fn new(length: u64, offset: u64) -> Self {
        Self { length: length.clamp(1, REMEMBERED), offset }
    }
}

pub(super) struct Ticks {
    period: u64,
    /// The times of the latest ticks, by their numbers.
    times: Box<[u64; REMEMBERED as usize]>,
    last_number: u64,
    /// How many ticks the last `advance` passed.
    just_passed: u64,
    next: u64,
}

impl Ticks {
    pub fn new(period: u64, now: u64) -> Self {
        Self { period, times: Box::new([now; _]), last_number: REMEMBERED, just_passed: 0, next: now }
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// Passes the ticks that are due.
    ///
    /// A sample weighs the time since the last. For a thread that sleeps, that would depend on how long ago it woke,
    /// unless the intervals have no memory. They make weights less even, so they are used only `with_sleepers`.
    pub fn advance(&mut self, now: u64, with_sleepers: bool) {
        self.next = self.next.max(now.saturating_sub(REMEMBERED * self.period));
        self.just_passed = 0;
        while self.next <= now {
            self.pass(self.next);
            self.next += if with_sleepers { memoryless(self.period) } else { jittered(self.period) };
        }
    }

    /// Passes a tick that another timer has chosen.
    pub fn advance_to(&mut self, time: u64) {
        self.just_passed = 0;
        self.pass(time);
    }

    fn pass(&mut self, time: u64) {
        (self.last_number, self.just_passed) = (self.last_number + 1, self.just_passed + 1);
        self.times[(self.last_number % REMEMBERED) as usize] = time;
    }

    /// Draws the next tick anew if it comes before `time`, as one without memory may be. Put off until then, it would
    /// follow the sampler's last waking closely, and on a crowded machine the program's threads wake at those moments too.
    pub fn skip_to(&mut self, time: u64) {
        if self.next < time {
            self.next = time + memoryless(self.period);
        }
    }

    /// Whether the last `advance` passed one of these ticks.
    pub fn has_just_passed(&self, stride: Stride) -> bool {
        self.passed_since(stride) < self.just_passed
    }

    /// The time of the last of these ticks that has been passed.
    pub fn last(&self, stride: Stride) -> u64 {
        self.times[((self.last_number - self.passed_since(stride)) % REMEMBERED) as usize]
    }

    fn passed_since(&self, stride: Stride) -> u64 {
        (self.last_number + stride.offset) % stride.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that a call gets, if it takes `call` of each `cycle` and holds up the sampler until it ends.
    fn share_of_call(call: u64, cycle: u64, stride: Stride) -> f64 {
        let mut ticks = Ticks::new(1000, 0);
        let (mut weighed_until, mut in_call) = (0, 0);
        while weighed_until < 100_000_000 {
            let (due, phase) = (ticks.next(), ticks.next() % cycle);
            ticks.advance(due + call.saturating_sub(phase), false);
            if ticks.has_just_passed(stride) {
                in_call += if phase < call { ticks.last(stride) - weighed_until } else { 0 };
                weighed_until = ticks.last(stride);
            }
        }
        in_call as f64 / weighed_until as f64
    }

    #[test]
    fn a_call_that_holds_up_the_sampler_gets_its_own_time_and_no_more() {
        fastrand::seed(1);
        for (call, cycle) in [(5, 50), (300, 750), (1000, 2000), (4000, 4600), (20_000, 21_000)] {
            for length in [1, 3] {
                let (share, truth) =
                    (share_of_call(call, cycle, Stride::new(length, 7)), call as f64 / cycle as f64);
                assert!((share - truth).abs() < 0.01, "{share} for {truth}");
            }
        }
    }

    #[test]
    fn ticks_that_fall_in_the_samplers_own_work_do_not_pile_up_at_its_end() {
        fastrand::seed(1);
        let mut ticks = Ticks::new(1000, 0);
        let mut by_delay = [0; 2];
        for _ in 0..100_000 {
            let work_ends = ticks.next() + 200;
            ticks.advance(ticks.next(), true);
            ticks.skip_to(work_ends);
            if let Some(count) = by_delay.get_mut(ticks.next().saturating_sub(work_ends) as usize / 50) {
                *count += 1;
            }
        }
        // Without memory, each 50 of 1000 is 5% less likely than the 50 before.
        let ratio = f64::from(by_delay[0]) / f64::from(by_delay[1]);
        assert!((1.0..1.1).contains(&ratio), "{by_delay:?}");
    }
}
