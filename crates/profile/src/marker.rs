//! What a program says about its own doings, for a timeline.

use crate::ThreadId;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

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
