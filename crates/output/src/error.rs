//! Why a path cannot take an output.

use crate::FileKind;
use std::io;
use std::path::PathBuf;

/// Why a path cannot take an output.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something else is there.
    #[error("{} is not {}, and is left as it is; choose another name, or give --force to replace it", .path.display(), .kind.name())]
    Foreign {
        /// The file.
        path: PathBuf,
        /// What it would have to be.
        kind: FileKind,
    },
    /// Another recording has it.
    #[error("another recording is writing {}; wait for it, or choose another name", .0.display())]
    Busy(PathBuf),
    /// The file can be written, but not moved aside.
    #[error("cannot move {} aside ({cause}), so its contents would be lost; choose another name, or give --force to overwrite it", .path.display())]
    CannotKeep {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refuses.
    #[error("cannot write {}: {cause}", .path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}
