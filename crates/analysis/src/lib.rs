//! Pure functions of a profile: where the weight is, and how far it can be trusted.
//!
//! ```text
//! Profile ─▶ Filter::select ─▶ Selection ─┬─▶ rows
//!                                         ├─▶ TreeShape::weigh ─▶ CallTree ─▶ Callers
//!                                         ╰─▶ Digest ─▶ quality_lines
//! ```

mod callers;
pub mod diff;
mod digest;
#[cfg(test)]
mod example;
mod filter;
mod functions;
mod heading;
mod language;
mod merge;
mod names;
mod own;
mod processes;
mod quality;
mod reshape;
mod rows;
mod selection;
mod table;
mod tree;
mod tuning;
mod units;
mod waits;
mod warning;

pub use callers::{Caller, CallerLine, Callers};
pub use diff::{Change, Diff, DiffNode, DiffTree};
pub use digest::{Digest, EventDigest, HotFunction, OwnFunction, UnnamedModule};
pub use filter::{Filter, FilterError, Pattern, TimeRange};
pub use functions::{FunctionCost, function_costs};
pub use heading::{machine, run_title, title};
pub use language::Language;
pub use merge::{Merger, TooHeavy, merge};
pub use names::{FunctionNames, NameMatch, list_names, short_name, split_names};
pub use own::{Charge, OwnCode, OwnDetails};
pub use processes::{
    ProcessDigest, ProcessIndex, ProcessNode, ProcessTree, ProgramTotal, command_line, program_name,
    short_command_line,
};
pub use quality::quality_lines;
pub use reshape::{add_thread_frames, weigh_by_samples};
pub use rows::{Key, Row, rows, rows_with_members};
pub use selection::Selection;
pub use table::{Column, TextTable};
pub use tree::{CallTree, Node, TreeShape};
pub use tuning::{Finding, PathStep, findings, heaviest_path};
pub use units::{amount, duration, grouped, parse_duration, percent, share};
pub use waits::{Lock, LockUse, WaitDigest, WaitGroup, WaitPlace, WaitReport, WakerTotal, wait_kinds};
pub use warning::FilterWarning;
