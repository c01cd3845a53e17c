//! Turns kernel records, in time order, into profiles.
//!
//! The work has two halves so that they can run on two threads. The [`Resolver`] follows address spaces
//! and unwinds, in microseconds a sample. The [`Namer`] reads symbols and DWARF, which may take a while.
//!
//! ```text
//! Record ─▶ Resolver ─▶ Places, Unnamed ─▶ Namer ─▶ Profile
//! ```

mod code;
mod join;
mod ledger;
mod live;
mod namer;
mod rename;
mod resolver;
mod segment;
mod site;
mod space;
mod trust;
mod user_stack;
mod walk;

pub use join::SHORT_COPY;
pub use ledger::{Closing, Period};
pub use namer::Namer;
pub use rename::Renamer;
pub use resolver::{Resolver, Setup};
pub use segment::{Places, Unnamed};
pub use user_stack::Steadiness;

use calor_binary::Binary;
use calor_perf_event::{Mapping, Task};

/// The recorded processes, as far as they can still be looked at.
pub trait Processes: Send {
    /// The time on the samples' clock.
    fn now(&self) -> u64;

    /// Reads a thread's memory as it is now. Returns how many bytes could be read.
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize;

    /// Opens the very file that is mapped, or says why not.
    fn open(&self, task: Task, mapping: &Mapping) -> Result<Binary, String>;
}
