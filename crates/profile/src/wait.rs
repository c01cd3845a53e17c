//! Why a thread waited.

use crate::{StackId, ThreadId};

/// What is known of one wait beside its own stack. It belongs to the sample of the waiting event that has the
/// same thread and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitCause {
    /// The thread that waited.
    pub thread: ThreadId,
    /// The time of the wait's sample.
    pub time: u64,
    /// The address that it waited on, such as a futex's, in its own process.
    pub address: Option<u64>,
    /// Who ended the wait.
    pub waker: Option<Waker>,
}

/// A thread at the moment when it woke another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker {
    /// The thread that did the waking.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
}
