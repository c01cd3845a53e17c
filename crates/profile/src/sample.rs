//! Samples, and the reasons why a stack ends.

use crate::{EventId, FieldsId, StackId, ThreadId};

/// One observation, or a row that shows part of a [`Gap`](crate::Gap).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When, in nanoseconds of the run's clock. For a wait, when it began.
    pub time: u64,
    /// How much of the event it stands for, in the event's unit.
    pub weight: u64,
    /// What was sampled.
    pub event: EventId,
    /// The thread that was running.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// The CPU that it ran on.
    pub cpu: u32,
    /// How many samples this is: 1 when recorded, 0 in a row that shows a gap.
    pub count: u32,
    /// How many frames at the root end were inferred from another moment, and may be wrong. Only recordings
    /// that were stored as version 1 have any.
    pub joined: u16,
    /// What a tracepoint said of this hit. A total has none.
    pub fields: Option<FieldsId>,
    /// Why the stack ends where it does.
    pub end: StackEnd,
}

impl Sample {
    /// Whether this row shows part of a [`Gap`](crate::Gap), and so stands for no real sample.
    #[inline]
    pub fn is_gap(&self) -> bool {
        self.count == 0
    }
}

/// Why a stack ends. The numbers are stored in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StackEnd {
    /// It reached the root of its thread or coroutine.
    Root = 0,
    /// The stack goes on past the memory that was copied.
    CopyEnded = 1,
    /// The same, where the outer frames were seen to change. Only files of version 1 have it.
    OuterChanging = 2,
    /// The code has no unwind table and keeps no frame pointer.
    NoUnwindInfo = 3,
    /// A return address led to no code.
    BadAddress = 4,
    /// It has more frames than the limit.
    TooDeep = 5,
    /// The recorder had fallen behind, and shortened the copy.
    Pressure = 6,
    /// The thread gave no 64-bit user registers.
    NoRegisters = 7,
    /// The thread had stopped waiting before its stack could be read.
    BriefWait = 8,
    /// Going on takes a register that the kernel does not show of a waiting thread.
    HiddenRegister = 9,
    /// The waiting thread may not be looked at.
    Unreadable = 10,
    /// It is as the kernel's frame pointer walk or another tool gave it, and may or may not be whole.
    Unchecked = 11,
    /// No callers were asked for.
    LeafOnly = 12,
    /// The other tool's file has lost them, as a trace does whose buffer wrapped.
    NotInFile = 13,
    /// It is deeper than the copy, and the thread could not be stopped to read the rest.
    Untraceable = 14,
    /// A reason that this release does not know.
    Other = 255,
}

impl StackEnd {
    /// The reason that a stored number stands for.
    #[inline]
    pub fn from_code(code: u64) -> Self {
        match code {
            0 => Self::Root,
            1 => Self::CopyEnded,
            2 => Self::OuterChanging,
            3 => Self::NoUnwindInfo,
            4 => Self::BadAddress,
            5 => Self::TooDeep,
            6 => Self::Pressure,
            7 => Self::NoRegisters,
            8 => Self::BriefWait,
            9 => Self::HiddenRegister,
            10 => Self::Unreadable,
            11 => Self::Unchecked,
            12 => Self::LeafOnly,
            13 => Self::NotInFile,
            14 => Self::Untraceable,
            _ => Self::Other,
        }
    }

    /// Whether callers are known to be missing, so that the stack starts with `[cut]`.
    pub fn is_cut(self) -> bool {
        !matches!(self, Self::Root | Self::Unchecked | Self::LeafOnly)
    }

    /// A stable name for machine-readable output, and an explanation for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Root => ("root", "reached the root"),
            Self::CopyEnded => ("copy-ended", "the outer frames lay past the copy of the stack"),
            Self::OuterChanging => ("outer-changing", "the outer frames changed too quickly to be trusted"),
            Self::NoUnwindInfo => {
                ("no-unwind-info", "code whose frame no table, frame pointer or runtime gives")
            }
            Self::BadAddress => ("bad-address", "a return address led to no code"),
            Self::TooDeep => ("too-deep", "more frames than the limit"),
            Self::Pressure => ("pressure", "the recorder fell behind and shortened them"),
            Self::NoRegisters => ("no-registers", "a 32-bit process, or one without user registers"),
            Self::BriefWait => ("brief-wait", "the wait was over before its stack could be read"),
            Self::HiddenRegister => ("hidden-register", "only root sees the registers of a waiting thread"),
            Self::Unreadable => ("unreadable", "no right to look at the waiting thread"),
            Self::Unchecked => {
                ("unchecked", "from frame pointers or another tool, so callers may be missing")
            }
            Self::LeafOnly => ("leaf-only", "recorded without callers"),
            Self::NotInFile => ("not-in-file", "the file lacks their outer frames"),
            Self::Untraceable => {
                ("untraceable", "deeper than the copy, in a thread that could not be stopped without harm")
            }
            Self::Other => ("other", "a reason that this release does not know"),
        }
    }
}
