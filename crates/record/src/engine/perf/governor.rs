//! Chooses the rate, where the user has not: lower before samples are lost, while most of them need a stop, and
//! while the program leaves the recorder no CPU.
//!
//! The kernel does not pass a new period on to the copies of an event that threads have inherited. So each rate is an
//! event of its own, a *level*, and one of them is enabled.

const MS: u64 = 1_000_000;
/// The rate for a program that would pay for more with its own time.
pub(super) const SPARING_HZ: u64 = 1012;
/// The slowest level, for hundreds of threads on each CPU.
pub(super) const CROWD_LEVEL: usize = 3;
/// With more than this many runnable threads for each CPU, the recorder waits so long for one that the full rate has
/// to be divided by the second number.
const CROWDS: [(u64, u64); 3] = [(128, 32), (28, 16), (7, 4)];
/// Threads that have begun within about this time may be about to run all at once. A change of level would come too
/// late then, since it takes longer with each thread.
const NEWCOMERS_FOR: u64 = 200 * MS;
const MANY_NEWCOMERS: u64 = 28;
/// If more than this many of them are running already, more are likely to come, and they count as many.
const MANY_BUSY_NEWCOMERS: u64 = 12;
/// A ring that is found this full was not far from overflowing.
const TOO_FULL: f64 = 0.6;
/// How long all must be well before the rate goes up again. Each time that proves wrong, it doubles.
const MIN_HOLD: u64 = 100 * MS;
const MAX_HOLD: u64 = 12_800 * MS;

/// The frequency of each level, the fastest first. Each thread copies them all as it starts, once for each CPU.
pub(super) fn level_frequencies(full: u64, is_lean: bool) -> Vec<u64> {
    let second = if full > SPARING_HZ { SPARING_HZ } else { full / 4 };
    let mut levels = vec![full, second, full / 16, full / 32];
    levels.truncate(if is_lean { 2 } else { 4 });
    levels.retain(|&frequency| frequency > 0);
    levels
}

/// What the recorder found when it came to read the rings.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// The unread share of the fullest ring of samples, or of the recorder's own queue, from 0 to 1.
    pub fullness: f64,
    pub runnable_per_cpu: u64,
    /// The program's threads for each CPU, runnable or not.
    pub threads_per_cpu: u64,
    /// The highest frequency that pays for the stops of deep threads, if there are any.
    pub most_for_depth: Option<u64>,
    /// Whether stacks have been too long for the shorter copies of [`CROWD_LEVEL`].
    pub needs_full_copies: bool,
    /// Whether the program uses so much of the machine that the recorder's work is taken from it.
    pub fills_machine: bool,
    /// The level that the [brake](super::brake) has gone down to meanwhile, or 0.
    pub braked_level: usize,
}

pub(super) struct Governor {
    frequencies: Vec<u64>,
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
    pub fn new(frequencies: Vec<u64>, time: u64, threads_per_cpu: u64) -> Self {
        let earlier_threads = [threads_per_cpu; 2];
        Self {
            frequencies,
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
        if new > MANY_NEWCOMERS || new.min(load.runnable_per_cpu) > MANY_BUSY_NEWCOMERS {
            return load.runnable_per_cpu.max(new).max(MANY_NEWCOMERS + 1);
        }
        load.runnable_per_cpu
    }

    /// The first level that is no faster than `most`, or else the slowest.
    pub fn level_for(&self, most: u64) -> usize {
        self.frequencies.iter().position(|&frequency| frequency <= most).unwrap_or(self.frequencies.len() - 1)
    }

    /// The level to change to, if a change is due.
    pub fn decide(&mut self, load: Load, time: u64) -> Option<usize> {
        let crowd = self.crowd(load, time);
        let divisor = CROWDS.iter().find(|&&(threads, _)| crowd > threads).map_or(1, |&(_, divisor)| divisor);
        let mut most = (self.frequencies[0] / divisor).min(load.most_for_depth.unwrap_or(u64::MAX));
        if load.fills_machine {
            most = most.min(SPARING_HZ);
        }
        let slowest = if load.needs_full_copies { CROWD_LEVEL } else { self.frequencies.len() } - 1;
        if self.level > slowest {
            (self.level, self.calm_since) = (slowest, time);
            return Some(self.level);
        }
        let needed = self.level_for(most).min(slowest);
        let for_ring =
            (self.level + usize::from(load.fullness > TOO_FULL)).max(load.braked_level).min(slowest);
        let slower = needed.max(for_ring);
        if slower > self.level {
            let was_premature = self.raised_at.is_some_and(|raised| time - raised < 4 * self.hold_ns);
            self.hold_ns = if was_premature { MAX_HOLD.min(2 * self.hold_ns) } else { MIN_HOLD };
            (self.level, self.calm_since) = (slower, time);
            return Some(self.level);
        }
        let faster = self.level.checked_sub(1)?;
        let speedup = self.frequencies[faster] as f64 / self.frequencies[self.level] as f64;
        if needed > faster || load.fullness * speedup > TOO_FULL {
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
    fn no_default_level_keeps_step_with_a_timer() {
        for frequency in level_frequencies(4 * SPARING_HZ, false) {
            for timer_ns in [MS, 2 * MS, 4 * MS, 10 * MS] {
                let times = (0..4 * frequency).map(|index| index * (1000 * MS / frequency));
                let in_first_tenth = times.filter(|time| time % timer_ns < timer_ns / 10).count();
                let share = in_first_tenth as f64 / (4 * frequency) as f64;
                assert!((share - 0.1).abs() < 0.015, "{frequency} Hz, {timer_ns} ns: {share}");
            }
        }
    }

    #[test]
    fn a_crowd_or_a_full_ring_lowers_the_rate_at_once_and_it_comes_back_ever_more_slowly() {
        let mut governor = Governor::new(level_frequencies(4048, false), 0, 0);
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
        let mut governor = Governor::new(level_frequencies(4048, false), 0, 300);
        let mut at =
            |ms, threads_per_cpu| governor.decide(Load { threads_per_cpu, ..Load::default() }, ms * MS);
        assert_eq!([at(1, 300), at(2, 320), at(3, 400)], [None, None, Some(2)]);
        assert_eq!([at(250, 400), at(500, 400), at(650, 400)], [None, Some(1), Some(0)]);
    }

    #[test]
    fn a_crowd_that_is_still_growing_gets_the_rate_of_a_larger_one() {
        let load = Load { threads_per_cpu: 15, runnable_per_cpu: 15, ..Load::default() };
        let level =
            |threads_before| Governor::new(level_frequencies(4048, false), 0, threads_before).decide(load, 1);
        assert_eq!([level(15), level(1)], [Some(1), Some(2)]);
    }

    #[test]
    fn a_crowd_with_long_stacks_goes_back_to_full_copies_at_once_and_stays_there() {
        let mut governor = Governor::new(level_frequencies(4048, false), 0, 0);
        let mut at = |ms, needs_full_copies| {
            let load = Load { fullness: 1.0, runnable_per_cpu: 250, needs_full_copies, ..Load::default() };
            governor.decide(load, ms * MS)
        };
        assert_eq!([at(1, false), at(2, true), at(3, true)], [Some(3), Some(2), None]);
    }

    #[test]
    fn a_full_machine_or_deep_stacks_get_the_sparing_rate_whatever_the_full_rate() {
        for load in [
            Load { fills_machine: true, ..Load::default() },
            Load { most_for_depth: Some(SPARING_HZ), ..Load::default() },
        ] {
            for full in [4048, 2024, 1012] {
                let frequencies = level_frequencies(full, false);
                let level = Governor::new(frequencies.clone(), 0, 0).decide(load, 1).unwrap_or(0);
                assert_eq!(frequencies[level], 1012);
            }
        }
    }
}
