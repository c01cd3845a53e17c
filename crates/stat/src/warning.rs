//! What the reader of a count should know about it.

use calor_target::PerfRefusal;
use calor_target::perf_access::NewThreadsLeftOut;
use std::fmt;
use std::sync::Arc;

/// What the reader of a count should know about it.
#[derive(Clone, Debug)]
pub enum CountWarning {
    /// The kernel is too old to follow new threads without new processes.
    NewThreadsLeftOut,
    /// There are no perf events, so only what resource accounting knows is counted.
    OnlyAccounting(Arc<PerfRefusal>),
    /// These events were read from `/proc` at intervals.
    Polled(Vec<String>),
    /// This user may not count these events.
    Forbidden(Vec<String>),
    /// Some new threads have no row of their own.
    ThreadsNotSeparated,
}

impl fmt::Display for CountWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NewThreadsLeftOut => NewThreadsLeftOut.fmt(out),
            Self::OnlyAccounting(refusal) => {
                write!(out, "Only the kernel's resource accounting is shown: {refusal}.")
            }
            Self::Polled(events) => write!(
                out,
                "From /proc, and so without the last 50 ms of a thread that ended: {}.",
                events.join(", ")
            ),
            Self::Forbidden(events) => write!(
                out,
                "Counted only for root, or at kernel.perf_event_paranoid 1 or less: {}.",
                events.join(", ")
            ),
            Self::ThreadsNotSeparated => out.write_str(
                "New threads that have not been seen to end are counted with the thread that they descend from.",
            ),
        }
    }
}
