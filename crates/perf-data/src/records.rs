//! Cuts the data into records, and unpacks those that hold others.

use crate::Error;
use crate::format::{Cursor, header_of, user};
use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;
use zstd::stream::raw::{Decoder, Operation};

const CHUNK_SIZE: usize = 256 << 10;
/// Only simpleperf's list of kernel symbols comes near this.
const MAX_RECORD: usize = 256 << 20;
/// Copies of a stack that never changes pack to about a two-thousandth.
const MAX_EXPANSION: u64 = 10_000;

/// A stretch of the data. Whoever needs a record for longer keeps its chunk, and does not copy it.
pub(crate) type Chunk = Arc<Vec<u8>>;

/// A whole record, header included, where it lies.
#[derive(Clone, Copy)]
pub(crate) struct RawRecord<'a> {
    pub chunk: &'a Chunk,
    /// Its place in the chunk.
    pub start: usize,
    pub bytes: &'a [u8],
}

/// Finds the records in bytes that arrive in pieces.
#[derive(Default)]
struct Splitter {
    chunk: Chunk,
    /// Where the part of the chunk begins that is not yet a whole record.
    unread: usize,
    /// Earlier chunks that others had kept, oldest first. Reusing them spares the page faults of new ones.
    lent: VecDeque<Chunk>,
    /// What is left of a payload that follows its record without being counted in its size.
    skip: u64,
    is_broken: bool,
}

impl Splitter {
    /// The unread bytes, for more to be appended.
    fn buffer(&mut self) -> &mut Vec<u8> {
        let unread = std::mem::take(&mut self.unread);
        if let Some(bytes) = Arc::get_mut(&mut self.chunk) {
            bytes.drain(..unread);
        } else {
            let mut next = self.lent.pop_front_if(|chunk| Arc::strong_count(chunk) == 1).unwrap_or_default();
            let bytes = Arc::make_mut(&mut next);
            bytes.clear();
            bytes.extend_from_slice(&self.chunk[unread..]);
            self.lent.push_back(std::mem::replace(&mut self.chunk, next));
        }
        Arc::make_mut(&mut self.chunk)
    }

    /// Visits the records that are whole by now.
    fn split(&mut self, mut visit: impl FnMut(RawRecord<'_>) -> Result<(), Error>) -> Result<(), Error> {
        while !self.is_broken {
            let skipped = self.skip.min((self.chunk.len() - self.unread) as u64);
            self.unread += skipped as usize;
            self.skip -= skipped;
            let (start, rest) = (self.unread, &self.chunk[self.unread..]);
            let Some(size) = record_size(rest) else { break };
            self.is_broken = !(8..=MAX_RECORD).contains(&size);
            let Some(bytes) = rest.get(..size).filter(|_| !self.is_broken) else { break };
            if header_of(bytes).0 == user::AUXTRACE {
                self.skip = Cursor(&bytes[8..]).u64().unwrap_or(0);
            }
            self.unread += size;
            visit(RawRecord { chunk: &self.chunk, start, bytes })?;
        }
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.unread == self.chunk.len() && self.skip == 0 && !self.is_broken
    }
}

/// The size of the record that `bytes` start with. `None` if they are too few to tell.
#[inline]
fn record_size(bytes: &[u8]) -> Option<usize> {
    let &[.., low, high] = bytes.first_chunk::<8>()?;
    let (kind, misc) = header_of(bytes);
    let upper = if user::SIMPLEPERF.contains(&kind) { usize::from(misc) << 16 } else { 0 };
    let size = upper | usize::from(u16::from_le_bytes([low, high]));
    // perf's tracing data follows its record without being counted. Early simpleperf's lies within.
    if kind == user::TRACING_DATA && (12..=16).contains(&size) {
        let payload = Cursor(&bytes[8..]).u32()?;
        return Some(size + (payload as usize).next_multiple_of(8));
    }
    Some(size)
}

/// Visits the records as they lie in the file. False if it ends in the middle of one, or one has no size.
pub(crate) fn for_each_packed(
    mut data: impl Read,
    mut visit: impl FnMut(RawRecord<'_>) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut splitter = Splitter::default();
    while !splitter.is_broken {
        let buffer = splitter.buffer();
        let wanted = CHUNK_SIZE.saturating_sub(buffer.len()).max(CHUNK_SIZE / 2);
        buffer.reserve(wanted);
        if data.by_ref().take(wanted as u64).read_to_end(buffer)? == 0 {
            break;
        }
        splitter.split(&mut visit)?;
    }
    Ok(splitter.is_whole())
}

/// The same, with the contents of compressed and of split records in their place.
pub(crate) fn for_each(
    data: impl Read,
    mut visit: impl FnMut(RawRecord<'_>) -> Result<(), Error>,
) -> Result<bool, Error> {
    let mut pieces = Splitter::default();
    let mut visit = |record: RawRecord<'_>| match header_of(record.bytes).0 {
        user::SPLIT if pieces.chunk.len() > MAX_RECORD => {
            Err(Error::Invalid("a record is over the limit of 256 MB"))
        }
        user::SPLIT => {
            pieces.buffer().extend(&record.bytes[8..]);
            Ok(())
        }
        user::SPLIT_END => std::mem::take(&mut pieces).split(&mut visit),
        _ => visit(record),
    };
    let mut unpacker = None;
    let is_whole = for_each_packed(data, |record| {
        let mut payload = Cursor(&record.bytes[8..]);
        let packed = match header_of(record.bytes).0 {
            user::COMPRESSED => payload.0,
            user::COMPRESSED2 => {
                payload.u64().and_then(|size| payload.bytes(size as usize)).unwrap_or_default()
            }
            _ => return visit(record),
        };
        let unpacker = match &mut unpacker {
            Some(unpacker) => unpacker,
            None => unpacker.insert(Unpacker::new()?),
        };
        unpacker.feed(packed, &mut visit)
    })?;
    Ok(is_whole && unpacker.is_none_or(|unpacker| unpacker.splitter.is_whole()))
}

/// All compressed records together are one zstd stream, and a record may lie across two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    splitter: Splitter,
    buffer: Vec<u8>,
    /// How many more bytes may come out.
    allowance: u64,
}

impl Unpacker {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            splitter: Splitter::default(),
            buffer: vec![0; CHUNK_SIZE],
            allowance: MAX_RECORD as u64,
        })
    }

    fn feed(
        &mut self,
        mut packed: &[u8],
        mut visit: impl FnMut(RawRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.allowance += MAX_EXPANSION * packed.len() as u64;
        while !self.splitter.is_broken {
            let Ok(status) = self.decoder.run_on_buffers(packed, &mut self.buffer) else {
                self.splitter.is_broken = true;
                break;
            };
            let left = self.allowance.checked_sub(status.bytes_written as u64);
            self.allowance =
                left.ok_or(Error::Invalid("it unpacks to over 10,000 times its size, which is the limit"))?;
            packed = &packed[status.bytes_read..];
            self.splitter.buffer().extend_from_slice(&self.buffer[..status.bytes_written]);
            self.splitter.split(&mut visit)?;
            if packed.is_empty() && status.bytes_written < CHUNK_SIZE {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_that_lie_across_chunks_stay_as_they_were_while_their_chunks_are_kept() {
        let record = |number: u8| [&[9, 0, 0, 0, 0, 0, 0x08, 0x27][..], &[number; 9984]].concat();
        let data: Vec<u8> = (0..200).flat_map(record).collect();
        let mut kept = VecDeque::new();
        let check =
            |(chunk, start, number): (Chunk, usize, u8)| assert!(chunk[start..].starts_with(&record(number)));
        let mut count = 0;
        let keep = |found: RawRecord<'_>| {
            kept.push_back((found.chunk.clone(), found.start, count));
            count += 1;
            if kept.len() > 60 {
                check(kept.pop_front().unwrap());
            }
            Ok(())
        };
        assert!(for_each(&data[..], keep).unwrap());
        assert_eq!(count, 200);
        assert!(!for_each(&data[..data.len() - 1], |_| Ok(())).unwrap());
    }
}
