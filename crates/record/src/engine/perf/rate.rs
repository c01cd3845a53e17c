//! Carries out the [`Governor`]'s changes of rate.

use super::events::Events;
use super::governor::{Governor, Load, SPARING_HZ};
use crate::system::now;

pub(super) struct RateControl {
    /// `None` if the user has chosen the rate.
    governor: Option<Governor>,
    /// The present level, and the one before.
    level: usize,
    former_level: usize,
    /// A fork in the middle of a change may inherit the old state, so each change is made twice.
    must_repeat: bool,
    /// The lowest frequency that has been used to keep up with the program.
    lowered_to: Option<u64>,
    /// The frequency that has been used to spare a full machine.
    spared_at: Option<u64>,
}

impl RateControl {
    pub fn new(governor: Option<Governor>) -> Self {
        Self { governor, level: 0, former_level: 0, must_repeat: false, lowered_to: None, spared_at: None }
    }

    pub fn level(&self) -> usize {
        self.level
    }

    pub fn lowered_to(&self) -> Option<u64> {
        self.lowered_to
    }

    pub fn spared_at(&self) -> Option<u64> {
        self.spared_at
    }

    /// Changes the rate if `load` calls for that, and then returns the new frequency.
    pub fn adapt(&mut self, load: Load, events: &Events) -> Option<u64> {
        let governor = self.governor.as_mut()?;
        let Some(level) = governor.decide(load, now()) else {
            if std::mem::take(&mut self.must_repeat) {
                events.change_level(self.former_level, self.level);
            }
            return None;
        };
        (self.former_level, self.level, self.must_repeat) = (self.level, level, true);
        events.change_level(self.former_level, level);

        let frequency = events.plan.levels[level];
        log::debug!(target: "Record", "sampling at {frequency} Hz, after {load:?}");
        if level > self.former_level && level > load.most_for_depth.map_or(0, |most| governor.level_for(most))
        {
            if load.fills_machine && level == governor.level_for(SPARING_HZ) {
                self.spared_at = Some(frequency);
            } else {
                self.lowered_to = Some(self.lowered_to.map_or(frequency, |lowest| lowest.min(frequency)));
            }
        }
        Some(frequency)
    }
}
