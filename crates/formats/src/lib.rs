//! Other tools' profile formats, a module each. `docs/formats.md` says what each can hold.
//!
//! [`open`] takes off any gzip and tells the format from the content, and [`Opened::read`] makes the profile.
//! Each module's `write` goes the other way.

pub mod aggregation;
pub mod chrome_trace;
pub mod cpuprofile;
pub mod csv;
pub mod firefox;
pub mod folded;
pub mod ftrace;
pub mod hiperf;
pub mod json;
pub mod limits;
pub mod perf_script;
pub mod pprof;
pub mod speedscope;
#[cfg(feature = "sqlite")]
pub mod sqlite;
pub mod svg;
pub mod tracepoint;

mod builder;
mod detect;
mod error;
mod input;
mod json_output;
mod json_values;
mod limited;
mod lines;
mod timeline;
mod warning;
mod weights;

pub use builder::event_unit;
pub use calor_profile::Detail;
pub use detect::InputFormat;
pub use error::Error;
pub use input::{Opened, open};
pub use json_output::inert_json;
