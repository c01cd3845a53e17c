//! What can go wrong in naming a runtime's frames.

use calor_binary::{GoTableError, KNOWN_GO_VERSIONS};
use std::fmt;
use std::path::PathBuf;

/// A reason why a runtime's frames may lack names or callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuntimeWarning {
    /// Part of this perf map or jitdump makes no sense.
    DamagedLog(PathBuf),
    /// A Go binary's own table of functions cannot be used.
    UnknownGo {
        /// The path of the binary.
        path: String,
        /// Why its function table cannot be used.
        cause: GoTableError,
    },
    /// A .NET process could not be read when its first method was met.
    UnreadableDotnet,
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
            Self::UnknownGo { path, cause } => {
                let (oldest, newest) = KNOWN_GO_VERSIONS.into_inner();
                match cause {
                    GoTableError::UnknownVersion(version) => {
                        write!(
                            out,
                            "{path} was built with {version}, and Calor knows Go 1.{oldest} to 1.{newest}."
                        )?;
                    }
                    GoTableError::Unreadable => {
                        write!(out, "Go's table of functions in {path} cannot be read.")?
                    }
                }
                out.write_str(
                    " It is treated as native code: names need its symbols, and some stacks are cut.",
                )
            }
            Self::UnreadableDotnet => out.write_str(
                "Stacks are cut at .NET's methods, since their unwind tables can be read only from the running process. \
                 Let `calor record` launch it, without `--delay-unwind`.",
            ),
            Self::UnreadableSourceMap { script, cause } => {
                write!(out, "The source map of {script} could not be read: {cause}.")
            }
        }
    }
}

impl calor_profile::Warning for RuntimeWarning {}
