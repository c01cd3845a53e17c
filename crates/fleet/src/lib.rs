//! Keeps the profiles of many machines in ClickHouse, by way of its HTTP interface. `docs/fleet.md`
//! specifies the tables.
//!
//! ```text
//! Profile ─▶ Parcel ─▶ Pusher ─▶ ClickHouse ─▶ fetch ─▶ Profile (totals)
//! ```

mod address;
mod client;
mod entries;
mod error;
mod fetch;
pub mod outbox;
mod parcel;
mod push;
mod rebuild;
mod schema;
mod selection;
mod settings;
mod summary;
mod wire;

pub use address::{Address, is_address, redacted};
pub use client::{Access, PASSWORD_VARIABLE};
pub use error::Error;
pub use fetch::{Fetched, fetch};
pub use parcel::Parcel;
pub use push::{Pushed, Pusher};
pub use selection::{Label, Moment, Selection};
