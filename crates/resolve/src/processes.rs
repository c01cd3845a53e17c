//! How the resolver looks at the recorded processes.

use calor_binary::Binary;
use calor_process::{Mapping, Task};
use calor_runtime::{LiveMemory, MemoryRegion, RuntimeFlag};
use calor_unwind::ProcessAddress;

/// The recorded processes, as far as they can still be looked at.
pub trait Processes: Send + Sync {
    /// Reads a thread's memory as it is now, which serves for code and never for a stack. Returns how many bytes
    /// could be read.
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize;

    /// See [`LiveMemory::read_regions`].
    fn read_regions(&self, task: Task, regions: &mut [MemoryRegion]) -> usize {
        (|address: ProcessAddress, buffer: &mut [u8]| self.read(task, address.0, buffer))
            .read_regions(regions)
    }

    /// Sets a flag that a runtime wants, if the process is one that Calor may change.
    fn set_flag(&self, _task: Task, _flag: RuntimeFlag) {}

    /// Whether a mapping is to be a module of its own.
    fn is_module(&self, mapping: &Mapping) -> bool {
        !mapping.is_anonymous()
    }

    /// Opens the very file that is mapped.
    fn open(&self, task: Task, mapping: &Mapping) -> Result<Binary, OpenError>;
}

impl dyn Processes + '_ {
    /// The same as `read`, but the thread may have ended since its sample, if its process has not.
    pub(crate) fn read_process(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize {
        match self.read(task, address, buffer) {
            0 if task.tid != task.pid => self.read(Task { tid: task.pid, ..task }, address, buffer),
            len => len,
        }
    }
}

/// Why a mapped file could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenError {
    /// A process of this machine has it mapped, so it should have been there. The profile gets a note.
    Unreadable,
    /// The recording is from another time or machine, so that is to be expected.
    Absent,
}
