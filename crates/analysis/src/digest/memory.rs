//! Which events of a memory profile matter most.

use super::{Digest, EventDigest};
use crate::units::share;
use calor_profile::{Role, Unsampled};

/// Memory that is still held at the end leads a summary if it is this much, and this share of the peak.
const LARGE_LEAK_BYTES: u64 = 1_000_000;
const LARGE_LEAK_SHARE: f64 = 0.25;

impl EventDigest {
    /// Whether it is about memory.
    pub fn is_memory(&self) -> bool {
        self.event.role.is_held() || matches!(self.event.role, Role::Allocation | Role::Blocks | Role::Freed)
    }

    /// Whether it is another figure of the samples that `alloc-bytes` has, so that a summary needs only its total.
    pub fn is_secondary(&self) -> bool {
        matches!(self.event.role, Role::Blocks | Role::Freed)
    }
}

impl Digest {
    /// The events that have any weight, in the order for a summary. Where the hooks have missed most of a process's
    /// memory, what it really held comes first. A large leak comes before the other events of memory.
    pub fn leading_events(&self) -> Vec<&EventDigest> {
        let mut events: Vec<_> = self.events.iter().filter(|event| event.weight > 0).collect();
        let peak = events.iter().find(|it| it.event.role == Role::Peak).map_or(0, |it| it.weight);
        let is_large_leak = |it: &EventDigest| {
            matches!(it.event.role, Role::Leaked | Role::Live)
                && it.weight >= LARGE_LEAK_BYTES
                && share(it.weight, peak) >= LARGE_LEAK_SHARE
        };
        if let Some(first) = events.iter().position(|it| it.is_memory()) {
            events[first..].sort_by_key(|it| !is_large_leak(it));
        }
        if events.iter().any(|event| event.unsampled.contains_key(&Unsampled::Unhooked)) {
            events.sort_by_key(|event| event.event.role != Role::Resident);
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::{Event, Unit};

    fn first_event(peak: u64, leaked: u64) -> String {
        let mut digest = Digest::default();
        for (name, weight) in [("alloc-bytes", 10 * peak), ("peak-bytes", peak), ("leaked-bytes", leaked)] {
            let slot = digest.slot(&Event::new(name, Unit::Bytes));
            digest.events[slot].weight = weight;
        }
        digest.leading_events()[0].event.name.clone()
    }

    #[test]
    fn a_large_leak_leads_and_a_buffer_that_is_left_at_exit_does_not() {
        assert_eq!(first_event(50_000_000, 40_000_000), "leaked-bytes");
        assert_eq!(first_event(50_000_000, 2_000_000), "alloc-bytes");
        assert_eq!(first_event(80_000, 77_000), "alloc-bytes");
    }
}
