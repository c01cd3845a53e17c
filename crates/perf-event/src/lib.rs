//! The kernel's perf events, as `perf_event_open(2)` describes them.
//!
//! Decoding [`PerfRecord`]s and reading event names work on every system. Opening events and reading rings is
//! for Linux.

pub mod abi;
#[cfg(target_os = "linux")]
mod attributes;
mod decode;
#[cfg(target_os = "linux")]
mod event;
mod names;
mod record;
#[cfg(target_os = "linux")]
mod ring;

pub use abi::{read_format, sample_type};
#[cfg(target_os = "linux")]
pub use attributes::{Attributes, DataFields, Features, Inherit, Purpose, Sampling, Start};
pub use decode::{Layout, Malformed};
#[cfg(target_os = "linux")]
pub use event::{PerfEvent, Subject};
pub use names::{
    Catalog, Class, Code, Group, Modifiers, NameError, Rate, Selector, Variant, branch_filter, parse_cpus,
};
pub use record::{Count, FileIdentity, Mapping, PerfRecord, PerfSample, Switch, Task, context};
#[cfg(target_os = "linux")]
pub use ring::{PerfRing, RingGauge};
