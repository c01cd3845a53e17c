//! A comparison of two sides, for the Diff view.

use crate::data::{DiffData, DiffName, DiffNode, DiffRow};
use calor_analysis::diff::{Change, DiffTree, Report, words};
use calor_analysis::short_name;
use indexmap::IndexSet;

/// What `calor diff` finds for one event, in its own words.
pub struct Comparison(pub(crate) DiffData);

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
                rows.push(DiffRow {
                    name: change.name.clone(),
                    rank: rows.len(),
                    with_callees,
                    before: change.before,
                    after: change.after,
                    margin: change.margin(),
                    is_significant: change.is_significant(),
                    cells: words::cells(diff, change).into(),
                });
            }
        }
        let mut names = IndexSet::new();
        let mut nodes = Vec::new();
        for node in &tree.0 {
            let [before, after] = node.totals;
            nodes.push(DiffNode { name: names.insert_full(&node.name).0, depth: node.depth, before, after });
        }
        Self(DiffData {
            event: diff.event.name.clone(),
            unit: diff.event.unit.into(),
            headlines: words::headlines(report)
                .iter()
                .map(|(name, line)| format!("{name}: {line}"))
                .collect(),
            method: words::method(report),
            runs: report.runs,
            work: report.work,
            rows,
            nodes,
            names: names
                .into_iter()
                .map(|name| DiffName { full: name.clone(), short: short_name(name).into() })
                .collect(),
        })
    }
}
