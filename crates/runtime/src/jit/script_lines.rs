//! Turns V8's offsets in a script into lines and columns, by reading the script's file.

use calor_binary::BoundedCache;
use std::path::Path;
use std::rc::Rc;

/// Bounds the cache at some tens of megabytes.
const MAX_SCRIPTS: usize = 4000;

/// Where each line of a script starts, in the UTF-16 units that V8 counts.
pub(super) struct LineStarts(Vec<u32>);

impl LineStarts {
    fn of(text: &str) -> Self {
        let (mut starts, mut offset, mut characters) = (vec![0], 0, text.chars().peekable());
        while let Some(character) = characters.next() {
            offset += character.len_utf16() as u32;
            let is_lone_return = character == '\r' && characters.peek() != Some(&'\n');
            if is_lone_return || ['\n', '\u{2028}', '\u{2029}'].contains(&character) {
                starts.push(offset);
            }
        }
        Self(starts)
    }

    /// The line and the column of an offset. Both count from 1.
    pub fn place_of(&self, offset: u32) -> (u32, u32) {
        let line = self.0.partition_point(|&start| start <= offset);
        (line as u32, offset - self.0[line - 1] + 1)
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
}
