//! Keeps the profiles of many machines in ClickHouse, by way of its HTTP interface. `docs/fleet.md`
//! specifies the tables.
//!
//! ```text
//! Profile ─▶ PushBatch ─▶ Pusher ─▶ ClickHouse ─▶ fetch ─▶ Profile (totals)
//! ```
//!
//! A [`PushWorker`] does the pushing for a recorder, on a thread of its own.

mod address;
mod batch;
mod client;
mod encoder;
mod entries;
mod error;
mod fetch;
pub mod outbox;
mod push;
mod rebuild;
mod schema;
mod selection;
mod settings;
mod summary;
mod variables;
mod warning;
mod wire;
mod worker;

pub use address::{DatabaseUrl, is_address, redacted};
pub use batch::PushBatch;
pub use client::Access;
pub use error::Error;
pub use fetch::{Fetched, fetch};
pub use push::{PushOutcome, PushTarget, Pusher};
pub use selection::{ProfileLabel, ProfileSelection, UnixTime};
pub use variables::PASSWORD_VARIABLE;
pub use worker::{Notifier, PushEvent, PushWorker};

/// The version of the tables that this release reads and writes.
const SCHEMA_VERSION: u32 = 1;
