//! What the reader of a debugger's profile should know.

use std::fmt;

/// Something that gave no profile, with its name.
#[derive(Clone, Debug)]
pub enum InspectorWarning {
    /// A thread or a whole debugger failed.
    Failed {
        /// What it is called.
        name: String,
        /// The error, in words.
        cause: String,
    },
    /// A thread was ended before its profile could be fetched.
    EndedEarly(String),
}

impl calor_profile::Warning for InspectorWarning {}

impl fmt::Display for InspectorWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { name, cause } => write!(out, "The profile of {name} is missing: {cause}."),
            Self::EndedEarly(name) => {
                write!(out, "The profile of {name} is missing: it was ended before the recording was.")
            }
        }
    }
}
