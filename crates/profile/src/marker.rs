//! What a program says about its own doings, for a timeline.

use crate::ThreadId;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// The names of a memory profile's counters: the bytes that a process has allocated, and those that it really holds.
pub const MEMORY_COUNTERS: [&str; 2] = ["heap bytes", "resident bytes"];

/// A named span of time, or a reading of a counter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// The thread that wrote it.
    pub thread: ThreadId,
    /// What the program calls it.
    pub name: Arc<str>,
    /// When it began, in nanoseconds of the run's clock.
    pub time: u64,
    /// What it is.
    pub kind: MarkerKind,
}

/// The kinds of [`Marker`]. Their order is stored in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MarkerKind {
    /// A span within its thread. Those of one thread nest.
    Slice {
        /// In nanoseconds.
        duration: u64,
    },
    /// A span that any thread may end.
    Async {
        /// In nanoseconds.
        duration: u64,
        /// Tells apart the spans of one name.
        task: i64,
    },
    /// A value that holds until the next one of its name.
    Counter {
        /// The counter's value from this time on.
        value: i64,
    },
}

impl Marker {
    /// Cuts a span to the part of it that lies in `range`.
    pub fn clip(&mut self, range: &Range<u64>) {
        let end = self.end().min(range.end);
        if let MarkerKind::Slice { duration } | MarkerKind::Async { duration, .. } = &mut self.kind {
            self.time = self.time.max(range.start);
            *duration = end.saturating_sub(self.time);
        }
    }

    /// When it ended.
    pub fn end(&self) -> u64 {
        match self.kind {
            MarkerKind::Slice { duration } | MarkerKind::Async { duration, .. } => {
                self.time.saturating_add(duration)
            }
            MarkerKind::Counter { .. } => self.time,
        }
    }
}
