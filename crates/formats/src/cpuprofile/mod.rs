//! The .cpuprofile of V8 and ArkTS: a tree of calls, and the node and the time of each sample.

pub(crate) mod convert;
pub(crate) mod document;
mod read;
pub(crate) mod values;
pub(crate) mod write;

pub use read::read;
pub use write::write;

/// The name of the node above all stacks.
const ROOT: &str = "(root)";
/// The key that marks a node of Calor's own, whose samples only fill the time between real ones.
const GAP_KEY: &str = "calorGap";
