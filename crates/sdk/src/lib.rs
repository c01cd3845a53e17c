//! Lets a program measure itself. `docs/library.md` describes what each part does on Linux.
//!
//! | Module | For |
//! |---|---|
//! | [`usage`] | CPU, memory and graphics memory |
//! | [`trace`] | Markers, and captures of them |
//! | [`backtrace`] | Frame-pointer walks, and names for addresses |
//! | [`sampling`] | A call tree of some threads, as text |
//! | [`profiler`] | Profiles of the heap, descriptors, threads or CPU time |
//! | [`context`] | Ties work to the code that asked for it |
//! | [`crash`] | Crash reports |
//! | [`memdump`] | Listeners for memory pressure and `calor memdump` |
//! | [`dispatch`] | The process's `malloc` |
//!
//! Nothing happens until it is asked for: no thread is started, and no handler or hook installed. A forked
//! child starts with no capture, profile or listener.
#![cfg(target_os = "linux")]

pub mod backtrace;
pub mod context;
pub mod crash;
pub mod memdump;
pub mod profiler;
pub mod sampling;
pub mod trace;
pub mod usage;

mod agent;
mod error;
mod folder;
mod hooks;
mod recorder;
mod script;
mod setting;
mod stack;
mod sys;
mod timers;
mod warning;

pub use error::Error;
pub use folder::{folder, set_folder};
pub use hooks::dispatch;
#[doc(hidden)]
pub use stack::Boundary;

/// What the C API needs to keep its quotas.
#[doc(hidden)]
pub mod host {
    pub use crate::folder::{program_name, setting, subfolder};
    pub use crate::sys::file_size_limit;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Examples;
