//! The kernel's perf events, as `perf_event_open(2)` describes them.
//!
//! Decoding [`Record`]s is pure and works on every system. Opening events and reading rings is for Linux.

mod decode;
#[cfg(target_os = "linux")]
mod event;
mod record;
#[cfg(target_os = "linux")]
mod ring;

pub use decode::{Layout, Malformed, read_format, sample_type};
#[cfg(target_os = "linux")]
pub use event::{Attributes, Counter, Event, Features, Sampling, Source, Start};
pub use record::{Count, FileIdentity, Mapping, Record, Sample, Task};
#[cfg(target_os = "linux")]
pub use ring::Ring;
