//! Tables of text whose columns hold, whatever is in their cells.

use calor_profile::printable;
use std::borrow::Cow;
use std::io::{self, Write};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: &str = "  ";

/// A column's heading and layout.
#[derive(Clone, Debug)]
pub struct Column {
    heading: String,
    is_right_aligned: bool,
    width: usize,
    max_width: usize,
}

impl Column {
    /// A column of text.
    pub fn left(heading: &str) -> Self {
        let heading = printable(heading).into_owned();
        Self { width: heading.width(), heading, is_right_aligned: false, max_width: usize::MAX }
    }

    /// A column of numbers.
    pub fn right(heading: &str) -> Self {
        Self { is_right_aligned: true, ..Self::left(heading) }
    }

    /// Makes the column at least this wide.
    pub fn min_width(self, width: usize) -> Self {
        Self { width: self.width.max(width), ..self }
    }

    /// Cuts the middle out of a wider cell, so that one long name does not push every row aside.
    pub fn max_width(self, max_width: usize) -> Self {
        Self { max_width, ..self }
    }
}

/// Rows of cells under their headings. Widths are those that a terminal gives, where a Chinese character takes two
/// columns. Control characters are written as escapes, and no line ends in spaces.
#[derive(Clone, Debug)]
pub struct TextTable {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl TextTable {
    /// A table with no rows.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    /// Adds a row, and widens the columns to hold it. A row may lack its last cells.
    pub fn push(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        let mut row = Vec::with_capacity(self.columns.len());
        for (cell, column) in cells.into_iter().zip(&mut self.columns) {
            let cell = fit(cell.into(), column.max_width);
            column.width = column.width.max(width_of(cell.as_str()));
            row.push(cell);
        }
        self.rows.push(row);
    }

    /// The width of a line that fills every column.
    pub fn width(&self) -> usize {
        let cells: usize = self.columns.iter().map(|column| column.width).sum();
        cells + GAP.len() * self.columns.len().saturating_sub(1)
    }

    /// The line of headings.
    pub fn heading(&self) -> String {
        self.join(self.columns.iter().map(|column| &column.heading))
    }

    /// A line for each row.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.rows.iter().map(|row| self.join(row))
    }

    /// The line of a row that is not kept and widens no column, for output that is too long to hold.
    pub fn line(&self, cells: impl IntoIterator<Item = impl Into<String>>) -> String {
        let fitted = cells.into_iter().zip(&self.columns).map(|(cell, it)| fit(cell.into(), it.max_width));
        self.join(fitted)
    }

    /// Writes the headings and the rows.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.heading())?;
        for line in self.lines() {
            writeln!(out, "{line}")?;
        }
        Ok(())
    }

    fn join(&self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let mut line = String::with_capacity(128);
        // Spaces are written only once something follows them.
        let mut spaces = 0;
        for (cell, column) in cells.into_iter().zip(&self.columns) {
            let cell = cell.as_ref();
            let padding = column.width.saturating_sub(width_of(cell));
            let (before, after) = if column.is_right_aligned { (padding, 0) } else { (0, padding) };
            spaces += before;
            if !cell.is_empty() {
                line.extend(std::iter::repeat_n(' ', spaces));
                line.push_str(cell);
                spaces = 0;
            }
            spaces += after + GAP.len();
        }
        line
    }
}

/// The columns that printable text takes. Nearly all cells are ASCII, which needs no lookup.
fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// A cell as printable text of at most `max_width` columns.
fn fit(mut cell: String, max_width: usize) -> String {
    if let Cow::Owned(escaped) = printable(&cell) {
        cell = escaped;
    }
    if cell.len() <= max_width || cell.width() <= max_width {
        return cell;
    }
    // The end of a path or of a qualified name says the most.
    let head = take_width(cell.chars(), max_width / 3);
    let tail = take_width(cell.chars().rev(), max_width.saturating_sub(head.width() + 1));
    format!("{head}…{}", tail.chars().rev().collect::<String>())
}

fn take_width(letters: impl Iterator<Item = char>, max_width: usize) -> String {
    let (mut text, mut width) = (String::new(), 0);
    for letter in letters {
        width += letter.width().unwrap_or(0);
        if width > max_width {
            break;
        }
        text.push(letter);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_hold_with_wide_long_and_hostile_names() {
        let mut table =
            TextTable::new([Column::right("Self"), Column::left("Name").max_width(9), Column::left("File")]);
        table.push(["5%", "排序", "a.c"]);
        table.push(["95.5%", "a_very_long_name", "b.c"]);
        table.push(["1%", "一二三四五六", "c.c"]);
        table.push(["1%", "a\nb", ""]);
        let mut text = Vec::new();
        table.write(&mut text).unwrap();
        let expected = [
            " Self  Name       File",
            "   5%  排序       a.c",
            "95.5%  a_v…_name  b.c",
            "   1%  一…四五六  c.c",
            "   1%  a\\nb",
        ];
        assert_eq!(String::from_utf8(text).unwrap().lines().collect::<Vec<_>>(), expected);
    }
}
