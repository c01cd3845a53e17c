//! Frames that Calor adds to stacks, and that stand for no code.

use crate::Unsampled;

/// The name of the root frame of a stack that did not reach its thread's root.
pub const CUT: &str = Synthetic::Cut.label();

/// The name of the innermost frame of a wait that has no stack.
pub const WAITING: &str = Synthetic::Waiting.label();

/// The name of the innermost frame of a thread that could have run, but had no CPU.
pub const PREEMPTED: &str = Synthetic::Preempted.label();

/// What a synthetic frame says. Code decides by this, and never by the frame's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Synthetic {
    /// The stack did not reach its thread's root.
    Cut,
    /// The thread was waiting, and its stack is not known.
    Waiting,
    /// The thread could have run, but had no CPU.
    Preempted,
    /// Calor had stopped the thread to read its stack.
    Stopped,
    /// No sample saw this weight.
    Unsampled(Unsampled),
    /// The stacks under this frame are those of one thread or process.
    Thread,
    /// A filter has hidden every frame of the stack.
    Hidden,
    /// Another tool's file gives the sample no stack.
    NoStack,
    /// A server has lost the stack, or its names.
    Missing,
    /// The frames above this one are those that submitted the task which was running.
    Async,
    /// It stands for all that its caller called, in a profile that has only the totals of each function.
    Callees,
    /// A kind that this release does not know.
    Other,
}

impl Synthetic {
    /// The path of the frame's module, and mostly the frame's name too. Files and ClickHouse store the kind as
    /// this text, so it never changes.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Cut => "[cut]",
            Self::Waiting => "[waiting]",
            Self::Preempted => "[waiting for a CPU]",
            Self::Stopped => "[waiting for Calor to read its stack]",
            Self::Unsampled(reason) => reason.label(),
            Self::Thread => "[thread]",
            Self::Hidden => "[hidden]",
            Self::NoStack => "[no stack]",
            Self::Missing => "[missing]",
            Self::Async => "[async]",
            Self::Callees => "[callees]",
            Self::Other => "[other]",
        }
    }

    /// The kind that a stored label stands for.
    pub fn from_label(label: &str) -> Self {
        use Synthetic::*;
        let plain = [Cut, Waiting, Preempted, Stopped, Thread, Hidden, NoStack, Missing, Async, Callees];
        let mut all = plain.into_iter().chain(crate::Unsampled::ALL.map(Unsampled));
        all.find(|kind| kind.label() == label).unwrap_or(Other)
    }
}
