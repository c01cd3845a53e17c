//! Folded stacks, as flame graph tools read them: `root;caller;leaf WEIGHT`, a stack a line.

mod read;
mod write;

pub(crate) use read::is_stack;
pub use read::read;
pub use write::write;

/// The format has no escapes, and Rust's `[u8; 4]` must stay one frame, so it gets a full-width semicolon.
const SEMICOLON: &str = "\u{ff1b}";
/// JavaScript's `#private` at the root must not make its line a comment.
const NUMBER_SIGN: &str = "\u{ff03}";
