//! Turns an engine's records, in time order, into profiles.
//!
//! The work has two halves so that they can run on two threads. The [`Resolver`] follows address spaces
//! and unwinds, in microseconds a sample. The [`Namer`] reads symbols and DWARF, which may take a while.
//!
//! ```text
//! Record ─▶ Resolver ─▶ Places, Unnamed ─▶ Namer ─▶ Profile
//! ```

mod code;
mod deep;
mod hidden;
mod input;
mod ledger;
mod namer;
mod rename;
mod resolver;
mod runtimes;
mod script;
mod segment;
mod setup;
mod site;
mod space;
mod threads;
mod unwinder;
mod user_stack;
mod waits;
mod walk;

pub use input::{Jump, KernelStack, Record, Region, Sample, Snapshot, Stopping, UserStack};
pub use ledger::{EventTotal, Period, Shortfall, Usage};
pub use namer::Namer;
pub use rename::Renamer;
pub use resolver::{Resolver, ShortCopy};
pub use script::JitLogs;
pub use segment::{Places, Unnamed};
pub use setup::{Exclusions, Setup};
pub use unwinder::Unwinder;

use calor_binary::Binary;
use calor_process::{Mapping, Task};

/// The recorded processes, as far as they can still be looked at.
pub trait Processes: Send {
    /// Reads a thread's memory as it is now, which serves for code and never for a stack. Returns how many bytes could be read.
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize;

    /// Whether a mapping is to be a module of its own.
    fn is_module(&self, mapping: &Mapping) -> bool {
        !mapping.is_anonymous()
    }

    /// Opens the very file that is mapped, or says why not. An empty reason is not worth a note.
    fn open(&self, task: Task, mapping: &Mapping) -> Result<Binary, String>;
}
