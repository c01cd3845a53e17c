//! Why a thread waited.

use crate::{StackId, ThreadId};

/// What a thread waited for. The numbers are stored in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WaitKind {
    /// A mutex, a semaphore or a lock on a file.
    Lock = 0,
    /// Another thread's signal or end, as with a condition variable, a channel or a join.
    Thread = 1,
    /// A file or a block device.
    Disk = 2,
    /// A socket, a pipe or a terminal, or any of several, as with `epoll_wait`.
    Network = 3,
    /// The passing of time, or a signal.
    Sleep = 4,
    /// A child process.
    Child = 5,
    /// A CPU. The thread could have run.
    Cpu = 6,
    /// Calor, which had stopped the thread to read its stack.
    Stopped = 7,
    /// None of those.
    Other = 8,
    /// The wait has no stack, and nothing else tells.
    Unknown = 9,
    /// An event loop, which waits for all its descriptors and timers in one call.
    EventLoop = 10,
}

impl WaitKind {
    /// All of them, each at the position that `as usize` gives it.
    pub const ALL: [Self; 11] = [
        Self::Lock,
        Self::Thread,
        Self::Disk,
        Self::Network,
        Self::Sleep,
        Self::Child,
        Self::Cpu,
        Self::Stopped,
        Self::Other,
        Self::Unknown,
        Self::EventLoop,
    ];

    /// Its name for people.
    pub fn label(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Thread => "another thread",
            Self::Disk => "disk",
            Self::Network => "network or pipe",
            Self::Sleep => "sleep",
            Self::Child => "child process",
            Self::Cpu => "waiting for a CPU",
            Self::Stopped => "stopped by Calor",
            Self::Other => "other",
            Self::Unknown => "unknown",
            Self::EventLoop => "I/O or a timer",
        }
    }
}

/// What is known of one wait beside its own stack. It belongs to the sample of the waiting event that has the
/// same thread and time. A wait that outlasts a segment is several samples, and only the last has its waker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitCause {
    /// The thread that waited.
    pub thread: ThreadId,
    /// The time of the wait's sample.
    pub time: u64,
    /// What its system call says that it waited for, if the recorder saw the call.
    pub kind: Option<WaitKind>,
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
