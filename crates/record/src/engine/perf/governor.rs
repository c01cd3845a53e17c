//! Lowers the rate before samples are lost, and while most of them need a stop, where the user has not chosen one.
//!
//! The kernel does not pass a new period on to the copies of an event that threads have inherited. So each rate is an
//! event of its own, a *gear*, and one of them is enabled.

/// How many times slower each gear is than the first.
pub(super) const GEARS: [u64; 4] = [1, 4, 16, 32];

const MS: u64 = 1_000_000;
/// With this many runnable threads for each CPU, the recorder waits too long for one to keep up with a gear.
const TOO_CROWDED: [u64; GEARS.len() - 1] = [7, 28, 128];
/// Threads that have begun within about this time may be about to run all at once. A change of gear would come too
/// late then, since it takes longer with each thread.
const NEWCOMERS_FOR: u64 = 200 * MS;
/// A ring that is found this full was not far from overflowing.
const TOO_FULL: f64 = 0.6;
/// How long all must be well before the rate goes up again. Each time that proves wrong, it doubles.
const FIRST_PATIENCE: u64 = 100 * MS;
const LONGEST_PATIENCE: u64 = 12_800 * MS;

/// What the recorder found when it came to read the rings.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// That of the fullest ring of samples, or of the recorder's own queue, from 0 to 1.
    pub fullness: f64,
    pub runnable_per_cpu: u64,
    /// The program's threads for each CPU, runnable or not.
    pub threads_per_cpu: u64,
    /// Whether most stacks come from stops, for which a lower rate then pays.
    pub is_mostly_deep: bool,
}

pub(super) struct Governor {
    gear: usize,
    /// Since when a faster gear would have done.
    calm_since: u64,
    patience: u64,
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
            gear: 0,
            calm_since: time,
            patience: FIRST_PATIENCE,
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

    /// The position in [`GEARS`] to change to, if a change is due.
    pub fn decide(&mut self, load: Load, time: u64) -> Option<usize> {
        let crowd = self.crowd(load, time);
        let for_crowd = TOO_CROWDED.iter().filter(|&&most| crowd > most).count();
        let for_crowd = for_crowd.max(load.is_mostly_deep.into());
        let for_ring = (self.gear + usize::from(load.fullness > TOO_FULL)).min(GEARS.len() - 1);
        let slower = for_crowd.max(for_ring);
        if slower > self.gear {
            let was_hasty = self.raised_at.is_some_and(|raised| time - raised < 4 * self.patience);
            self.patience = if was_hasty { LONGEST_PATIENCE.min(2 * self.patience) } else { FIRST_PATIENCE };
            (self.gear, self.calm_since) = (slower, time);
            return Some(self.gear);
        }
        let faster = self.gear.checked_sub(1)?;
        let speedup = (GEARS[self.gear] / GEARS[faster]) as f64;
        if for_crowd > faster || load.fullness * speedup > TOO_FULL {
            self.calm_since = time;
        }
        if time - self.calm_since < self.patience {
            return None;
        }
        (self.gear, self.calm_since, self.raised_at) = (faster, time, Some(time));
        Some(self.gear)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_or_a_full_ring_lowers_the_rate_at_once_and_it_comes_back_ever_more_warily() {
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
