//! Opens any profile, whatever its format and wherever it is kept.
//!
//! ```text
//! .calor, perf.data, other formats, ClickHouse ─▶ merge ─▶ better names ─▶ filter ─▶ Loaded
//! ```
//!
//! An input is a path, `-` for standard input, or a `clickhouse://` URL. [`load`] does all the steps above,
//! and [`read`] only opens one file. Nothing here prints: warnings are returned.

mod error;
mod file;
mod flat;
mod query;
mod rewrite;
mod server;
mod warning;

pub use error::Error;
pub use file::{BINARY_CACHE, locator, open, open_perf_data, read};
pub use flat::{FlatProfile, load_flat};
pub use query::{Loaded, Query, for_each_segment, load, load_unfiltered};
pub use rewrite::{convert, rewrite};
pub use server::{ServerQuery, counted, recorded_time, url};
pub use warning::LoadWarning;
