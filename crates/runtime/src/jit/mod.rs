//! Code that runtimes generate while they run: their logs of it, and what the labels there mean.
//!
//! ```text
//! perf map, jitdump ─▶ Log ─(changes, in time order)─▶ CodeMap ─▶ label ─▶ Label ─▶ SourceMaps
//! ```
//!
//! [`JitNamer`] does all of that for a profile.

mod change;
mod discovery;
mod dump;
mod freshness;
mod functions;
mod inlined;
mod label;
mod log;
mod map;
mod namer;
mod perf_map;
mod roles;
mod script_frame;
mod script_lines;
mod source_map;

pub use discovery::{JitEvents, JitLogs};
pub use functions::source_frame;
pub use label::{Label, placed_name, script_path};
pub use log::{Format, Log};
pub use map::{CodeMap, JitCode};
pub use namer::{BYTECODE_MODULE, GENERATED_MODULE, JitNamer, generated_frame};
pub use perf_map::{PerfMapLine, perf_map_of};
pub use script_frame::ScriptFrame;
pub(crate) use script_frame::{Place, ScriptCall, ScriptFunction};
pub(crate) use script_lines::LineStarts;
pub use source_map::{Original, SourceMaps};
