//! Where a field lies in a hit's bytes.

use super::value::Value;
use calor_profile::{Declaration, Shape};

pub(super) struct Field {
    pub name: String,
    pub layout: FieldLayout,
    pub is_pointer: bool,
    pub is_text: bool,
}

/// A declaration without its words, so that it outlives the format.
#[derive(Clone, Copy)]
pub(super) struct FieldLayout(Declaration<'static>);

impl Field {
    pub fn parse(line: &str) -> Option<Self> {
        let declared = Declaration::parse(line)?;
        Some(Self {
            name: declared.name.into(),
            layout: FieldLayout(Declaration { name: "", kind: "", ..declared }),
            is_pointer: declared.is_pointer(),
            is_text: declared.is_text(),
        })
    }
}

impl FieldLayout {
    pub fn is_signed(self) -> bool {
        self.0.is_signed
    }

    /// `None` if the hit is too short.
    pub fn value(self, hit: &[u8]) -> Option<Value<'_>> {
        let bytes = &hit[self.0.range(hit)?];
        let number = integer(bytes, self.0.is_signed).filter(|_| self.0.shape == Shape::Number);
        Some(number.map_or(Value::Bytes(bytes.into()), Value::Number))
    }

    /// The place of an array's item.
    pub fn item(self, index: usize) -> Option<Self> {
        let Shape::Array(Some(length)) = self.0.shape else { return None };
        let size = self.0.size.checked_div(length).filter(|_| index < length)?;
        Some(Self(Declaration { offset: self.0.offset + index * size, size, shape: Shape::Number, ..self.0 }))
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
