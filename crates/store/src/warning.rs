//! What the reader has to say about a file.

use crate::MAX_PAYLOAD;
use calor_profile::{Account, Note, Warning};
use std::fmt;

/// Bytes of a file that could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// They may have held samples.
    Segments {
        /// How many bytes were passed over.
        skipped_bytes: usize,
        /// The size of the file without its header.
        size: usize,
    },
    /// They held only totals or the index.
    Index,
}

impl Damage {
    /// Puts this first among the notes of `account`.
    pub fn add_to(self, account: &mut Account) {
        account.damaged |= self != Self::Index;
        account.notes.insert(0, Note::from(StoreWarning::Damaged(self)));
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        StoreWarning::Damaged(*self).fmt(out)
    }
}

pub(crate) enum StoreWarning {
    Damaged(Damage),
    Unfinished,
    InferredFrames,
}

impl Warning for StoreWarning {}

impl fmt::Display for StoreWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(Damage::Segments { skipped_bytes, size }) => write!(
                out,
                "{skipped_bytes} of the file's {size} bytes are damaged, cut short or over the limit of {} MB a \
                 segment. The samples in them are missing.",
                MAX_PAYLOAD >> 20
            ),
            Self::Damaged(Damage::Index) => {
                out.write_str("The file's index is damaged or cut short. The samples were read without it.")
            }
            Self::Unfinished => out.write_str(
                "The recording was not finished: the recorder was killed or is still running, the disk was full, \
                 or this copy is cut short. Everything up to that point is shown.",
            ),
            Self::InferredFrames => out.write_str(
                "An earlier Calor made this recording, and inferred the outer frames of some stacks from another \
                 moment. Those callers may be wrong. Record again to be sure of them.",
            ),
        }
    }
}
