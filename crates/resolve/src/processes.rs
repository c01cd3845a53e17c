//! How the resolver looks at the recorded processes.

use calor_binary::Binary;
use calor_process::{Mapping, Task};

/// The recorded processes, as far as they can still be looked at.
pub trait Processes: Send {
    /// Reads a thread's memory as it is now, which serves for code and never for a stack. Returns how many bytes
    /// could be read.
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize;

    /// Whether a mapping is to be a module of its own.
    fn is_module(&self, mapping: &Mapping) -> bool {
        !mapping.is_anonymous()
    }

    /// Opens the very file that is mapped.
    fn open(&self, task: Task, mapping: &Mapping) -> Result<Binary, OpenError>;
}

/// Why a mapped file could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenError {
    /// A process of this machine has it mapped, so it should have been there. The profile gets a note.
    Unreadable,
    /// The recording is from another time or machine, so that is to be expected.
    Absent,
}
