//! What the reader has to say about a file.

use calor_profile::Warning;
use std::fmt;

pub(super) enum PerfDataWarning {
    NotWhole,
    UnreadableRecords(u64),
    Throttled(u64),
    NoSwitchRecords,
}

impl Warning for PerfDataWarning {}

impl fmt::Display for PerfDataWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotWhole => out.write_str(
                "The file is not whole: its recorder was killed or is still running, or this copy is damaged or cut \
                 short. Everything up to that point is shown.",
            ),
            Self::UnreadableRecords(count) => {
                write!(out, "{count} records could not be decoded or belong to no event, and are left out.")
            }
            Self::Throttled(count) => write!(
                out,
                "The kernel throttled the sampling {count} times. How many samples that cost is not known."
            ),
            Self::NoSwitchRecords => out.write_str(
                "The file does not say when a thread got a CPU again. Each off-cpu sample lasts until the thread's \
                 next sample, and so includes up to one period of running.",
            ),
        }
    }
}
