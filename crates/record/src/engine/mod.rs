//! The ways of taking samples, behind one interface.
//!
//! An [`Engine`] hands the resolver's records to a [`RecordSink`], and learns of the rest of the recorder only
//! through that trait. `perf` samples by perf events, `ptrace` by stopping threads, and both use `tracer`.

mod blocking_call;
mod clocks;
mod freshness;
mod interface;
mod jitter;
mod losses;
mod memory;
mod perf;
mod ptrace;
mod sink;
mod start;
mod tracer;
mod waits;
mod warning;

pub(crate) use interface::{Engine, Started};
pub(crate) use losses::Losses;
pub(crate) use perf::probe;
pub(crate) use sink::{Feedback, Pressure, ProcessEvent, RecordSink};
pub(crate) use start::{sees_all_time, start};
pub(crate) use tracer::Tracing;
pub use warning::EngineWarning;
