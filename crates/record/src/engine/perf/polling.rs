//! Decides when the rings are read next.
//!
//! They are read on a timer, which costs the program nothing. A wake-up by the kernel is an interrupt on its CPU.

use crate::system::now;

const MS: u64 = 1_000_000;
/// How often the rings are read: while a prompt look matters, while samples flow, and while none do.
const PROMPT_INTERVAL: u64 = MS;
const BUSY_INTERVAL: u64 = 8 * MS;
const IDLE_INTERVAL: u64 = 12 * MS;
/// A wake-up costs as much as unwinding several samples, so a recording with low overhead has few.
const LOW_OVERHEAD_INTERVAL: u64 = 60 * MS;
/// How long the shorter intervals last after their cause.
const LINGER: u64 = 100 * MS;
/// A program's first short copies give cut stacks until they have been noticed, which matters most in a short run.
const PROMPT_AT_FIRST: u64 = 1000 * MS;
/// Meanwhile, the rings are read at about each sample for a while after a program begins, when it starts its threads.
const EAGER_INTERVAL: u64 = MS / 4;
const EAGER_AFTER_EXEC: u64 = 20 * MS;

pub(super) struct Polling {
    low_overhead: bool,
    start_ends_at: u64,
    eager_until: u64,
    prompt_until: u64,
    last_record: u64,
}

/// What the next interval depends on.
pub(super) struct Conditions {
    /// How long a ring takes to fill at the present rate.
    pub ring_ns: u64,
    /// Whether the engine is sampling, and not among so many threads that it must save its turns.
    pub has_time: bool,
    /// Whether it samples at its full rate.
    pub is_at_full_rate: bool,
    /// Whether a wait gets its stack only if it is looked at in time.
    pub looks_at_waits: bool,
    /// Whether other threads compete for the recorder's CPU.
    pub is_contended: bool,
}

impl Polling {
    pub fn new(low_overhead: bool) -> Self {
        Self { low_overhead, start_ends_at: 0, eager_until: 0, prompt_until: 0, last_record: now() }
    }

    /// Has the rings read promptly at the start of a recording whose short copies can be mended.
    pub fn expect_short_copies(&mut self) {
        self.start_ends_at = now() + PROMPT_AT_FIRST;
    }

    pub fn saw_exec(&mut self) {
        self.eager_until = self.start_ends_at.min(now() + EAGER_AFTER_EXEC);
    }

    pub fn saw_short_copy(&mut self) {
        if !self.low_overhead {
            self.prompt_until = self.prompt_until.max(now() + LINGER);
        }
    }

    pub fn saw_record(&mut self) {
        self.last_record = now();
    }

    pub fn interval(&self, conditions: Conditions) -> u64 {
        let (time, ring_ns) = (now(), conditions.ring_ns);
        // At a lower rate, short copies are the rule and are being dealt with.
        let may_meet_short_copies =
            time < self.start_ends_at || conditions.is_at_full_rate && time < self.prompt_until;
        if conditions.has_time && time < self.eager_until {
            EAGER_INTERVAL.min(ring_ns / 5)
        } else if conditions.has_time && conditions.looks_at_waits {
            PROMPT_INTERVAL.min(ring_ns / 5)
        } else if conditions.has_time && may_meet_short_copies {
            // The rate is then a quarter at most, so no more samples wait for each reading.
            let factor = if conditions.is_at_full_rate { 1 } else { 4 };
            (factor * PROMPT_INTERVAL).min(ring_ns / 5)
        } else if self.low_overhead {
            LOW_OVERHEAD_INTERVAL.min(ring_ns / 3)
        } else if time - self.last_record > LINGER {
            IDLE_INTERVAL
        } else {
            BUSY_INTERVAL.min(ring_ns / if conditions.is_contended { 10 } else { 5 })
        }
    }
}
