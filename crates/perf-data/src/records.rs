//! Cuts the data into records, and unpacks those that hold others.

use crate::Error;
use crate::format::{Cursor, header_of, user};
use std::io::{self, Read};
use zstd::stream::raw::{Decoder, Operation};

const CHUNK: usize = 256 << 10;
/// Only simpleperf's list of kernel symbols comes near this.
const MAX_RECORD: usize = 256 << 20;
/// Copies of a stack that never changes pack to about a two-thousandth.
const MAX_EXPANSION: u64 = 10_000;

/// Bytes that have arrived, of which the last may be part of a record.
#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    /// What is left of a payload that follows its record without being counted in its size.
    skip: u64,
    is_broken: bool,
}

impl Pending {
    fn drain(&mut self, mut visit: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let mut rest = &self.bytes[..];
        loop {
            let skipped = self.skip.min(rest.len() as u64);
            (rest, self.skip) = (&rest[skipped as usize..], self.skip - skipped);
            let Some(&[.., low, high]) = rest.first_chunk::<8>() else { break };
            let (kind, misc) = header_of(rest);
            let upper = if user::SIMPLEPERF.contains(&kind) { usize::from(misc) << 16 } else { 0 };
            let mut size = upper | usize::from(u16::from_le_bytes([low, high]));
            // perf's tracing data follows its record without being counted. Early simpleperf's lies within.
            if kind == user::TRACING_DATA && (12..=16).contains(&size) {
                let Some(payload) = Cursor(&rest[8..]).u32() else { break };
                size += (payload as usize).next_multiple_of(8);
            }
            self.is_broken |= !(8..=MAX_RECORD).contains(&size);
            let Some(record) = rest.split_off(..size).filter(|_| !self.is_broken) else { break };
            self.skip = match kind {
                user::AUXTRACE => Cursor(&record[8..]).u64().unwrap_or(0),
                _ => 0,
            };
            visit(record)?;
        }
        let done = self.bytes.len() - rest.len();
        self.bytes.drain(..done);
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.bytes.is_empty() && self.skip == 0 && !self.is_broken
    }
}

/// Visits the records as they lie in the file. False if it ends in the middle of one, or one has no size.
pub(crate) fn for_each_packed(
    mut data: impl Read,
    mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut pending = Pending::default();
    while !pending.is_broken && data.by_ref().take(CHUNK as u64).read_to_end(&mut pending.bytes)? > 0 {
        pending.drain(&mut visit)?;
    }
    Ok(pending.is_whole())
}

/// The same, with the contents of compressed and of split records in their place.
pub(crate) fn for_each(
    data: impl Read,
    mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut split = Pending::default();
    let mut visit = |record: &[u8]| match header_of(record).0 {
        user::SPLIT if split.bytes.len() > MAX_RECORD => {
            Err(Error::Invalid("a record is over the limit of 256 MB"))
        }
        user::SPLIT => {
            split.bytes.extend(&record[8..]);
            Ok(())
        }
        user::SPLIT_END => std::mem::take(&mut split).drain(&mut visit),
        _ => visit(record),
    };
    let mut unpacker = None;
    let is_whole = for_each_packed(data, |record| {
        let mut payload = Cursor(&record[8..]);
        let packed = match header_of(record).0 {
            user::COMPRESSED => payload.0,
            user::COMPRESSED2 => {
                payload.u64().and_then(|size| payload.bytes(size as usize)).unwrap_or_default()
            }
            _ => return visit(record),
        };
        match &mut unpacker {
            Some(unpacker) => unpacker,
            None => unpacker.insert(Unpacker::new()?),
        }
        .feed(packed, &mut visit)
    })?;
    Ok(is_whole && unpacker.is_none_or(|unpacker| unpacker.pending.is_whole()))
}

/// All compressed records together are one zstd stream, and a record may lie across two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    pending: Pending,
    buffer: Vec<u8>,
    /// How many more bytes may come out.
    allowance: u64,
}

impl Unpacker {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            pending: Pending::default(),
            buffer: vec![0; CHUNK],
            allowance: MAX_RECORD as u64,
        })
    }

    fn feed(
        &mut self,
        mut packed: &[u8],
        mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.allowance += MAX_EXPANSION * packed.len() as u64;
        while !self.pending.is_broken {
            let Ok(status) = self.decoder.run_on_buffers(packed, &mut self.buffer) else {
                self.pending.is_broken = true;
                break;
            };
            let left = self.allowance.checked_sub(status.bytes_written as u64);
            self.allowance =
                left.ok_or(Error::Invalid("it unpacks to over 10,000 times its size, which is the limit"))?;
            packed = &packed[status.bytes_read..];
            self.pending.bytes.extend(&self.buffer[..status.bytes_written]);
            self.pending.drain(&mut visit)?;
            if packed.is_empty() && status.bytes_written < CHUNK {
                break;
            }
        }
        Ok(())
    }
}
