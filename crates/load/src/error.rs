//! Why a profile could not be opened or written again.

use calor_analysis::{FilterError, TooHeavy};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a profile could not be opened or written again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An input is missing, unreadable or no profile.
    #[error("cannot read {input}")]
    Read {
        /// Its name, without any password.
        input: String,
        /// What went wrong.
        #[source]
        cause: Cause,
    },
    /// The file is there, and this user may not read it.
    #[error(
        "cannot read {}: {}. A recording is for its owner alone, who can hand it over with chown or chmod",
        .0.display(),
        .1
    )]
    NotOwner(PathBuf, io::Error),
    /// The new file could not be written. The old one is as it was.
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    /// The list of inputs is empty.
    #[error("no profile is given")]
    NoInput,
    /// Standard input is among the inputs more than once.
    #[error("standard input can be read only once")]
    RepeatedStdin,
    /// The filter has a range of time, and this file has only totals.
    #[error("a range of time needs the time of each sample, which {} does not hold", .0.display())]
    NoTimes(PathBuf),
    /// The filter has a range of time, and an input is a server.
    #[error("a server's profiles are chosen by the time of day, and not by the time since their start")]
    RangeOnServer,
    /// The filter has process or thread ids, and an input is a server.
    #[error("a server keeps threads by name and not by id")]
    IdsOnServer,
    /// A folder of symbols could not be searched.
    #[error(transparent)]
    Symbols(io::Error),
    /// The filter does not fit the profile.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// The inputs cannot be added together.
    #[error(transparent)]
    Merge(#[from] TooHeavy),
}

impl Error {
    pub(crate) fn reading(input: &Path, cause: impl Into<Cause>) -> Self {
        let input = if input == "-" {
            "standard input".into()
        } else {
            calor_fleet::redacted(&input.to_string_lossy())
        };
        Self::Read { input, cause: cause.into() }
    }
}
