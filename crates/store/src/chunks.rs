//! The tagged chunks of a segment's payload.

use calor_profile::{Account, Event, Module, Run, Thread};
use serde::{Deserialize, Serialize};

/// The numbers are stored in files.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Header = 1,
    FunctionNames = 2,
    FunctionKinds = 3,
    Files = 4,
    FrameModules = 5,
    FrameOffsets = 6,
    FrameDepths = 7,
    LocationFunctions = 8,
    LocationFiles = 9,
    LocationLines = 10,
    StackCallers = 11,
    StackFrames = 12,
    SampleTimes = 13,
    SampleWeights = 14,
    SampleEvents = 15,
    SampleThreads = 16,
    SampleStacks = 17,
    SampleCpus = 18,
    SampleCounts = 19,
    SampleJoins = 20,
    SampleEnds = 21,
    Categories = 31,
    FrameTags = 32,
    Markers = 33,
    Gaps = 34,
    Tracepoints = 35,
    Fields = 36,
    SampleFields = 37,
}

/// Branches have the same columns as samples, under tags that are this much higher.
pub(crate) const BRANCHES: usize = 9;

pub(crate) const TAGS: usize = Tag::SampleFields as usize + 1;

/// The small tables, as JSON so that later releases can add fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub run: Run,
    pub account: Account,
    pub events: Vec<Event>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    /// Sample times are stored as multiples of this many nanoseconds.
    pub time_step: u64,
}

/// Each value's distance from the one before it.
pub(crate) fn differences(values: impl Iterator<Item = u64>) -> Vec<i64> {
    let mut last = 0;
    values.map(|value| value.wrapping_sub(std::mem::replace(&mut last, value)) as i64).collect()
}

/// The inverse of [`differences`].
pub(crate) fn sums(differences: Vec<i64>) -> Vec<u64> {
    let mut last = 0u64;
    let add = |difference| {
        last = last.wrapping_add_signed(difference);
        last
    };
    differences.into_iter().map(add).collect()
}
