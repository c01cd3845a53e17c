//! What the collector knows at the end of a segment. It speaks of stacks by their ids, since it never sees them.

use calor_heap_agent::sampling::Weight;
use calor_profile::{Account, Event, RESIDENT_BYTES, Thread, Unit, Unsampled};

/// The number of a stack that was sent to the resolver. It travels as that sample's weight. Later ones are higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct SampleId(pub u64);

impl SampleId {
    /// Counts on, and returns the new id. None is 0.
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// The events of a memory profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Figure {
    AllocatedBytes,
    AllocatedBlocks,
    PeakBytes,
    LeakedBytes,
    LiveBytes,
    FreedBytes,
    ShortLivedBlocks,
    ResidentBytes,
}

impl Figure {
    pub fn event(self) -> Event {
        match self {
            Self::AllocatedBytes => Event::new("alloc-bytes", Unit::Bytes),
            Self::AllocatedBlocks => Event::new("alloc-count", Unit::Count),
            Self::PeakBytes => Event::new("peak-bytes", Unit::Bytes),
            Self::LeakedBytes => Event::new("leaked-bytes", Unit::Bytes),
            Self::LiveBytes => Event::new("live-bytes", Unit::Bytes),
            Self::FreedBytes => Event::new("freed-bytes", Unit::Bytes),
            Self::ShortLivedBlocks => Event::new("short-lived-count", Unit::Count),
            Self::ResidentBytes => Event::new(RESIDENT_BYTES, Unit::Bytes),
        }
    }
}

/// Bytes that a stack holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holding {
    pub sample: SampleId,
    pub bytes: u64,
}

/// A sampled allocation.
pub(super) struct Allocated {
    pub sample: SampleId,
    pub weight: Weight,
}

/// A stack that is shown under the one that queued its work.
pub(super) struct AsyncCall {
    pub caller: SampleId,
    pub callee: SampleId,
}

/// The end of a sampled allocation, or of a part of it.
#[derive(Debug, PartialEq)]
pub(super) struct Freed {
    pub sample: SampleId,
    pub time: u64,
    pub weight: Weight,
    pub was_short_lived: bool,
}

/// One figure of one process.
pub(super) struct Holdings {
    pub figure: Figure,
    /// A stack that holds nothing here is listed if a later report may need it.
    pub stacks: Vec<Holding>,
    /// The bytes that no stack stands for.
    pub unsampled: Vec<(Unsampled, u64)>,
}

/// A point of a process's memory over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub time: u64,
    pub bytes: u64,
}

pub(super) struct ProcessReport {
    /// Its first thread.
    pub thread: Thread,
    /// When its memory was last looked at.
    pub time: u64,
    /// Whether it has ended, or the profile has. Otherwise the next report replaces its `figures`.
    pub is_final: bool,
    pub figures: Vec<Holdings>,
    /// The points that are new since the last report.
    pub heap_track: Vec<Point>,
    pub resident_track: Vec<Point>,
}

#[derive(Default)]
pub(super) struct Report {
    pub allocated: Vec<Allocated>,
    pub freed: Vec<Freed>,
    /// Each comes before that of its caller.
    pub async_calls: Vec<AsyncCall>,
    pub processes: Vec<ProcessReport>,
    /// Whether a file or a report ends with this segment, so that it must list even the smallest stacks.
    pub ends_profile: bool,
    pub account: Account,
}
