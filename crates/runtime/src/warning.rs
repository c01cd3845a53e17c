//! What can go wrong in naming a runtime's frames.

use std::fmt;
use std::path::PathBuf;

/// A reason why a runtime's frames may lack names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuntimeWarning {
    /// Part of this perf map or jitdump makes no sense.
    DamagedLog(PathBuf),
    /// A script names a source map that cannot be used.
    UnreadableSourceMap {
        /// The path of the script.
        script: String,
        /// What is wrong with the map.
        cause: String,
    },
}

impl fmt::Display for RuntimeWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DamagedLog(path) => {
                write!(out, "Some of {} could not be read, so some code may have no name.", path.display())
            }
            Self::UnreadableSourceMap { script, cause } => {
                write!(out, "The source map of {script} could not be read: {cause}.")
            }
        }
    }
}

impl calor_profile::Warning for RuntimeWarning {}
