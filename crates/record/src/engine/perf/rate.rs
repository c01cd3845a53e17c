//! Carries out the [`Governor`]'s changes of rate.

use super::events::Events;
use super::governor::{Governor, Load, RATE_DIVISORS};
use crate::system::now;

pub(super) struct RateControl {
    /// `None` if the user has chosen the rate.
    governor: Option<Governor>,
    full_frequency: u64,
    /// The present position in [`RATE_DIVISORS`], and the one before.
    level: usize,
    former_level: usize,
    /// A fork in the middle of a change may inherit the old state, so each change is made twice.
    must_repeat: bool,
    /// The lowest frequency that has been used to keep up with the program.
    lowered_to: Option<u64>,
}

impl RateControl {
    pub fn new(governor: Option<Governor>, full_frequency: u64) -> Self {
        Self { governor, full_frequency, level: 0, former_level: 0, must_repeat: false, lowered_to: None }
    }

    pub fn level(&self) -> usize {
        self.level
    }

    pub fn lowered_to(&self) -> Option<u64> {
        self.lowered_to
    }

    /// Changes the rate if `load` calls for that, and then returns the new frequency.
    pub fn adapt(&mut self, load: Load, events: &Events) -> Option<u64> {
        let Some(level) = self.governor.as_mut()?.decide(load, now()) else {
            if std::mem::take(&mut self.must_repeat) {
                events.change_level(self.former_level, self.level);
            }
            return None;
        };
        (self.former_level, self.level, self.must_repeat) = (self.level, level, true);
        events.change_level(self.former_level, level);

        let frequency = (self.full_frequency / RATE_DIVISORS[level]).max(1);
        log::debug!(target: "Record", "sampling at {frequency} Hz, after {load:?}");
        if level > load.level_for_depth && level > self.former_level {
            self.lowered_to = Some(self.lowered_to.map_or(frequency, |lowest| lowest.min(frequency)));
        }
        Some(frequency)
    }
}
