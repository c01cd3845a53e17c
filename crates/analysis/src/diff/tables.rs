//! The tables of a comparison, and the rows that each shows.

use super::change::{Change, Diff};
use super::report::Report;
use super::sides::Design;
use super::words::{cells, ranked};

/// How many rows the table of self weights gets where room is short, and how many each of the others.
const MAX_SELF_ROWS: usize = 20;
const MAX_OTHER_ROWS: usize = 8;
/// How many of the largest changes are shown where the total has changed and no one function clearly has.
const MAX_LIKELY_ROWS: usize = 5;

/// Which functions are shown.
#[derive(Clone, Copy, Debug)]
pub enum RowChoice {
    /// Every function of either side.
    All,
    /// As many as fit on a screen.
    Screenful,
    /// A screenful of those that have changed by more than noise.
    Significant,
    /// Those that have changed by at least this share of the total before.
    AtLeast(f64),
}

impl RowChoice {
    /// Those of `changes` that it shows, where a screen holds `max_rows`.
    pub fn select<'a>(self, diff: &Diff, mut changes: Vec<&'a Change>, max_rows: usize) -> Vec<&'a Change> {
        match self {
            Self::All => {}
            Self::Screenful => changes.truncate(max_rows),
            Self::Significant
                if diff.total.is_significant() && !changes.iter().any(|it| it.is_significant()) =>
            {
                changes.truncate(MAX_LIKELY_ROWS);
            }
            Self::Significant => {
                changes.retain(|change| change.is_significant());
                changes.truncate(max_rows);
            }
            Self::AtLeast(share) => {
                changes.retain(|change| change.difference().abs() >= share * diff.total.before)
            }
        }
        changes
    }
}

/// One table, in words.
#[derive(Clone, Debug)]
pub struct ChangeTable {
    /// What stands above it. The table of self weights has no title when it comes first.
    pub title: Option<&'static str>,
    /// The cells under [`HEADINGS`](super::words::HEADINGS).
    pub rows: Vec<[String; 8]>,
    /// How many rows are left out.
    pub left_out: usize,
    /// Whether any change is more than noise, shown or not.
    pub has_significant: bool,
}

/// The tables in their order. That of self weights is always there, and the others only if they have rows.
pub fn tables(report: &Report, choice: RowChoice) -> Vec<ChangeTable> {
    let table = |title, diff: &Diff, changes: Vec<&Change>, max_rows| {
        let (count, has_significant) = (changes.len(), changes.iter().any(|change| change.is_significant()));
        let rows: Vec<_> =
            choice.select(diff, changes, max_rows).iter().map(|change| cells(diff, change)).collect();
        ChangeTable { title, left_out: count - rows.len(), rows, has_significant }
    };
    let other = |title, diff: &Diff, changes: &[Change]| {
        let significant = changes.iter().filter(|change| change.is_significant()).collect();
        Some(table(Some(title), diff, significant, MAX_OTHER_ROWS)).filter(|table| !table.rows.is_empty())
    };

    let main = &report.main;
    let mut tables = Vec::new();
    if report.design != Design::Independent {
        tables.extend(other("Own code, with the libraries that it calls", main, &main.own_code));
    }
    let title = if tables.is_empty() { None } else { Some("Self") };
    tables.push(table(title, main, ranked(main), MAX_SELF_ROWS));
    tables.extend(other("With callees", main, &main.with_callees));
    if let Some(waits) = &report.waits {
        tables.extend(other("Waits", waits, &waits.functions));
        tables.extend(other("Waits, with callees", waits, &waits.with_callees));
    }
    tables
}
