//! Where a field lies in a hit's bytes.

use super::expression::Value;

pub(super) struct Field {
    pub name: String,
    pub place: Place,
    pub is_pointer: bool,
    pub is_text: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    offset: usize,
    size: usize,
    shape: Shape,
    pub is_signed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Number,
    /// Of this many items, if the declaration says. One of no size takes the rest of the hit.
    Array(Option<usize>),
    /// `__data_loc`: a 16-bit offset from the start of the hit, and a 16-bit length.
    Dynamic,
    /// `__rel_loc`: the same, with an offset from the end of this field.
    Relative,
}

impl Field {
    /// Reads `field:DECLARATION; offset:N; size:N; signed:N;`.
    pub fn parse(line: &str) -> Option<Self> {
        let (declaration, rest) = line.trim_start().strip_prefix("field:")?.split_once(';')?;
        let number =
            |key| rest.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u16>().ok());
        let array = declaration.strip_suffix(']').and_then(|it| it.rsplit_once('['));
        let (kind, name) = array.map_or(declaration, |(start, _)| start).rsplit_once([' ', '*'])?;
        let shape = match array {
            _ if kind.starts_with("__data_loc") => Shape::Dynamic,
            _ if kind.starts_with("__rel_loc") => Shape::Relative,
            Some((_, length)) => Shape::Array(length.parse().ok()),
            None => Shape::Number,
        };
        let (offset, size) = (number("offset:")?.into(), number("size:")?.into());
        Some(Self {
            name: name.into(),
            place: Place { offset, size, shape, is_signed: number("signed:") == Some(1) },
            is_pointer: declaration.contains('*'),
            is_text: kind.contains("char") && !kind.contains("unsigned"),
        })
    }
}

impl Place {
    /// `None` if the hit is too short.
    pub fn value(self, hit: &[u8]) -> Option<Value<'_>> {
        let rest = hit.get(self.offset..)?;
        let bytes = rest.get(..self.size)?;
        let elsewhere = |base: usize| {
            let word = integer(bytes, false)? as usize;
            hit.get(base + (word & 0xffff)..)?.get(..word >> 16)
        };
        Some(match self.shape {
            Shape::Number => integer(bytes, self.is_signed).map_or(Value::Bytes(bytes.into()), Value::Number),
            Shape::Array(_) => Value::Bytes(if self.size == 0 { rest } else { bytes }.into()),
            Shape::Dynamic => Value::Bytes(elsewhere(0)?.into()),
            Shape::Relative => Value::Bytes(elsewhere(self.offset + self.size)?.into()),
        })
    }

    /// The place of an array's item.
    pub fn item(self, index: usize) -> Option<Self> {
        let Shape::Array(Some(length)) = self.shape else { return None };
        let size = self.size.checked_div(length).filter(|_| index < length)?;
        Some(Self { offset: self.offset + index * size, size, shape: Shape::Number, ..self })
    }
}

/// A little-endian number of one of C's sizes.
pub(super) fn integer(bytes: &[u8], is_signed: bool) -> Option<i64> {
    let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte));
    [1, 2, 4, 8].contains(&bytes.len()).then(|| narrowed(number, 8 * bytes.len() as u32, is_signed))
}

/// What a cast to a type of `bits` makes of a number.
pub(super) fn narrowed(number: i64, bits: u32, is_signed: bool) -> i64 {
    let high = number << (64 - bits);
    if is_signed { high >> (64 - bits) } else { (high as u64 >> (64 - bits)) as i64 }
}
