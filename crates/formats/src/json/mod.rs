//! What the formats that are JSON share. Only the whole of a file tells them apart, so they have one reader.

mod read;
pub(crate) mod values;
mod write;

pub(crate) use read::Parts;
pub use read::read;
pub use write::inert_json;
pub(crate) use write::{write, write_list};
