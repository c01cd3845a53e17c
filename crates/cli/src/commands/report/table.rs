//! The table of rows, and the callers under each.

use super::args::{Order, TableView};
use super::text::EventText;
use crate::text::{MAX_FUNCTION_WIDTH, MAX_MODULE_WIDTH, share_column};
use calor_analysis::{Callers, Column, Key, OwnDetails, Row, TextTable, TreeShape, grouped, percent, share};
use calor_profile::printable;
use std::cmp::Reverse;
use std::io::{self, Write};

const MAX_KEY_WIDTH: usize = 80;

/// `shape` is there if the rows are to have their callers under them.
pub(super) fn write_table(
    out: &mut impl Write,
    text: &EventText,
    view: &TableView,
    mut rows: Vec<Row>,
    shape: Option<&TreeShape>,
) -> io::Result<()> {
    if view.order == Order::Total {
        rows.sort_by_key(|row| Reverse(row.total));
    }
    let rank = |row: &Row| if view.order == Order::Total { row.total } else { row.self_weight };
    let count = rows
        .partition_point(|row| 100.0 * share(rank(row), text.whole) >= view.min_percent)
        .min(view.max_rows);
    let mut table = TextTable::new(columns(text, view));
    let category_words =
        if view.keys.contains(&Key::Category) { text.tables().category_words() } else { Vec::new() };
    for row in &rows[..count] {
        table.push(cells(text, view, row, &category_words));
    }

    writeln!(out, "{}", table.heading())?;
    for (row, line) in rows.iter().zip(table.lines()) {
        writeln!(out, "{line}")?;
        if let Some(shape) = shape.filter(|_| row.self_weight >= text.lightest_branch()) {
            let tree = shape.weigh(row.members.iter().map(|&index| &text.selection.samples()[index]));
            // A row that names its function needs no line for it.
            let first_depth = view.keys.contains(&Key::Func).into();
            write_callers(out, text, Callers::of_leaves(&tree, text.lightest_branch()), first_depth)?;
        }
    }
    if count < rows.len() {
        writeln!(
            out,
            "{:17} and {} more; --limit-percent 0 shows all",
            "",
            grouped((rows.len() - count) as u64)
        )?;
    }
    writeln!(out)
}

fn columns(text: &EventText, view: &TableView) -> Vec<Column> {
    let mut columns = vec![share_column(if view.is_own { "Own" } else { "Self" })];
    if view.has_totals {
        columns.push(share_column("Total"));
    }
    if text.style.shows_counts && !view.is_plain {
        columns.push(text.weight_column());
    }
    for (index, key) in view.keys.iter().enumerate() {
        let (heading, max_width) = match key {
            Key::Dso if view.is_plain => ("Module", MAX_MODULE_WIDTH),
            Key::Func if view.is_plain => ("Function", MAX_FUNCTION_WIDTH),
            _ => (key.name(), MAX_KEY_WIDTH),
        };
        let is_last = index + 1 == view.keys.len() && !view.is_own;
        columns.push(Column::left(heading).max_width(if is_last || text.style.full_names {
            usize::MAX
        } else {
            max_width
        }));
    }
    if view.is_own && view.is_plain {
        columns.push(Column::left("Line"));
    }
    if view.is_own {
        columns.push(Column::left("Mostly calling"));
    }
    columns
}

fn cells(text: &EventText, view: &TableView, row: &Row, category_words: &[String]) -> Vec<String> {
    let tables = text.tables();
    let mut cells = vec![text.share(row.self_weight)];
    if view.has_totals {
        cells.push(text.share(row.total));
    }
    if text.style.shows_counts && !view.is_plain {
        cells.push(text.weight(row.self_weight));
    }
    for &key in &view.keys {
        let is_last = view.keys.last() == Some(&key) && !view.is_own;
        cells.push(match (key, row.value(tables, key)) {
            (Key::Dso, _) if view.is_plain => {
                tables.modules[tables.functions[row.at.function].module].name().into()
            }
            (Key::Category, _) => category_words[row.category(tables) as usize].clone(),
            (Key::Func | Key::FromFunc, Some(name)) => text.shortened(&name),
            // Cutting out its middle would often lose the name of the file.
            (Key::Cmdline, Some(line))
                if line.len() > MAX_KEY_WIDTH && !is_last && !text.style.full_names =>
            {
                let command = line.split(' ').map(String::from).collect();
                calor_analysis::short_command_line(&calor_profile::Process { command, ..Default::default() })
            }
            (_, Some(value)) => value.into(),
            (_, None) => "[unknown]".into(),
        });
    }
    if view.is_own {
        let mut details = OwnDetails::default();
        for &index in &row.members {
            let sample = &text.selection.samples()[index];
            if let Some(at) = tables.frames[tables.stacks[sample.stack].frame].locations.last() {
                details.add(tables, at, text.selection.callee(index), sample.weight);
            }
        }
        if view.is_plain {
            cells.push(details.line().unwrap_or_default());
        }
        cells.push(details.callee_cell());
    }
    cells
}

fn write_callers(
    out: &mut impl Write,
    text: &EventText,
    callers: Callers,
    first_depth: u32,
) -> io::Result<()> {
    for line in callers.lines(first_depth) {
        let part = line.branch_weight.map(|weight| percent(share(weight, text.whole))).unwrap_or_default();
        let mark = if line.branch_weight.is_some() { "|-" } else { "" };
        let repeats = if line.repeats > 1 { format!(" (x{})", line.repeats) } else { String::new() };
        let (indent, name) = (" ".repeat(9 + 4 * line.forks), text.shortened(text.names.get(line.function)));
        writeln!(out, "{indent}{mark:2} {part:>6} {}{repeats}", printable(&name))?;
    }
    Ok(())
}
