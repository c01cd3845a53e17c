//! The .cpuprofile of V8 and ArkTS: a tree of calls, and the node and the time of each sample. V8's
//! .heapprofile has the same tree, with bytes in its nodes.

pub(crate) mod convert;
pub(crate) mod document;
pub(crate) mod heap;
mod lines;
mod tags;
mod threads;
mod tree;
pub(crate) mod write;

pub use threads::from_threads;
pub use write::{threads, write, write_thread};

/// The name of the node above all stacks.
const ROOT: &str = "(root)";
/// The key that marks a node of Calor's own, whose samples only fill the time between real ones.
const GAP_KEY: &str = "calorGap";
/// The key with the label of a node's tag, or nothing, in Calor's own files.
const TAG_KEY: &str = "calorTag";
