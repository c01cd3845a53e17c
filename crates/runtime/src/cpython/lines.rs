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
