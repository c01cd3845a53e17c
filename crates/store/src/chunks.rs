//! The tagged chunks of a block's payload, and the rows of those that are not plain columns.

use calor_profile::{Account, Event, MarkerKind, Module, Run, Thread};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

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
    /// The first of the [`SampleColumn`]s of the samples.
    Samples = 13,
    /// The first of those of the branches.
    Branches = 22,
    Categories = 31,
    FrameTags = 32,
    Markers = 33,
    Gaps = 34,
    Tracepoints = 35,
    Fields = 36,
    SampleFields = 37,
    DefinitionPaths = 38,
    FunctionPaths = 39,
    FunctionLines = 40,
    Processes = 41,
    WaitCauses = 42,
    /// The first of the [`SampleColumn`]s of the provisional rows.
    Provisional = 43,
    Index = 52,
    WaitKinds = 53,
}

pub(crate) const TAG_COUNT: usize = Tag::WaitKinds as usize + 1;

/// A list of samples takes these chunks, with tags that follow one another.
#[derive(Clone, Copy)]
pub(crate) enum SampleColumn {
    Time,
    Weight,
    Event,
    Thread,
    Stack,
    Cpu,
    Count,
    Joined,
    End,
}

impl SampleColumn {
    pub fn tag_in(self, list: Tag) -> usize {
        list as usize + self as usize
    }
}

/// The small tables, as JSON so that later releases can add fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header<'a> {
    pub run: Cow<'a, Run>,
    pub account: Cow<'a, Account>,
    pub events: Vec<Cow<'a, Event>>,
    pub threads: Vec<Cow<'a, Thread>>,
    pub modules: Vec<Cow<'a, Module>>,
    /// Sample times are stored as multiples of this many nanoseconds.
    pub time_step: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredMarker<'a> {
    pub thread: u64,
    pub name: &'a str,
    pub time: u64,
    pub kind: MarkerKind,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredGap {
    pub event: u64,
    pub thread: u64,
    pub reason: u64,
    /// The CPU plus 1, or 0.
    pub cpu: u32,
    /// The distance from the start of the gap before it.
    pub start: i64,
    pub length: u64,
    pub weight: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredProcess<'a> {
    pub pid: u32,
    pub start: Option<u64>,
    pub end: Option<u64>,
    pub parent: Option<u32>,
    pub command: Vec<&'a str>,
    #[serde(borrow)]
    pub title: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredWaitCause {
    pub thread: u64,
    /// The distance from the time of the one before it.
    pub time: i64,
    pub address: Option<u64>,
    pub waker: Option<StoredWaker>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredWaker {
    pub thread: u64,
    pub stack: u64,
}
