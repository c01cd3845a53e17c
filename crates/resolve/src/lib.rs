//! Turns an engine's records, in time order, into profiles.
//!
//! The work has two halves so that they can run on two threads. The [`Resolver`] follows address spaces
//! and unwinds, in microseconds a sample. The [`Namer`] reads symbols and DWARF, which may take a while.
//!
//! ```text
//! Record ─▶ Resolver ─▶ NewFrames, UnnamedSegment ─▶ Namer ─▶ Profile
//! ```

mod accounting;
mod call_chain;
mod deep;
mod input;
mod module;
mod modules;
mod namer;
mod processes;
mod rename;
mod resolver;
mod runtimes;
mod segment;
mod setup;
mod source_frames;
mod space;
mod threads;
mod unwind_info;
#[cfg(feature = "bench")]
mod unwinder;
mod user_stack;
mod waits;
mod walk;
mod warning;

pub use accounting::{EventTotal, Shortfall, Usage};
pub use call_chain::{CallChain, CallChainTables, ChainStack};
pub use calor_runtime::jit::JitLogs;
pub use calor_runtime::{LiveMemory, MemoryRegion, RuntimeFlag, StopReaders};
pub use input::{BlockingCall, Jump, KernelStack, Record, Snapshot, Stopping, UnresolvedSample, UserStack};
pub use namer::Namer;
pub use processes::{OpenError, Processes};
pub use rename::Renamer;
pub use resolver::{Resolver, ShortCopy};
pub use segment::{NewFrames, UnnamedSegment};
pub use setup::{Exclusions, Period, Setup};
#[cfg(feature = "bench")]
pub use unwinder::Unwinder;
