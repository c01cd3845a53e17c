//! Chooses how much of each stack the kernel copies.
//!
//! A full copy into a ring too large for the CPU's cache doubles what a sample costs the program. Where
//! the outer frames of a deep stack stay the same, a short copy and a join give the same stack. An
//! event's copy size is fixed, so there are two events, of which one is enabled.

use calor_resolve::Steadiness;

/// How many steady samples in a row earn the short copy. Each disappointment multiplies it by eight.
const FIRST_PATIENCE: u64 = 64;
/// The end of a streak this long is no disappointment: the few stacks that it may cut are 0.1% of it.
const WORTHWHILE: u64 = 4096;

pub(super) struct CopySize {
    short: bool,
    patience: u64,
    last_streak: u64,
    /// A fork in the middle of a switch may inherit the old state, so each switch is made twice.
    repeat: bool,
}

impl CopySize {
    pub fn new() -> Self {
        Self { short: false, patience: FIRST_PATIENCE, last_streak: 0, repeat: false }
    }

    /// Whether to use the short copy, if the events need to be told.
    pub fn decide(&mut self, steadiness: Steadiness) -> Option<bool> {
        let switched = self.short != (steadiness.streak >= self.patience);
        if switched && self.short {
            self.patience = if self.last_streak >= WORTHWHILE {
                FIRST_PATIENCE
            } else {
                self.patience.saturating_mul(8).min(WORTHWHILE)
            };
        }
        self.last_streak = steadiness.streak;
        self.short ^= switched;
        (std::mem::replace(&mut self.repeat, switched) || switched).then_some(self.short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_copy_is_dropped_at_the_first_doubt_and_is_then_harder_to_earn() {
        let mut size = CopySize::new();
        let decisions = [10, 64, 70, 80, 3, 9, 64, 512]
            .map(|streak| size.decide(Steadiness { streak, last_doubtful_join: 0 }));
        assert_eq!(
            decisions,
            [None, Some(true), Some(true), None, Some(false), Some(false), None, Some(true)]
        );
    }
}
