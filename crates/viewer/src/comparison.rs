//! A comparison of two sides, for the Diff view.

use calor_analysis::{Change, Diff, DiffTree, short_name};
use calor_profile::Unit;
use indexmap::IndexSet;
use serde::Serialize;

/// What `calor diff` finds for one event, in its own words.
#[derive(Serialize)]
pub struct Comparison {
    event: String,
    unit: Unit,
    headline: String,
    method: String,
    rows: Vec<Row>,
    /// In full and in short.
    names: Vec<(String, String)>,
    /// Name, depth, and the total weights before and after.
    nodes: Vec<(usize, u32, f64, f64)>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    before: f64,
    after: f64,
    margin: f64,
    cells: [String; 8],
}

impl Comparison {
    /// `cells` gives a change's row of the table.
    pub fn new(
        diff: &Diff,
        tree: &DiffTree,
        headline: String,
        method: String,
        cells: impl Fn(&Change) -> [String; 8],
    ) -> Self {
        let row = |it: &Change| Row {
            name: it.name.clone(),
            before: it.before,
            after: it.after,
            margin: it.margin,
            cells: cells(it),
        };
        let mut names = IndexSet::new();
        let nodes =
            tree.0.iter().map(|it| (names.insert_full(&it.name).0, it.depth, it.totals[0], it.totals[1]));
        Self {
            event: diff.event.name.clone(),
            unit: diff.event.unit,
            headline,
            method,
            rows: diff.functions.iter().map(row).collect(),
            nodes: nodes.collect(),
            names: names.into_iter().map(|name| (name.clone(), short_name(name).into())).collect(),
        }
    }
}
