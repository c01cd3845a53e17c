//! Chunks as bytes.

use crate::chunks::Tag;
use calor_profile::Id;
use serde::Serialize;
use std::io;

/// The chunks of one payload, each with its tag and its length in front.
#[derive(Default)]
pub(crate) struct Columns {
    pub chunks: Vec<Vec<u8>>,
}

#[inline]
fn push_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

impl Columns {
    /// A chunk whose content is given in parts.
    pub fn put_bytes(&mut self, tag: usize, parts: &[&[u8]]) {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let mut chunk = Vec::with_capacity(size + 16);
        push_number(&mut chunk, tag as u64);
        push_number(&mut chunk, size as u64);
        for part in parts {
            chunk.extend_from_slice(part);
        }
        self.chunks.push(chunk);
    }

    pub fn put_value(&mut self, tag: Tag, value: &impl Serialize) -> io::Result<()> {
        self.put_bytes(tag as usize, &[&postcard::to_stdvec(value).map_err(io::Error::other)?]);
        Ok(())
    }

    pub fn put_list<T: Serialize>(
        &mut self,
        tag: Tag,
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        self.put_value(tag, &values.into_iter().collect::<Vec<T>>())
    }

    /// A list whose chunk is left out if it is empty.
    pub fn put_optional<T: Serialize>(&mut self, tag: Tag, values: Vec<T>) -> io::Result<()> {
        if values.is_empty() { Ok(()) } else { self.put_value(tag, &values) }
    }

    pub fn put_numbers(&mut self, tag: usize, numbers: impl Iterator<Item = u64>) {
        let (mut count, mut content) = (0, Vec::with_capacity(numbers.size_hint().0));
        for number in numbers {
            push_number(&mut content, number);
            count += 1;
        }
        let mut prefix = Vec::new();
        push_number(&mut prefix, count);
        self.put_bytes(tag, &[&prefix, &content]);
    }

    /// Stores each number as its zigzag-coded distance from the one before it.
    pub fn put_differences(&mut self, tag: usize, numbers: impl Iterator<Item = u64>) {
        let mut last = 0;
        let differences = numbers.map(|number| difference(&mut last, number));
        self.put_numbers(tag, differences.map(|difference| (difference << 1 ^ difference >> 63) as u64));
    }
}

/// The distance from `last` to `number`, which then becomes `last`.
#[inline]
pub(super) fn difference(last: &mut u64, number: u64) -> i64 {
    number.wrapping_sub(std::mem::replace(last, number)) as i64
}

/// Numbers the rows of a table in the order of their first use, and so leaves out the unused.
pub(super) struct Numbering<I> {
    /// For each row, its number as an id.
    numbers: Vec<Option<I>>,
    pub used: Vec<I>,
}

impl<I: Id> Numbering<I> {
    pub fn new(table_len: usize) -> Self {
        Self { numbers: vec![None; table_len], used: Vec::new() }
    }

    #[inline]
    pub fn number(&mut self, id: I) -> u64 {
        let number = self.numbers[id.index()].get_or_insert_with(|| {
            self.used.push(id);
            I::at(self.used.len() - 1)
        });
        number.index() as u64
    }
}
