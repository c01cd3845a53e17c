//! Whether a program got faster, and where.
//!
//! Each profile is summed up as a [`RunSummary`]. [`Sides`] holds those of before and after, and makes a [`Report`]
//! of them. `docs/comparing.md` describes the statistics.

mod change;
mod costs;
mod evidence;
mod functions;
mod name_tree;
mod names;
mod noise;
mod reference;
mod report;
mod run;
mod sequential;
mod series;
mod sides;
#[cfg(test)]
mod simulations;
mod speed;
mod tables;
mod totals;
mod tree;
pub mod words;

pub use change::{Change, Diff, Verdict};
pub use evidence::{Flaw, Reason};
pub use names::stable_name;
pub use noise::ConfidenceInterval;
pub use report::Report;
pub use run::RunSummary;
pub use sequential::{MIN_PAIRS, is_clear, next_two_pairs};
pub use sides::{Design, NoCommonEvent, SeriesEnd, Sides};
pub use tables::{ChangeTable, RowChoice, tables};
pub use totals::{Figure, Measure};
pub use tree::{DiffNode, DiffTree};
