//! Pure functions of a profile: where the weight is, and how far it can be trusted.

mod callers;
mod digest;
mod functions;
mod names;
mod quality;
mod tree;
mod units;
mod wall;

pub use callers::{CallerLine, Callers};
pub use digest::{Digest, EventDigest, Hot, Unnamed};
pub use functions::{FunctionCost, function_costs};
pub use names::short_name;
pub use quality::{quality_lines, run_title};
pub use tree::{CallTree, Node, TreeBuilder, Weight};
pub use units::{amount, duration, grouped, percent, share};
pub use wall::{WALL, keep_wall_time};
