//! Puts records in the order of time, without copying them.
//!
//! A recorder empties each CPU's ring in turn, and then marks the end of a *round*. Nothing that comes after
//! that mark is older than the newest record of the round before.

use crate::Error;
use crate::container::{Container, Ids};
use crate::format::{header_of, user};
use crate::records::{Chunk, RawRecord};
use std::io::{Read, Seek};
use std::sync::Arc;

/// Without rounds, this many bytes count as one.
const MAX_ROUND_BYTES: usize = 64 << 20;
/// Records are handed on once this many more bytes have been read.
const BATCH_BYTES: usize = 512 << 10;

/// Where a record is.
#[derive(Clone, Copy)]
struct Entry {
    time: u64,
    /// Chunks are numbered through the whole file.
    chunk: usize,
    start: u32,
    len: u32,
    attr: Option<u16>,
}

/// Records in the order in which they are to be taken.
pub(super) struct Batch {
    entries: Vec<Entry>,
    chunks: Vec<Chunk>,
    first_chunk: usize,
    /// The ids of events that are known by now.
    pub ids: Arc<Ids>,
}

impl Batch {
    /// Each record, with the position of its attribute unless it belongs to none.
    pub fn records(&self) -> impl Iterator<Item = (&[u8], Option<usize>)> {
        self.entries.iter().map(|entry| {
            let chunk = &self.chunks[entry.chunk - self.first_chunk];
            (&chunk[entry.start as usize..][..entry.len as usize], entry.attr.map(usize::from))
        })
    }
}

/// Reads the records of `file`, and hands them to `deliver` until that returns false. Those that have no time keep
/// their order in the file. The result is false if the data is damaged or cut short.
pub(super) fn read_in_order(
    file: &mut Container<impl Read + Seek>,
    mut deliver: impl FnMut(Batch) -> bool,
) -> Result<bool, Error> {
    let layouts: Vec<_> = file.attrs.iter().map(|attr| attr.layout).collect();
    let mut order = Order::default();
    let is_whole = file.for_each_record(|record, attr, ids| {
        if order.ids.len() != ids.len() {
            order.ids = Arc::new(ids.clone());
        }
        let (kind, _) = header_of(record.bytes);
        let layout = attr.map(|attr| layouts[attr]).filter(|layout| layout.trailer && kind < user::FIRST);
        let time = layout.and_then(|layout| layout.time(record.bytes).ok());
        order.push(record, attr, time.filter(|&time| time != 0 && time != u64::MAX));
        if kind == user::FINISHED_ROUND || order.round_bytes > MAX_ROUND_BYTES {
            order.end_round();
        }
        if order.new_bytes >= BATCH_BYTES && !order.ready.is_empty() && !deliver(order.take_batch()) {
            return Err(Error::Invalid("its records are no longer wanted"));
        }
        Ok(())
    })?;
    order.release_until(u64::MAX);
    deliver(order.take_batch());
    Ok(is_whole)
}

#[derive(Default)]
struct Order {
    /// The records that may still be overtaken.
    held: Vec<Entry>,
    ready: Vec<Entry>,
    chunks: Vec<Chunk>,
    first_chunk: usize,
    /// The earliest chunk that a held record may be in.
    first_held_chunk: usize,
    ids: Arc<Ids>,
    newest_time: u64,
    /// The time of the newest record of the round before.
    safe_time: u64,
    round_bytes: usize,
    /// The bytes that have been read since the last batch.
    new_bytes: usize,
}

impl Order {
    #[inline]
    fn push(&mut self, record: RawRecord<'_>, attr: Option<usize>, time: Option<u64>) {
        if self.chunks.last().is_none_or(|last| !Arc::ptr_eq(last, record.chunk)) {
            self.chunks.push(record.chunk.clone());
            self.round_bytes += record.chunk.capacity();
            self.new_bytes += record.chunk.capacity();
        }
        let entry = Entry {
            time: time.unwrap_or(0),
            chunk: self.first_chunk + self.chunks.len() - 1,
            start: record.start as u32,
            len: record.bytes.len() as u32,
            attr: attr.map(|attr| attr as u16),
        };
        if time.is_none() {
            return self.ready.push(entry);
        }
        if self.held.is_empty() {
            self.first_held_chunk = entry.chunk;
        }
        self.held.push(entry);
        self.newest_time = self.newest_time.max(entry.time);
    }

    fn end_round(&mut self) {
        self.release_until(self.safe_time);
        self.safe_time = self.newest_time;
        self.round_bytes = 0;
    }

    fn release_until(&mut self, time: u64) {
        self.held.sort_by_key(|entry| entry.time);
        let count = self.held.partition_point(|entry| entry.time <= time);
        self.ready.extend(self.held.drain(..count));
        self.first_held_chunk = self.held.iter().map(|entry| entry.chunk).min().unwrap_or(0);
    }

    fn take_batch(&mut self) -> Batch {
        let entries = std::mem::take(&mut self.ready);
        let batch = Batch {
            entries,
            chunks: self.chunks.clone(),
            first_chunk: self.first_chunk,
            ids: self.ids.clone(),
        };
        // The last chunk stays, because more records may come from it.
        let unused = if self.held.is_empty() {
            self.chunks.len().saturating_sub(1)
        } else {
            self.first_held_chunk - self.first_chunk
        };
        self.chunks.drain(..unused);
        self.first_chunk += unused;
        self.new_bytes = 0;
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_be_overtaken_by_one_of_the_next_round_and_ties_keep_their_order() {
        let (mut order, mut batches) = (Order::default(), Vec::new());
        for round in [&[(5, b'c'), (2, b'a')][..], &[(3, b'b'), (9, b'f'), (5, b'd')], &[(7, b'e')]] {
            for &(time, name) in round {
                let chunk = Arc::new(vec![0, name]);
                order.push(RawRecord { chunk: &chunk, start: 1, bytes: &chunk[1..] }, Some(0), Some(time));
            }
            order.end_round();
            batches.push(order.take_batch());
        }
        let text = |batch: &Batch| batch.records().map(|(bytes, _)| char::from(bytes[0])).collect::<String>();
        assert_eq!(batches.iter().map(text).collect::<Vec<_>>(), ["", "abcd", "ef"]);
        assert_eq!(order.chunks.len(), 1);
    }
}
