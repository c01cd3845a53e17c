//! What the reader of a profile from the server should know.

use std::fmt;

/// The most notes that a sum of profiles shows.
pub(crate) const MAX_NOTES: usize = 100;

pub(crate) enum FleetWarning {
    /// The table of samples does not have the rows that the table of profiles says it should.
    RowsLost {
        found: u64,
        pushed: u64,
    },
    /// A sample refers to a stack, frame or name that the server does not have.
    EntriesLost,
    TooManyNotes,
    /// The selection has held memory, and several profiles of one host.
    MemoryAddedUp,
}

impl calor_profile::Warning for FleetWarning {}

impl fmt::Display for FleetWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RowsLost { found, pushed } => write!(
                out,
                "The server has {found} rows for these profiles, where {pushed} were pushed, so the totals are \
                 wrong. It may have lost data, or a replica may be behind."
            ),
            Self::EntriesLost => {
                write!(out, "The server has lost some stacks or names. They are shown as [missing].")
            }
            Self::MemoryAddedUp => out.write_str(
                "Peak, live and resident bytes are sums over the profiles, so memory that was held through several \
                 counts in each. Select one profile of each host to see what was held at one time.",
            ),
            Self::TooManyNotes => {
                write!(out, "These profiles have over {MAX_NOTES} notes. Select fewer to see the rest.")
            }
        }
    }
}
