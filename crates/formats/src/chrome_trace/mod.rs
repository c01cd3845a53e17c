//! Chrome's trace events. V8 and ArkTS put a CPU profile into a trace whole, or as a `Profile` event and then
//! `ProfileChunk` events. [`json::read`](crate::json::read) reads both.

mod read;
mod write;

pub(crate) use read::Trace;
pub use write::write;
