//! Pure functions of a profile: where the weight is, and how far it can be trusted.

mod callers;
pub mod diff;
mod digest;
mod filter;
mod functions;
mod heading;
mod merge;
mod names;
mod quality;
mod reshape;
mod rows;
mod tree;
mod tuning;
mod units;
mod wall;

pub use callers::{Caller, CallerLine, Callers};
pub use calor_profile::WALL;
pub use diff::{Change, Diff, DiffNode, DiffTree};
pub use digest::{Digest, EventDigest, Hot, Unnamed};
pub use filter::{Filter, FilterError, Pattern, TimeRange};
pub use functions::{FunctionCost, function_costs};
pub use heading::{machine, title};
pub use merge::{TooHeavy, merge};
pub use names::{is_called, short_name, split_names};
pub use quality::{quality_lines, run_title};
pub use reshape::{THREAD_MODULE, add_thread_frames, weigh_by_samples};
pub use rows::{Key, Row, rows};
pub use tree::{CallTree, Node, TreeBuilder, Weight};
pub use tuning::{Finding, findings, heaviest_path};
pub use units::{amount, duration, grouped, percent, share};
pub use wall::keep_wall_time;
