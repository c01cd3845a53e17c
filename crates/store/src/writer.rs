//! Appends segments to a file, and ends it with its totals and its index.

use crate::block::{Block, BlockKind, Packer};
use crate::decode::decode_block;
use crate::encode::{Part, encode};
use crate::flat::flatten;
use crate::index::Index;
use crate::sum::Sum;
use crate::{FILE_MAGIC, MAX_EVENTS, MAX_PAYLOAD, VERSION};
use calor_profile::{Detail, Profile};
use std::io::{self, Write};

/// A file of this size gets an index, however few samples it has.
const MIN_INDEXED_BYTES: usize = 4 << 20;
/// An index lists at most this many segments, processes and notes, which bounds its memory. That is a day of
/// recording. A longer file gets no index, and is scanned.
const MAX_INDEX_ROWS: usize = 100_000;

/// The totals of each function are given up if they take more memory than this, at some 40,000 functions.
const MAX_FLAT_MEMORY: usize = 24 << 20;

/// The sizes at which a [`Writer`] acts.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// A file with fewer samples is scanned in milliseconds, and gets neither totals nor an index.
    pub min_indexed_samples: usize,
    /// When the totals so far take about this many bytes of memory, they are written out and begun anew.
    pub max_totals_memory: usize,
    /// A profile with more rows is written as several segments, which can be read in parallel.
    pub max_segment_rows: usize,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { min_indexed_samples: 50_000, max_totals_memory: 16 << 20, max_segment_rows: 250_000 }
    }
}

/// Writes a whole profile as a finished file, and returns `out`.
pub fn write<W: Write>(out: W, profile: &Profile) -> io::Result<W> {
    let mut writer = Writer::new(out)?;
    writer.append(profile)?;
    writer.finish()
}

/// Writes a `.calor` file, a segment at a time.
pub struct Writer<W> {
    file: BlockFile<W>,
    thresholds: Thresholds,
    /// `None` once it is clear that the file cannot have an index.
    summary: Option<Summary>,
}

/// What will become the totals and the index.
struct Summary {
    index: Index,
    totals: Sum,
    /// The totals of each function, in the blocks of totals so far. `None` once they have been given up.
    flat: Option<Sum>,
    /// Segments are not added up until the file is large enough to need it, as most never are.
    pending: Vec<Block>,
    samples: usize,
    bytes: usize,
    ends_with_provisional_rows: bool,
}

impl Summary {
    fn is_needed(&self, thresholds: Thresholds) -> bool {
        self.samples >= thresholds.min_indexed_samples || self.bytes >= MIN_INDEXED_BYTES
    }
}

impl<W: Write> Writer<W> {
    /// Starts a file.
    pub fn new(out: W) -> io::Result<Self> {
        Self::with_thresholds(out, Thresholds::default())
    }

    /// The same, with other thresholds than the default ones.
    pub fn with_thresholds(mut out: W, thresholds: Thresholds) -> io::Result<Self> {
        out.write_all(&[&FILE_MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let summary = Summary {
            index: Index { has_totals: true, ..Index::default() },
            totals: Sum::new(Detail::Summary),
            flat: Some(Sum::new(Detail::Summary)),
            pending: Vec::new(),
            samples: 0,
            bytes: 0,
            ends_with_provisional_rows: false,
        };
        let file = BlockFile { out, packer: Packer::new(), identities: crc32fast::Hasher::new() };
        Ok(Self { file, thresholds, summary: Some(summary) })
    }

    /// Appends `profile`, whose frames must be named, and hands it to the system. It becomes one segment, or
    /// several if it is large.
    pub fn append(&mut self, profile: &Profile) -> io::Result<()> {
        self.append_part(Part::whole(profile))?;
        self.file.out.flush()
    }

    fn append_part(&mut self, part: Part<'_>) -> io::Result<()> {
        if part.rows() <= self.thresholds.max_segment_rows.max(1)
            && let Some(segment) = self.file.put(BlockKind::Segment, &encode(part)?.chunks)?
        {
            return self.summarize(part, segment);
        }
        if part.rows() <= 1 {
            return Err(io::Error::other(format!("a segment is over the limit of {} MB", MAX_PAYLOAD >> 20)));
        }
        let (first, second) = part.halves();
        self.append_part(first)?;
        self.append_part(second)
    }

    fn summarize(&mut self, part: Part<'_>, segment: Block) -> io::Result<()> {
        let Some(mut summary) = self.summary.take() else { return Ok(()) };
        summary.index.add(part);
        if summary.index.rows() > MAX_INDEX_ROWS || summary.index.outline.events.len() > MAX_EVENTS {
            return Ok(());
        }
        // A reader keeps each branch, so totals that had them would be as large as the segments.
        summary.index.has_totals &= part.branches.is_empty();
        summary.ends_with_provisional_rows = !part.provisional().is_empty();
        summary.samples += part.samples.len();
        summary.bytes += segment.bytes.len();
        summary.pending.push(segment);
        if summary.is_needed(self.thresholds) {
            // The totals are made from the segment as a reader will find it, and so cannot differ from a scan.
            for segment in std::mem::take(&mut summary.pending) {
                let Some(decoded) = decode_block(&segment, VERSION, Detail::Summary) else { return Ok(()) };
                if summary.index.has_totals {
                    summary.totals.add(decoded);
                }
                if summary.totals.memory() > self.thresholds.max_totals_memory {
                    self.put_totals(&mut summary)?;
                }
            }
        }
        self.summary = Some(summary);
        Ok(())
    }

    /// Writes the totals of the segments since the last block of totals.
    fn put_totals(&mut self, summary: &mut Summary) -> io::Result<()> {
        let sum = std::mem::replace(&mut summary.totals, Sum::new(Detail::Summary));
        if sum.segments == 0 || !summary.index.has_totals {
            return Ok(());
        }
        let mut totals = sum.into_profile();
        totals.provisional.clear();
        totals.samples.sort_unstable_by_key(|row| (row.stack, row.thread));
        for row in &mut totals.samples {
            row.time = 0;
        }
        let written = self.file.put(BlockKind::Totals, &encode(Part::whole(&totals))?.chunks)?;
        summary.index.has_totals = written.is_some();
        if let Some(mut flat) = summary.flat.take()
            && let Some(functions) = flatten(totals)
        {
            flat.add(functions);
            summary.flat = Some(flat).filter(|flat| flat.memory() <= MAX_FLAT_MEMORY);
        }
        Ok(())
    }

    /// Ends the file with its totals and its index, if it is large enough to need them, and returns it.
    pub fn finish(mut self) -> io::Result<W> {
        if let Some(mut summary) = self.summary.take()
            && summary.is_needed(self.thresholds)
            && !summary.ends_with_provisional_rows
        {
            self.put_totals(&mut summary)?;
            if let Some(flat) = summary.flat.filter(|_| summary.index.has_totals) {
                self.file.put(BlockKind::Functions, &encode(Part::whole(&flat.into_profile()))?.chunks)?;
            }
            let checksum = self.file.identities.clone().finalize();
            self.file.put(BlockKind::Index, &summary.index.encode(checksum)?.chunks)?;
        }
        self.file.out.flush()?;
        Ok(self.file.out)
    }

    /// The file as it is, with no index. All its segments can be read, only more slowly.
    pub fn into_inner(self) -> W {
        self.file.out
    }
}

struct BlockFile<W> {
    out: W,
    packer: Packer,
    /// The checksum of the identities of all blocks so far.
    identities: crc32fast::Hasher,
}

impl<W: Write> BlockFile<W> {
    /// Appends a block. If the chunks are over the limit of one, nothing is written and the result is `None`.
    fn put(&mut self, kind: BlockKind, chunks: &[Vec<u8>]) -> io::Result<Option<Block>> {
        let Some(block) = self.packer.pack(kind, chunks)? else { return Ok(None) };
        self.out.write_all(&block.bytes)?;
        self.identities.update(block.identity());
        Ok(Some(block))
    }
}
