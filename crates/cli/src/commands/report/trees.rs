//! Call trees, downwards and upwards.

use super::text::EventText;
use crate::text::{say, share_column};
use anyhow::{Result, bail};
use calor_analysis::{CallTree, Callers, Column, FunctionNames, TextTable, list_names};
use calor_profile::{FunctionId, Unit};
use std::io::{self, Write};

/// Deeper lines say their depth instead of moving further right.
const MAX_INDENT: u32 = 64;

/// The functions that a name stands for, in the order of their ids. It says which they are if it is only a part
/// of their names.
pub(super) fn find_functions(names: &FunctionNames, wanted: &str) -> Result<Vec<FunctionId>> {
    let found = names.find(wanted);
    if found.functions.is_empty() {
        bail!("the profile has no function {wanted}");
    } else if !found.is_exact {
        say(&format!("{wanted} matches {}", list_names(&names.distinct(found.functions.iter().copied()))));
    }
    Ok(found.functions)
}

/// A line of a tree.
struct Line {
    function: FunctionId,
    depth: u32,
    total: u64,
    /// Upwards, a function has no self weight apart from the weight that is traced.
    self_weight: Option<u64>,
}

pub(super) fn write_downwards(out: &mut impl Write, text: &EventText, tree: &CallTree) -> io::Result<()> {
    let min_weight = text.lightest_branch();
    let lines = tree.nodes.iter().filter(|node| node.total >= min_weight).map(|node| Line {
        function: node.function,
        depth: node.depth,
        total: node.total,
        self_weight: Some(node.self_weight),
    });
    write_lines(out, text, &["Total", "Self"], "Function and its callees", lines)
}

/// `share` is the heading of the weight that is traced.
pub(super) fn write_upwards(
    out: &mut impl Write,
    text: &EventText,
    share: &str,
    callers: Callers,
) -> io::Result<()> {
    let lines = callers.map(|it| Line {
        function: it.function,
        depth: it.depth,
        total: it.weight,
        self_weight: None,
    });
    write_lines(out, text, &[share], "Function and its callers", lines)
}

/// A tree of callers can be far too large to hold, so the widths are set before the first line.
fn write_lines(
    out: &mut impl Write,
    text: &EventText,
    shares: &[&str],
    heading: &str,
    lines: impl Iterator<Item = Line>,
) -> io::Result<()> {
    let mut columns: Vec<_> = shares.iter().map(|heading| share_column(heading)).collect();
    if text.style.shows_counts {
        // A smaller weight can take more room, in a smaller unit.
        let widest_part = match text.unit {
            Unit::Nanoseconds => "999.9 ms",
            Unit::Bytes => "9,999 bytes",
            Unit::Cycles | Unit::Count => "",
        };
        columns.push(text.weight_column().min_width(text.weight(text.whole).len().max(widest_part.len())));
    }
    columns.push(Column::left(heading));
    let (table, tables) = (TextTable::new(columns), text.tables());
    writeln!(out, "{}", table.heading())?;
    for Line { function, depth, total, self_weight } in lines {
        let mut cells = vec![text.share(total)];
        cells.extend(self_weight.map(|weight| text.share(weight)));
        if text.style.shows_counts {
            cells.push(text.weight(total));
        }
        let mut label = " ".repeat(2 * depth.min(MAX_INDENT) as usize);
        if depth > MAX_INDENT {
            label += &format!("[{depth}] ");
        }
        label += &text.shortened(text.names.get(function));
        if tables.modules.len() > 1 {
            label += &format!("  ({})", tables.modules[tables.functions[function].module].name());
        }
        cells.push(label);
        writeln!(out, "{}", table.line(cells))?;
    }
    if text.lightest_branch() > 1 {
        writeln!(out, "Branches under {}% are left out.", text.style.branch_percent)?;
    }
    writeln!(out)
}
