//! The table of rows, and the callers under each.

use super::Report;
use super::args::Table;
use crate::text::module_width;
use calor_analysis::{Callers, Key, Row, TreeBuilder, Weight, grouped, percent, share};
use calor_profile::printable;
use std::io::{self, Write};

/// A value longer than this does not widen its column.
const WIDEST: usize = 80;

impl Report<'_> {
    /// `whole` is the weight of the event.
    pub(super) fn write_table(
        &self,
        out: &mut impl Write,
        table: &Table,
        rows: &[Row],
        whole: u64,
    ) -> io::Result<()> {
        let percentage = |weight| 100.0 * share(weight, whole);
        let count =
            rows.partition_point(|row| percentage(row.own) >= table.least_percent).min(table.most_rows);
        let cells: Vec<_> = rows[..count].iter().map(|row| self.cells(table, row)).collect();
        let (headings, widths): (Vec<_>, Vec<_>) = if table.is_plain {
            (vec!["Module", "Function"], vec![module_width(cells.iter().map(|cells| &*cells[0])), 0])
        } else {
            let column = |(index, key): (usize, &Key)| {
                let widths =
                    cells.iter().map(|cells| cells[index].chars().count()).filter(|&width| width <= WIDEST);
                (key.name(), widths.fold(key.name().len(), usize::max))
            };
            table.keys.iter().enumerate().map(column).unzip()
        };
        let has_counts = self.style.shows_counts && !table.is_plain;
        let count_width = rows.first().map_or(0, |row| row.own.to_string().len()).max("Count".len());

        write!(out, "   Self{}", if table.has_totals { "    Total" } else { "" })?;
        if has_counts {
            write!(out, "  {:>count_width$}", "Count")?;
        }
        write_cells(out, &headings, &widths)?;
        let mut trees = table.has_callers.then(|| TreeBuilder::by_name(self.profile));
        let least = self.lightest_branch(whole);
        for (row, cells) in rows.iter().zip(&cells) {
            write!(out, "{:6.2}%", percentage(row.own))?;
            if table.has_totals {
                write!(out, "  {:6.2}%", percentage(row.total))?;
            }
            if has_counts {
                write!(out, "  {:count_width$}", row.own)?;
            }
            write_cells(out, cells, &widths)?;
            if let Some(trees) = trees.as_mut().filter(|_| row.own >= least) {
                let tree = trees.build(row.members.iter().copied(), Weight::Period);
                // A row that names its function needs no line for it.
                let first_depth = table.keys.contains(&Key::Func).into();
                self.write_callers(out, Callers::of_leaves(&tree, least), first_depth, whole)?;
            }
        }
        if count < rows.len() {
            let more = grouped((rows.len() - count) as u64);
            writeln!(out, "{:17} and {more} more; --limit-percent 0 shows all", "")?;
        }
        writeln!(out)
    }

    fn cells(&self, table: &Table, row: &Row) -> Vec<String> {
        let cell = |&key: &Key| match (key, row.value(self.profile, key)) {
            (Key::Dso, _) if table.is_plain => {
                printable(self.profile.modules[self.profile.functions[row.at.function].module].name()).into()
            }
            (Key::Func | Key::FromFunc, Some(name)) => self.name(&name),
            (_, Some(value)) => printable(&value).into(),
            (_, None) => "[unknown]".into(),
        };
        table.keys.iter().map(cell).collect()
    }

    fn write_callers(
        &self,
        out: &mut impl Write,
        callers: Callers,
        first_depth: u32,
        whole: u64,
    ) -> io::Result<()> {
        for line in callers.lines(first_depth) {
            let part = line.branch_weight.map(|weight| percent(share(weight, whole))).unwrap_or_default();
            let mark = if line.branch_weight.is_some() { "|-" } else { "" };
            let repeats = if line.repeats > 1 { format!(" (x{})", line.repeats) } else { String::new() };
            let (indent, name) =
                (" ".repeat(9 + 4 * line.forks), self.name(&self.profile.functions[line.function].name));
            writeln!(out, "{indent}{mark:2} {part:>6} {name}{repeats}")?;
        }
        Ok(())
    }
}

/// Ends a line with the columns of the keys. The last is not padded.
fn write_cells(out: &mut impl Write, cells: &[impl AsRef<str>], widths: &[usize]) -> io::Result<()> {
    for (index, (cell, &width)) in cells.iter().zip(widths).enumerate() {
        let width = if index + 1 < cells.len() { width } else { 0 };
        write!(out, "  {:width$}", cell.as_ref())?;
    }
    writeln!(out)
}
