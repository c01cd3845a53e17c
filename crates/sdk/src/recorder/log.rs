//! What a process has sampled, added up by stack.
//!
//! ```text
//! Row ─▶ Node ─▶ FileRecord        Row ─▶ ThreadRecord
//!        ╰─caller─╯
//! ```
//!
//! Rows are updated in place, so the log grows with the number of stacks and not with the number of samples. Records
//! refer to each other by position. Writing one does not call `malloc`.

use crate::stack::FileIdentity;
use crate::sys::PageVec;
use calor_profile::{LoadSegment, StackEnd};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LoggedFrame {
    /// A link-time address in one of the log's files.
    InFile {
        file: usize,
        address: u64,
    },
    /// An address in code without a file.
    Anonymous(u64),
    Cut,
    Async,
}

/// A frame under its callers, which come before it.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub caller: Option<usize>,
    pub frame: LoggedFrame,
    pub depth: usize,
}

/// A part of one of the log's shared lists.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub(super) struct FileRecord {
    pub path: Extent,
    pub build_id: Extent,
    pub segments: Extent,
    pub is_program: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadRecord {
    pub tid: u32,
    /// Padded with zeros.
    pub name: [u8; 16],
}

/// An amount of the resource, and the number of samples that it is estimated from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub weight: u64,
    pub samples: u64,
}

/// The samples of one stack, thread and stretch of time.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub node: usize,
    pub thread: usize,
    pub time: u64,
    pub end: StackEnd,
    pub blocks: f64,
    pub total: Amount,
    pub live: Amount,
    /// What was live at the peak with the number `peak`. If there has been a later one, the row has not changed since
    /// then. So a new peak costs nothing for each row.
    pub(super) live_at_peak: Amount,
    pub(super) peak: u64,
}

#[derive(Default)]
pub(crate) struct SampleLog {
    pub pid: u32,
    /// The name of the process, padded with zeros.
    pub process: [u8; 16],
    pub start_ns: u64,
    /// Samples for which there was no memory.
    pub lost: u64,
    /// The longest interval that an allocation was sampled with.
    pub longest_interval: u64,
    /// The file of a `malloc` that is not the C library's.
    pub allocator: Option<usize>,
    pub nodes: PageVec<Node>,
    pub threads: PageVec<ThreadRecord>,
    pub rows: PageVec<Row>,
    /// How many times the total has reached a new peak.
    pub(super) peaks: u64,
    pub(super) files: PageVec<FileRecord>,
    pub(super) bytes: PageVec<u8>,
    pub(super) segments: PageVec<LoadSegment>,
}

impl SampleLog {
    /// What a row held when the process held most.
    pub fn at_peak(&self, row: &Row) -> Amount {
        if row.peak == self.peaks { row.live_at_peak } else { row.live }
    }

    pub fn files(&self) -> Vec<FileIdentity> {
        let bytes = |extent: Extent| &self.bytes[extent.start..extent.end];
        let identity = |file: &FileRecord| FileIdentity {
            path: OsStr::from_bytes(bytes(file.path)).into(),
            build_id: bytes(file.build_id).into(),
            segments: self.segments[file.segments.start..file.segments.end].into(),
            is_program: file.is_program,
        };
        self.files.iter().map(identity).collect()
    }
}
