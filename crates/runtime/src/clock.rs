//! Tells for which samples a check of the live process holds.
//!
//! Code and classes are freed, and others take their addresses. What was the same at two readings was there all the
//! time between them, so one check serves every sample that had been taken by then. Samples come in batches, and most
//! frames need no system call.

use std::time::Instant;

/// The times of one walk, on the samples' clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    pub sample: u64,
    /// No later than the true time of the walk.
    pub now: u64,
}

/// Which clock the samples have is not known, so this goes by the shortest delay with which any has arrived.
#[derive(Default)]
pub(crate) struct Clock {
    /// That sample's time, and when it arrived.
    promptest: Option<(u64, Instant)>,
}

impl Clock {
    pub fn times(&mut self, sample: u64, arrival: Instant) -> Times {
        let now =
            self.promptest.map(|(time, since)| time.saturating_add((arrival - since).as_nanos() as u64));
        let now = now.filter(|&now| now >= sample).unwrap_or_else(|| {
            self.promptest = Some((sample, arrival));
            sample
        });
        Times { sample, now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_check_covers_the_samples_that_wait_and_none_that_is_yet_to_be_taken() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        let mut now = |sample, arrival| clock.times(sample, start + Duration::from_nanos(arrival)).now;
        // The samples' clock is 1000 ahead. They arrive 50, 10 and 300 after they were taken.
        assert_eq!([now(1000, 50), now(1090, 100), now(1100, 400)], [1000, 1090, 1390]);
    }
}
