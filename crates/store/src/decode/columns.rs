//! Bytes as chunks, and chunks as lists.

use crate::chunks::{TAG_COUNT, Tag};
use serde::Deserialize;

/// The chunks of one payload, by tag. One that is absent is empty.
pub(crate) struct Chunks<'a>([&'a [u8]; TAG_COUNT]);

impl<'a> Chunks<'a> {
    pub fn split(mut payload: &'a [u8]) -> Option<Self> {
        let mut chunks = [&[][..]; TAG_COUNT];
        while !payload.is_empty() {
            let ((tag, bytes), rest): ((usize, &[u8]), _) = postcard::take_from_bytes(payload).ok()?;
            if let Some(known) = chunks.get_mut(tag) {
                *known = bytes;
            }
            payload = rest;
        }
        Some(Self(chunks))
    }

    pub fn bytes(&self, tag: Tag) -> &'a [u8] {
        self.0[tag as usize]
    }

    pub fn has(&self, tag: Tag) -> bool {
        !self.bytes(tag).is_empty()
    }

    /// serde grows a vector as its items arrive, so a false count cannot ask for memory.
    pub fn value<T: Deserialize<'a>>(&self, tag: Tag) -> Option<T> {
        postcard::from_bytes(self.bytes(tag)).ok()
    }

    /// A list whose chunk is left out when it is empty.
    pub fn optional<T: Deserialize<'a>>(&self, tag: Tag) -> Option<Vec<T>> {
        if self.has(tag) { self.value(tag) } else { Some(Vec::new()) }
    }

    /// A column of numbers. It claims no more of them than it has bytes.
    pub fn numbers(&self, tag: usize) -> Option<Numbers<'a>> {
        let mut numbers = Numbers { rest: self.0[tag], len: 0, sum: 0 };
        numbers.len = usize::try_from(numbers.next()?).ok().filter(|&len| len <= numbers.rest.len())?;
        Some(numbers)
    }

    /// A column that must have `len` numbers.
    pub fn exactly(&self, len: usize, tag: usize) -> Option<Numbers<'a>> {
        self.numbers(tag).filter(|numbers| numbers.len == len)
    }
}

/// A column of numbers that is being read. Columns are read side by side, and never held as vectors.
pub(crate) struct Numbers<'a> {
    rest: &'a [u8],
    /// How many numbers the whole column has.
    pub len: usize,
    sum: u64,
}

impl Numbers<'_> {
    #[inline(always)]
    pub fn next(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let (&byte, rest) = self.rest.split_first()?;
            self.rest = rest;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    /// The next value of a column that holds zigzag-coded differences.
    #[inline(always)]
    pub fn next_sum(&mut self) -> Option<u64> {
        let code = self.next()?;
        self.sum = self.sum.wrapping_add((code >> 1) ^ (code & 1).wrapping_neg());
        Some(self.sum)
    }
}

/// What a stored number stands for.
#[inline(always)]
pub(super) fn pick<T: Copy>(values: &[T], number: u64) -> Option<T> {
    values.get(usize::try_from(number).ok()?).copied()
}
