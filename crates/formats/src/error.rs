//! Why an input could not be read.

use calor_analysis::grouped;

/// Why an input could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it, or it could not be unpacked.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is a `.calor` file, and is damaged.
    #[error(transparent)]
    Store(#[from] calor_store::Error),
    /// It is in none of the formats. The text says what it is instead.
    #[error(
        "it is {0}not a Calor profile, perf.data, pprof, folded stacks, a .cpuprofile or .heapprofile, \
         a Chrome trace, a speedscope or Firefox profile, hiperf's protobuf, or the text of `perf script`, \
         ftrace, DTrace or bpftrace"
    )]
    Unknown(&'static str),
    /// The line with this number, from 1, could not be read.
    #[error("line {0}: {1}")]
    Line(u64, String),
    /// It breaks the rules of its format.
    #[error("{0}")]
    Invalid(String),
    /// It has more of something than the limit.
    #[error("over the limit of {} {what}", grouped(*.limit))]
    Limit {
        /// How many it may have.
        limit: u64,
        /// What it has too many of.
        what: &'static str,
    },
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

/// An error if `count` is over `limit`.
pub(crate) fn check_limit(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count <= limit { Ok(()) } else { Err(Error::Limit { limit: limit as u64, what }) }
}
