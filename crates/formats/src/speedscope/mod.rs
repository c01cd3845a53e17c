//! speedscope's own format: a table of frames, and profiles that either list stacks with their weights or
//! list the moments at which frames opened and closed. py-spy, rbspy and dotnet-trace write it too.

mod read;
mod write;

pub(crate) use read::{KEYS, read};
pub use write::write;
