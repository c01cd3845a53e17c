//! What to look at first: the heaviest call path, and the well-known costs that the samples show.

mod costs;
mod findings;
mod path;

pub use findings::{Finding, findings};
pub use path::{PathStep, heaviest_path};
