//! Lowers the rate before samples are lost, and while most of them need a stop, where the user has not chosen one.
//!
//! The kernel does not pass a new period on to the copies of an event that threads have inherited. So each rate is an
//! event of its own, a *level*, and one of them is enabled.

/// How many times slower each level is than the first.
pub(super) const RATE_DIVISORS: [u64; 4] = [1, 4, 16, 32];

const MS: u64 = 1_000_000;
/// With this many runnable threads for each CPU, the recorder waits too long for one to keep up with a level.
const TOO_CROWDED: [u64; RATE_DIVISORS.len() - 1] = [7, 28, 128];
/// Threads that have begun within about this time may be about to run all at once. A change of level would come too
/// late then, since it takes longer with each thread.
const NEWCOMERS_FOR: u64 = 200 * MS;
/// A ring that is found this full was not far from overflowing.
const TOO_FULL: f64 = 0.6;
/// How long all must be well before the rate goes up again. Each time that proves wrong, it doubles.
const MIN_HOLD: u64 = 100 * MS;
const MAX_HOLD: u64 = 12_800 * MS;

/// What the recorder found when it came to read the rings.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// The unread share of the fullest ring of samples, or of the recorder's own queue, from 0 to 1.
    pub fullness: f64,
    pub runnable_per_cpu: u64,
    /// The program's threads for each CPU, runnable or not.
    pub threads_per_cpu: u64,
    /// The least level that pays for the stops of deep threads.
    pub level_for_depth: usize,
}

pub(super) struct Governor {
    level: usize,
    /// Since when a faster level would have done.
    calm_since: u64,
    hold_ns: u64,
    /// When the rate last went up.
    raised_at: Option<u64>,
    /// The threads for each CPU at two earlier times, the older first, and the time of the later.
    earlier_threads: [u64; 2],
    counted_at: u64,
}

impl Governor {
    pub fn new(time: u64, threads_per_cpu: u64) -> Self {
        let earlier_threads = [threads_per_cpu; 2];
        Self {
            level: 0,
            calm_since: time,
            hold_ns: MIN_HOLD,
            raised_at: None,
            earlier_threads,
            counted_at: time,
        }
    }

    /// The runnable threads for each CPU, or the new ones if those are very many.
    fn crowd(&mut self, load: Load, time: u64) -> u64 {
        if time > self.counted_at + NEWCOMERS_FOR {
            (self.earlier_threads, self.counted_at) = ([self.earlier_threads[1], load.threads_per_cpu], time);
        }
        let new = load.threads_per_cpu.saturating_sub(self.earlier_threads[0]);
        load.runnable_per_cpu.max(if new > TOO_CROWDED[1] { new } else { 0 })
    }

    /// The position in [`RATE_DIVISORS`] to change to, if a change is due.
    pub fn decide(&mut self, load: Load, time: u64) -> Option<usize> {
        let crowd = self.crowd(load, time);
        let for_crowd = TOO_CROWDED.iter().filter(|&&most| crowd > most).count();
        let for_crowd = for_crowd.max(load.level_for_depth);
        let for_ring = (self.level + usize::from(load.fullness > TOO_FULL)).min(RATE_DIVISORS.len() - 1);
        let slower = for_crowd.max(for_ring);
        if slower > self.level {
            let was_premature = self.raised_at.is_some_and(|raised| time - raised < 4 * self.hold_ns);
            self.hold_ns = if was_premature { MAX_HOLD.min(2 * self.hold_ns) } else { MIN_HOLD };
            (self.level, self.calm_since) = (slower, time);
            return Some(self.level);
        }
        let faster = self.level.checked_sub(1)?;
        let speedup = (RATE_DIVISORS[self.level] / RATE_DIVISORS[faster]) as f64;
        if for_crowd > faster || load.fullness * speedup > TOO_FULL {
            self.calm_since = time;
        }
        if time - self.calm_since < self.hold_ns {
            return None;
        }
        (self.level, self.calm_since, self.raised_at) = (faster, time, Some(time));
        Some(self.level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_or_a_full_ring_lowers_the_rate_at_once_and_it_comes_back_ever_more_slowly() {
        let mut governor = Governor::new(0, 0);
        let mut at = |ms, fullness, runnable_per_cpu| {
            governor.decide(Load { fullness, runnable_per_cpu, ..Load::default() }, ms * MS)
        };
        assert_eq!([at(1, 0.3, 2), at(2, 0.1, 100), at(500, 0.0, 100)], [None, Some(2), None]);
        assert_eq!(
            [at(550, 0.0, 1), at(600, 0.0, 1), at(650, 0.5, 1), at(700, 0.0, 1)],
            [None, Some(1), None, None]
        );
        assert_eq!([at(750, 0.0, 1), at(760, 0.9, 1)], [Some(0), Some(1)]);
        assert_eq!([at(900, 0.0, 1), at(960, 0.0, 1)], [None, Some(0)]);
    }

    #[test]
    fn a_burst_of_new_threads_lowers_the_rate_before_they_run_and_only_for_a_while() {
        let mut governor = Governor::new(0, 300);
        let mut at =
            |ms, threads_per_cpu| governor.decide(Load { threads_per_cpu, ..Load::default() }, ms * MS);
        assert_eq!([at(1, 300), at(2, 320), at(3, 400)], [None, None, Some(2)]);
        assert_eq!([at(250, 400), at(500, 400), at(650, 400)], [None, Some(1), Some(0)]);
    }
}
