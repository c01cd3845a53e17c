//! A comparison of two sides, for the Diff view.

use calor_analysis::diff::{Change, DiffTree, Report, words};
use calor_analysis::short_name;
use calor_profile::Unit;
use indexmap::IndexSet;
use serde::Serialize;

/// What `calor diff` finds for one event, in its own words.
#[derive(Serialize)]
pub struct Comparison {
    event: String,
    unit: Unit,
    /// A line for each total. The event's own comes first.
    headlines: Vec<String>,
    method: String,
    /// In the order of the command's tables.
    rows: Vec<Row>,
    /// In full and in short.
    names: Vec<(String, String)>,
    /// Name, depth, and the total weights before and after.
    nodes: Vec<(usize, u32, f64, f64)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    /// Its place among the rows.
    rank: usize,
    with_callees: bool,
    before: f64,
    after: f64,
    margin: f64,
    is_significant: bool,
    cells: [String; 8],
}

impl Comparison {
    /// The comparison of a report's main event, whose merged call tree is `tree`.
    pub fn new(report: &Report, tree: &DiffTree) -> Self {
        let diff = &report.main;
        let own = words::ranked(diff);
        // The page has one table, so the callers go between the changes that are significant and the rest.
        let (significant, rest) = own.split_at(own.partition_point(|change| change.is_significant()));
        let callers: Vec<&Change> = diff.with_callees.iter().collect();
        let mut rows = Vec::new();
        for (changes, with_callees) in [(significant, false), (&callers[..], true), (rest, false)] {
            for change in changes {
                rows.push(Row {
                    name: change.name.clone(),
                    rank: rows.len(),
                    with_callees,
                    before: change.before,
                    after: change.after,
                    margin: change.margin(),
                    is_significant: change.is_significant(),
                    cells: words::cells(diff, change),
                });
            }
        }
        let mut names = IndexSet::new();
        let nodes =
            tree.0.iter().map(|it| (names.insert_full(&it.name).0, it.depth, it.totals[0], it.totals[1]));
        Self {
            event: diff.event.name.clone(),
            unit: diff.event.unit,
            headlines: words::headlines(report)
                .iter()
                .map(|(name, line)| format!("{name}: {line}"))
                .collect(),
            method: words::method(report),
            rows,
            nodes: nodes.collect(),
            names: names.into_iter().map(|name| (name.clone(), short_name(name).into())).collect(),
        }
    }
}
