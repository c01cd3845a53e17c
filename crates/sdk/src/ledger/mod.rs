//! What a process has sampled, added up by stack.
//!
//! A ledger is a row of 64-bit words that holds records, each known by its position:
//!
//! ```text
//! Head
//! Row ─▶ Node ─▶ File        Row ─▶ Thread
//!        ╰─caller─╯
//! ```
//!
//! Rows are updated in place, so it grows with the number of stacks and not with the number of samples.
//! It is complete after every update. Under `calor record --heap` it is a mapped file, which is why a
//! program that crashes or is killed still leaves its profile. Writing one does not call `malloc`.

mod book;
mod convert;
mod read;
mod recorder;
mod slot;

pub(crate) use book::Book;
pub(crate) use convert::{ASYNC, Converter};
pub(crate) use read::{Ledger, Place};
pub(crate) use recorder::{Held, Recorder, Settings};
pub(crate) use slot::{PROFILER, SAMPLER, Slot};

/// The kinds of record. Each starts with a word that has its kind and, from bit 8, its length in words.
mod kind {
    /// Its process died while it was being written.
    pub const UNFINISHED: u64 = 0;
    /// See [`head`](super::head).
    pub const HEAD: u64 = 1;
    /// Bias, whether it is the program, the lengths of the next three; segments, build id, path.
    pub const FILE: u64 = 2;
    /// Caller or 0, file or 0, address. With [`REMARK`] for a file, the address is the frame's key.
    pub const NODE: u64 = 3;
    /// Its id, and two words of name.
    pub const THREAD: u64 = 4;
    /// See [`row`](super::row).
    pub const ROW: u64 = 5;

    pub const REMARK: u64 = u64::MAX;
}

/// The words of the first record.
mod head {
    pub const AT: u32 = 1;
    pub const PID: usize = 0;
    pub const START: usize = 1;
    /// Samples for which there was no room.
    pub const LOST: usize = 2;
    /// Goes up with every new peak.
    pub const EPOCH: usize = 3;
    /// The longest mean distance between heap samples.
    pub const INTERVAL: usize = 4;
    /// The file record of a `malloc` that is not the C library's, or 0.
    pub const ALLOCATOR: usize = 5;
    /// Two words with the name of the process.
    pub const NAME: usize = 6;
    pub const LEN: usize = 8;
}

/// The words of a row, which adds up the samples of one stack, thread and stretch of time.
mod row {
    pub const NODE: usize = 0;
    pub const THREAD: usize = 1;
    pub const TIME: usize = 2;
    pub const END: usize = 3;
    /// How many blocks were allocated, as the bits of a float.
    pub const BLOCKS: usize = 4;
    /// Each of these three is an amount, and then the number of its samples.
    pub const TOTAL: usize = 5;
    pub const LIVE: usize = 7;
    /// What was live at the peak of the row's epoch. A row of an earlier epoch than the head's has not
    /// changed since the last peak, so a new peak costs nothing per row.
    pub const PEAK: usize = 9;
    pub const EPOCH: usize = 11;
    pub const LEN: usize = 12;
}
