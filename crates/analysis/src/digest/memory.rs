//! Which events of a memory profile matter most.

use super::{Digest, EventDigest};
use calor_profile::{Role, Unsampled};

impl EventDigest {
    /// Whether it is about memory.
    pub fn is_memory(&self) -> bool {
        matches!(self.event.role, Role::Allocation | Role::Blocks | Role::Freed | Role::Held | Role::Resident)
    }

    /// Whether it is another figure of the samples that `alloc-bytes` has, so that a summary needs only its total.
    pub fn is_secondary(&self) -> bool {
        matches!(self.event.role, Role::Blocks | Role::Freed)
    }
}

impl Digest {
    /// The events that have any weight, in the order for a summary. Where the hooks have missed most of a process's
    /// memory, what it really held comes first.
    pub fn leading_events(&self) -> Vec<&EventDigest> {
        let mut events: Vec<_> = self.events.iter().filter(|event| event.weight > 0).collect();
        if events.iter().any(|event| event.unsampled.contains_key(&Unsampled::Unhooked)) {
            events.sort_by_key(|event| event.event.role != Role::Resident);
        }
        events
    }
}
