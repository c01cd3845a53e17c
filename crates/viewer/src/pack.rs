//! Compresses data as it is written. `web/src/data/unpack.ts` reads it.

use crate::data::{Column, Packed};
use crate::varint;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use std::io::{self, Write};

/// Higher levels take several times as long, and the user is waiting.
const LEVEL: u32 = 2;
/// How many bytes of a column are compressed at a time.
const BUFFER_BYTES: usize = 64 << 10;
/// A script adds up differences exactly only below 2^53.
const MAX_DELTA_VALUE: u64 = 1 << 51;

fn compressor() -> ZlibEncoder<Vec<u8>> {
    ZlibEncoder::new(Vec::new(), Compression::new(LEVEL))
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<Packed> {
    let mut compressor = compressor();
    compressor.write_all(&serde_json::to_vec(value)?)?;
    compressor.finish().map(Packed)
}

/// Makes a [`Column`] a number at a time, and holds only the compressed bytes.
pub(crate) struct ColumnWriter {
    compressor: ZlibEncoder<Vec<u8>>,
    buffer: Vec<u8>,
    length: usize,
    /// The last number, in a column of differences.
    last: Option<u64>,
}

impl ColumnWriter {
    pub fn plain() -> Self {
        Self { compressor: compressor(), buffer: Vec::new(), length: 0, last: None }
    }

    /// A column that stores each number as the difference from the one before.
    pub fn delta() -> Self {
        Self { last: Some(0), ..Self::plain() }
    }

    pub fn push(&mut self, mut value: u64) -> io::Result<()> {
        if let Some(last) = &mut self.last {
            let exact = value.min(MAX_DELTA_VALUE);
            value = varint::delta(*last, exact);
            *last = exact;
        }
        varint::put(&mut self.buffer, value);
        self.length += 1;
        if self.buffer.len() >= BUFFER_BYTES {
            self.compressor.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Column> {
        self.compressor.write_all(&self.buffer)?;
        Ok(Column {
            length: self.length,
            is_delta: self.last.is_some(),
            bytes: Packed(self.compressor.finish()?),
        })
    }

    /// Pushes all of `values`, and finishes.
    pub fn write(mut self, values: impl IntoIterator<Item = u64>) -> io::Result<Column> {
        for value in values {
            self.push(value)?;
        }
        self.finish()
    }
}
