//! Why a call failed.

use crate::setting::Setting;
use std::io;
use std::path::PathBuf;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument makes no sense. The text says which.
    #[error("{0}")]
    Invalid(&'static str),
    /// An option of the profiler is outside its range.
    #[error("{} must be from {} to {}", .0.name(), .0.range().start(), .0.range().end())]
    OutOfRange(Setting),
    /// The process does not allow it, as when it has no real-time signal to spare.
    #[error("this process does not allow it")]
    Unsupported,
    /// One is running already.
    #[error("one is running already")]
    Busy,
    /// None is running.
    #[error("none is running")]
    NotRunning,
    /// No loaded file and no JIT map has code there.
    #[error("no code is known at this address")]
    UnknownAddress,
    /// The process is being recorded from outside.
    #[error("calor record --heap is recording this process")]
    Conflict,
    /// No file can be made in the library's folder.
    #[error("cannot write in {}: {cause}; CALOR_OUTPUT_DIR names another folder", .folder.display())]
    Folder {
        /// The folder.
        folder: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(cause: nix::Error) -> Self {
        Self::Io(cause.into())
    }
}

impl Error {
    pub(crate) fn no_memory() -> Self {
        Self::Io(io::ErrorKind::OutOfMemory.into())
    }
}
