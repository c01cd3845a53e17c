//! Carries out the [`Governor`]'s changes of rate.

use super::brake::Brake;
use super::events::Events;
use super::governor::{Governor, Load, SPARING_HZ};
use crate::system::now;

pub(super) struct RateControl {
    /// `None` if the user has chosen the rate.
    governor: Option<Governor>,
    brake: Brake,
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
    pub fn new(governor: Option<Governor>, brake: Brake) -> Self {
        Self {
            governor,
            brake,
            level: 0,
            former_level: 0,
            must_repeat: false,
            lowered_to: None,
            spared_at: None,
        }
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

    pub fn set_paused(&self, is_paused: bool, events: &Events) {
        self.brake.change_to((!is_paused).then_some(self.level), |_, _| {
            // A fork in the middle of a change may inherit the old state, so it is made twice.
            for _ in 0..2 {
                events.set_sampling(!is_paused, self.level);
            }
        });
    }

    /// Changes the rate if `load` calls for that, and then returns the new frequency.
    pub fn adapt(&mut self, load: Load, events: &Events) -> Option<u64> {
        let governor = self.governor.as_mut()?;
        let braked_level = self.brake.level().filter(|&level| level > self.level).unwrap_or(0);
        let decided = governor.decide(Load { braked_level, ..load }, now());
        let Some(level) = decided.or((braked_level > 0).then_some(self.level)) else {
            if std::mem::take(&mut self.must_repeat) {
                self.change(self.former_level);
            }
            return None;
        };
        let is_for_depth = level <= load.most_for_depth.map_or(0, |most| governor.level_for(most));
        let is_sparing = load.fills_machine && level == governor.level_for(SPARING_HZ);
        (self.former_level, self.level, self.must_repeat) = (self.level, level, true);
        self.change(self.former_level);

        let frequency = events.plan.levels[level];
        log::debug!(target: "Record", "sampling at {frequency} Hz, after {load:?}");
        if level > self.former_level && !is_for_depth {
            if is_sparing {
                self.spared_at = Some(frequency);
            } else {
                self.lowered_to = Some(self.lowered_to.map_or(frequency, |lowest| lowest.min(frequency)));
            }
        }
        Some(frequency)
    }

    /// Enables the present level in the place of `former`, and of any that the brake has enabled.
    fn change(&self, former: usize) {
        self.brake.change_to(Some(self.level), |levels, enabled| {
            levels.change(former, self.level);
            if let Some(braked) = enabled.filter(|&level| level != former && level != self.level) {
                levels.change(braked, self.level);
            }
        });
    }
}
