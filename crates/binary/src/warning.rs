//! What can go wrong in finding a binary's debug files.

use std::path::PathBuf;

/// A reason why names may be poorer than expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BinaryWarning {
    /// A file is where a binary or its debug file should be, but belongs to another build.
    WrongBuildId {
        /// The file that was found.
        found: PathBuf,
        /// The binary that it was taken for.
        recorded: PathBuf,
    },
}

impl std::fmt::Display for BinaryWarning {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::WrongBuildId { found, recorded } => {
                let (found, recorded) = (found.display(), recorded.display());
                write!(out, "{found} was refused: its build id is not that of the recorded {recorded}.")
            }
        }
    }
}

impl calor_profile::Warning for BinaryWarning {
    fn unnamed_module(&self) -> Option<&str> {
        match self {
            Self::WrongBuildId { recorded, .. } => recorded.to_str(),
        }
    }
}
