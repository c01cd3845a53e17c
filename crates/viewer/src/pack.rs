//! Data made small enough for a page. `web/src/data/unpack.ts` reads it.

use base64::prelude::{BASE64_STANDARD, Engine};
use libdeflater::{CompressionLvl, Compressor};
use serde::Serialize;
use std::io;

/// Base64 of a zlib stream, which a browser can inflate by itself.
#[derive(Serialize)]
pub(crate) struct Packed(String);

impl Packed {
    fn bytes(bytes: &[u8]) -> io::Result<Self> {
        // Higher levels take several times as long, and the user is waiting.
        let mut compressor = Compressor::new(CompressionLvl::new(2).unwrap_or_default());
        let mut packed = vec![0; compressor.zlib_compress_bound(bytes.len())];
        let length = compressor.zlib_compress(bytes, &mut packed).map_err(io::Error::other)?;
        Ok(Self(BASE64_STANDARD.encode(&packed[..length])))
    }

    pub fn json(value: &impl Serialize) -> io::Result<Self> {
        Self::bytes(&serde_json::to_vec(value)?)
    }
}

/// Columns, each a count and then that many LEB128 numbers.
#[derive(Default)]
pub(crate) struct Columns(Vec<u8>);

impl Columns {
    pub fn plain(&mut self, values: impl ExactSizeIterator<Item = u64>) {
        for mut value in std::iter::once(values.len() as u64).chain(values) {
            while value > 127 {
                self.0.push(value as u8 | 128);
                value >>= 7;
            }
            self.0.push(value as u8);
        }
    }

    /// Each number as the difference from the one before.
    pub fn differences(&mut self, values: impl ExactSizeIterator<Item = u64>) {
        let mut last = 0;
        self.plain(values.map(|value| difference(&mut last, value)));
    }

    pub fn pack(&self) -> io::Result<Packed> {
        Packed::bytes(&self.0)
    }
}

/// From `last` to `value`, which becomes the last. Small negative numbers are made short by a zigzag.
pub(crate) fn difference(last: &mut u64, value: u64) -> u64 {
    let step = exact(value) as i64 - std::mem::replace(last, exact(value)) as i64;
    ((step << 1) ^ (step >> 63)) as u64
}

/// A script adds up differences exactly only below 2^53.
fn exact(value: u64) -> u64 {
    value.min(1 << 51)
}
