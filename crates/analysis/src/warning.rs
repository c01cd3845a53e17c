//! What the reader of a filtered profile should know.

use crate::names::list_names;
use crate::units::{grouped, percent};
use calor_profile::Warning;
use std::fmt;

/// A warning about a filter.
#[derive(Clone, Debug, PartialEq)]
pub enum FilterWarning {
    /// Samples were dropped.
    Kept {
        /// The name of the first event, which the figures are of.
        event: String,
        /// How many samples are left.
        samples: u64,
        /// How many there were.
        all_samples: u64,
        /// The share of the weight that is left.
        weight: f64,
    },
    /// No thread has this name, or matches this pattern.
    NoThread(String),
    /// No process has this id.
    NoProcess(u32),
    /// No thread has this id.
    NoThreadId(u32),
    /// No module has this name.
    NoModule(String),
    /// No function has this in its name.
    NoFunction(String),
    /// No function, source file or module matches this pattern.
    NoFrame(String),
    /// No function has exactly the name that was asked for, and others stand in.
    PartOfName {
        /// What was asked for.
        wanted: String,
        /// The names that it is a part of.
        names: Vec<String>,
    },
    /// Samples were to be charged to own code, and there is none.
    NoOwnCode,
}

impl FilterWarning {
    /// Whether it says that something is not in the profile, which may well be in another.
    pub fn is_about_absence(&self) -> bool {
        !matches!(self, Self::Kept { .. } | Self::PartOfName { .. })
    }
}

impl Warning for FilterWarning {}

impl fmt::Display for FilterWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept { event, samples, all_samples, weight } => write!(
                out,
                "The filters kept {} of {} samples of {event}, with {} of its weight. Shares are of what was kept.",
                grouped(*samples),
                grouped(*all_samples),
                percent(*weight)
            ),
            Self::NoThread(name) => write!(out, "no thread's name matches {name}"),
            Self::NoProcess(pid) => write!(out, "no process has the id {pid}"),
            Self::NoThreadId(tid) => write!(out, "no thread has the id {tid}"),
            Self::NoModule(name) => write!(out, "no module matches {name}"),
            Self::NoFunction(name) => write!(out, "no function matches {name}"),
            Self::NoFrame(pattern) => write!(out, "no function, source file or module matches {pattern}"),
            Self::PartOfName { wanted, names } => write!(out, "{wanted} matches {}", list_names(names)),
            Self::NoOwnCode => write!(out, "no function of the profile counts as own code"),
        }
    }
}
