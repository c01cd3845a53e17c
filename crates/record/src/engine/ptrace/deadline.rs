//! Bounds the sampler's jobs that grow with the number of threads.
//!
//! Among hundreds of busy threads the sampler gets no more of a CPU than each of them, which is a few milliseconds a
//! second. One pass over all of them would then take seconds, in which no stop is served.

use crate::system::now;

/// The time at which a job leaves its rest for later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Deadline(u64);

impl Deadline {
    pub const NONE: Self = Self(u64::MAX);

    pub fn after(ns: u64) -> Self {
        Self(now() + ns)
    }

    pub fn has_passed(self) -> bool {
        now() > self.0
    }
}
