//! What all the text reports share.

use super::args::Style;
use calor_analysis::{Column, FunctionNames, Selection, amount, grouped, share, short_name};
use calor_profile::{Profile, Unit};

/// One event of a selection, and how to show it as text.
pub(super) struct EventText<'a> {
    pub selection: &'a Selection<'a>,
    pub names: &'a FunctionNames<'a>,
    pub style: &'a Style,
    pub unit: Unit,
    /// The weight of the event, which every share is of.
    pub whole: u64,
}

impl EventText<'_> {
    pub fn tables(&self) -> &Profile {
        self.selection.tables()
    }

    pub fn shortened(&self, name: &str) -> String {
        if self.style.full_names { name.into() } else { short_name(name).into() }
    }

    pub fn share(&self, weight: u64) -> String {
        format!("{:.2}%", 100.0 * share(weight, self.whole))
    }

    /// A weight for the column of [`weight_column`](Self::weight_column).
    pub fn weight(&self, weight: u64) -> String {
        if self.unit == Unit::Cycles { grouped(weight) } else { amount(weight, self.unit) }
    }

    pub fn weight_column(&self) -> Column {
        Column::right(match self.unit {
            Unit::Nanoseconds => "Time",
            Unit::Bytes => "Size",
            Unit::Cycles | Unit::Count => "Count",
        })
    }

    /// The weight of the lightest branch that a tree shows.
    pub fn lightest_branch(&self) -> u64 {
        let millionths = (self.style.branch_percent * 1e4).round() as u128;
        (u128::from(self.whole) * millionths).div_ceil(1_000_000) as u64
    }
}
