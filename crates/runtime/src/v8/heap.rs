//! Reads V8's objects from a process that goes on running. Any pointer may be stale, so nothing is trusted.

use super::layout::Layout;
use crate::{LiveMemory, MemoryRegion};
use calor_unwind::ProcessAddress;

/// Where a `Map` has the instance type of its objects.
const MAP_TYPE: u64 = 12;
/// Where an array has its length, and its first element.
pub(super) const ARRAY_LENGTH: u64 = 8;
pub(super) const ARRAY_DATA: u64 = 16;
/// No table of one function is longer.
const MAX_ARRAY_BYTES: u64 = 4 << 20;

/// Strings have the instance types below this, whose bits say how they are stored.
const FIRST_NON_STRING: u16 = 0x80;
const REPRESENTATION: u16 = 0x07;
const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 0x08;
/// An external string that does not keep the address of its characters.
const UNCACHED: u16 = 0x10;
/// What follows a string's length: its characters, or up to two fields that lead to them.
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
const MAX_STRING_PARTS: usize = 10_000;
const CHUNK_UNITS: u64 = 128 << 10;
/// Longer names are cut.
const MAX_NAME_UNITS: u64 = 4096;

/// The address of an object, without its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object(pub u64);

impl Object {
    /// What a strong or a weak pointer leads to. `None` for a word that cannot be either.
    pub fn from_word(word: u64) -> Option<Self> {
        (word & 5 == 1 && (1 << 16..1 << 48).contains(&word)).then_some(Self(word & !7))
    }

    /// A strong pointer to it.
    pub fn tagged(self) -> u64 {
        self.0 + 1
    }
}

/// The value of a small integer, which lies in the upper half of its word.
fn small_integer(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

/// Some of a string's UTF-16 units.
pub(super) enum Units<'a> {
    Narrow(&'a [u8]),
    Wide(&'a [[u8; 2]]),
}

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub layout: &'a Layout,
    pub memory: &'a dyn LiveMemory,
}

impl Heap<'_> {
    pub fn region(self, start: u64, length: u64) -> Option<MemoryRegion> {
        let mut bytes = vec![0; length as usize];
        (self.memory.read(ProcessAddress(start), &mut bytes) == bytes.len())
            .then_some(MemoryRegion { start, bytes })
    }

    pub fn word(self, object: Object, offset: u64) -> Option<u64> {
        self.memory.word(ProcessAddress(object.0 + offset))
    }

    pub fn integer(self, object: Object, offset: u64) -> Option<i32> {
        small_integer(self.word(object, offset)?)
    }

    /// The same, of a field that cannot be negative.
    pub fn count(self, object: Object, offset: u64) -> Option<u64> {
        self.integer(object, offset)?.try_into().ok()
    }

    pub fn field(self, object: Object, offset: u64) -> Option<Object> {
        Object::from_word(self.word(object, offset)?)
    }

    pub fn type_of(self, object: Object) -> Option<u16> {
        // The collector leaves an object's new address in place of its map, and that has no tag.
        Some(self.word(self.field(object, 0)?, MAP_TYPE)? as u16)
    }

    pub fn typed_field(self, object: Object, offset: u64, kind: u16) -> Option<Object> {
        self.field(object, offset).filter(|&field| self.type_of(field) == Some(kind))
    }

    /// The contents of an array of bytes, which begin `header` bytes into it.
    pub fn bytes(self, array: Object, header: u64) -> Option<Vec<u8>> {
        let length = self.count(array, ARRAY_LENGTH).filter(|&length| length <= MAX_ARRAY_BYTES)?;
        Some(self.region(array.0 + header, length)?.bytes)
    }

    pub fn is_string(self, object: Object) -> Option<bool> {
        Some(self.type_of(object)? < FIRST_NON_STRING)
    }

    /// Whether it is a string of a kind that [`read_string`](Self::read_string) can read.
    pub fn has_characters(self, object: Object) -> Option<bool> {
        let kind = self.type_of(object)?;
        Some(kind < FIRST_NON_STRING && kind & (REPRESENTATION | UNCACHED) != EXTERNAL | UNCACHED)
    }

    pub fn string_length(self, string: Object) -> Option<u64> {
        Some(self.word(string, 8)? >> 32)
    }

    /// The text in a field, which is empty if that holds a number or an object such as `undefined`.
    pub fn name(self, object: Object, offset: u64) -> Option<String> {
        let word = self.word(object, offset)?;
        let mut text = Vec::new();
        if let Some(string) = Object::from_word(word)
            && self.is_string(string)?
        {
            self.read_string(string, self.string_length(string)?.min(MAX_NAME_UNITS), |units| match units {
                Units::Narrow(units) => text.extend(units.iter().map(|&unit| u16::from(unit))),
                Units::Wide(units) => text.extend(units.iter().map(|&unit| u16::from_le_bytes(unit))),
            })?;
        }
        // If the string has moved meanwhile, something else may have taken its place.
        (self.word(object, offset)? == word).then(|| String::from_utf16_lossy(&text))
    }

    /// Hands the first `length` units of a string to `take`, in order.
    pub fn read_string(self, string: Object, length: u64, mut take: impl FnMut(Units<'_>)) -> Option<()> {
        let mut parts = vec![(string, 0, length)];
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, from, to)) = parts.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|&kind| kind < FIRST_NON_STRING)?;
            if to > self.string_length(string)? {
                return None;
            }
            match kind & REPRESENTATION {
                SEQUENTIAL => self.read_units(string.0 + STRING_FIRST, kind, from, to, &mut take)?,
                EXTERNAL if kind & UNCACHED == 0 => {
                    self.read_units(self.word(string, STRING_SECOND)?, kind, from, to, &mut take)?
                }
                THIN => parts.push((self.field(string, STRING_FIRST)?, from, to)),
                SLICED => {
                    let start = self.count(string, STRING_SECOND)?;
                    parts.push((self.field(string, STRING_FIRST)?, start + from, start + to));
                }
                CONCATENATED => {
                    let first = self.field(string, STRING_FIRST)?;
                    let middle = self.string_length(first)?;
                    if to > middle {
                        parts.push((
                            self.field(string, STRING_SECOND)?,
                            from.saturating_sub(middle),
                            to - middle,
                        ));
                    }
                    if from < middle {
                        parts.push((first, from, to.min(middle)));
                    }
                }
                _ => return None,
            }
        }
        None
    }

    fn read_units(
        self,
        first: u64,
        kind: u16,
        from: u64,
        to: u64,
        take: &mut impl FnMut(Units<'_>),
    ) -> Option<()> {
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for start in (from..to).step_by(CHUNK_UNITS as usize) {
            let bytes =
                self.region(first.checked_add(start * width)?, CHUNK_UNITS.min(to - start) * width)?.bytes;
            take(if width == 1 { Units::Narrow(&bytes) } else { Units::Wide(bytes.as_chunks().0) });
        }
        Some(())
    }
}
