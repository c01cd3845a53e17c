//! Finds an instruction's line in its code object's table. CPython describes the formats in
//! `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.

use super::layout::LineFormat;

/// The line of the instruction `offset` bytes into the bytecode. `None` if the compiler gave it no line.
pub(super) fn line_at(format: LineFormat, table: &[u8], first_line: u32, offset: u64) -> Option<u32> {
    let distance = match format {
        LineFormat::Lnotab => Some(in_lnotab(table, offset)),
        LineFormat::Ranges => in_ranges(table, offset),
        LineFormat::Locations => in_locations(table, offset),
    };
    u32::try_from(i64::from(first_line) + distance?).ok()
}

/// Each pair is the distance to the start of a line, in bytes and in lines.
fn in_lnotab(table: &[u8], offset: u64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            break;
        }
        line += i64::from(lines.cast_signed());
    }
    line
}

/// Each pair is the length of a range, and its distance in lines from the last that had one.
fn in_ranges(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let has_line = lines.cast_signed() != NO_LINE;
        if has_line {
            line += i64::from(lines.cast_signed());
        }
        end += u64::from(bytes);
        if offset < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// Only the first byte of an entry has its top bit set. It has the entry's kind, and its length in instructions.
fn in_locations(table: &[u8], offset: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    for (at, &first) in table.iter().enumerate().filter(|(_, byte)| *byte & 0x80 != 0) {
        let kind = first >> 3 & 15;
        line += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => signed_varint(&table[at + 1..]),
            _ => 0,
        };
        end += 2 * u64::from((first & 7) + 1);
        if offset < end {
            return (kind != NO_LINE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, the lowest first, and the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (&byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where each line begins in a function that starts on line 10.
    fn starts(format: LineFormat, table: &[u8], bytecode_len: u64) -> Vec<(u64, Option<u32>)> {
        let mut lines: Vec<_> =
            (0..bytecode_len).step_by(2).map(|at| (at, line_at(format, table, 10, at))).collect();
        lines.dedup_by_key(|(_, line)| *line);
        lines
    }

    /// The tables are those of one function with a loop, a handler and 200 empty lines. The lines are what each
    /// version's `dis.findlinestarts` or `co_lines` gave.
    #[test]
    fn each_format_gives_the_lines_that_python_does() {
        let known = |lines: &[(u64, u32)]| -> Vec<_> {
            lines.iter().map(|&(at, line)| (at, Some(line).filter(|&line| line > 0))).collect()
        };
        assert_eq!(
            starts(LineFormat::Lnotab, &[0, 1, 2, 1, 8, 1, 14, 127, 0, 74, 12, 1, 6, 1], 46),
            known(&[(0, 11), (2, 12), (10, 13), (24, 214), (36, 215), (42, 216)])
        );
        let ranges = [2, 1, 8, 1, 10, 1, 2, 255, 0, 127, 4, 77, 12, 254, 2, 1, 4, 1, 2, 254];
        assert_eq!(
            starts(LineFormat::Ranges, &ranges, 46),
            known(&[
                (0, 11),
                (2, 12),
                (10, 13),
                (20, 12),
                (22, 216),
                (26, 214),
                (38, 215),
                (40, 216),
                (44, 214)
            ])
        );
        let locations = [
            128, 0, 240, 2, 76, 3, 5, 13, 219, 17, 18, 136, 65, 217, 12, 13, 136, 97, 142, 68, 241, 3, 0, 18,
            19, 240, 88, 6, 0, 12, 13, 128, 72, 248, 244, 5, 0, 12, 13, 243, 0, 1, 5, 13, 216, 8, 12, 216,
            11, 12, 128, 72, 240, 5, 1, 5, 13, 250,
        ];
        let before_handler = [(0, 10), (2, 11), (4, 12), (14, 13), (34, 12), (38, 216)];
        let in_handler = [(42, 0), (44, 214), (62, 215), (64, 216), (68, 214), (70, 0)];
        assert_eq!(
            starts(LineFormat::Locations, &locations, 76),
            known(&[before_handler, in_handler].concat())
        );
    }
}
