//! Turns V8's offsets in a script into lines and columns.

use super::Place;
use calor_binary::BoundedCache;
use std::path::Path;
use std::rc::Rc;

/// Bounds the cache at some tens of megabytes.
const MAX_SCRIPTS: usize = 4000;
const LINE_FEED: u16 = 0x0a;
const RETURN: u16 = 0x0d;

/// Where each line of a script starts, in the UTF-16 units that V8 counts.
pub(crate) struct LineStarts {
    starts: Vec<u32>,
    /// How many units there have been.
    length: u32,
    /// Where the last carriage return ends. A line feed there belongs to it.
    after_return: Option<u32>,
}

impl Default for LineStarts {
    fn default() -> Self {
        Self { starts: vec![0], length: 0, after_return: None }
    }
}

impl LineStarts {
    fn of(text: &str) -> Self {
        let mut lines = Self::default();
        lines.extend(text.encode_utf16());
        lines
    }

    /// Takes in more of the script.
    pub fn extend(&mut self, units: impl Iterator<Item = u16>) {
        for unit in units {
            if matches!(unit, LINE_FEED | RETURN | 0x2028 | 0x2029) {
                self.end_line(self.length, unit);
            }
            self.length += 1;
        }
    }

    /// The same, for units that take a byte each.
    pub fn extend_latin1(&mut self, units: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', units) {
            self.end_line(self.length + at as u32, units[at].into());
        }
        self.length += units.len() as u32;
    }

    fn end_line(&mut self, offset: u32, unit: u16) {
        if unit == LINE_FEED && self.after_return == Some(offset) {
            self.starts.pop();
        } else if unit == RETURN {
            self.after_return = Some(offset + 1);
        }
        self.starts.push(offset + 1);
    }

    /// The line and the column of an offset.
    pub fn place_of(&self, offset: u32) -> Place {
        let line = self.starts.partition_point(|&start| start <= offset);
        (line as u32, offset - self.starts[line - 1] + 1)
    }
}

/// The scripts of this machine, each read when it is first needed.
pub(super) struct ScriptLines(BoundedCache<Rc<str>, Option<Rc<LineStarts>>>);

impl Default for ScriptLines {
    fn default() -> Self {
        Self(BoundedCache::new(MAX_SCRIPTS))
    }
}

impl ScriptLines {
    pub fn of(&mut self, script: &Rc<str>) -> Option<Rc<LineStarts>> {
        self.0.get(script.clone()).unwrap_or_else(|| {
            let path = Some(Path::new(&**script)).filter(|path| path.is_absolute());
            let bytes = path.and_then(|path| super::source_map::read(path).ok().flatten());
            let starts = bytes.map(|bytes| Rc::new(LineStarts::of(&String::from_utf8_lossy(&bytes))));
            self.0.insert(script.clone(), starts.clone());
            starts
        })
    }
}

#[cfg(test)]
mod tests {
    use super::LineStarts;

    #[test]
    fn offsets_count_utf_16_units_and_lines_end_as_in_javascript() {
        let starts = LineStarts::of("a\r\n\u{1f600}b\u{2028}c\rd\n");
        for (offset, place) in [(0, (1, 1)), (2, (1, 3)), (5, (2, 3)), (7, (3, 1)), (9, (4, 1))] {
            assert_eq!(starts.place_of(offset), place);
        }
    }

    #[test]
    fn a_line_may_end_across_two_parts_of_a_script() {
        let mut starts = LineStarts::default();
        starts.extend_latin1(b"a\r");
        starts.extend_latin1(b"\nb\n\nc");
        assert_eq!([3, 6].map(|offset| starts.place_of(offset)), [(2, 1), (4, 1)]);
    }
}
