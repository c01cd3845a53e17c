//! The sampled blocks that a process holds now, and those that it held at its peak.

use super::report::{Freed, Holding, SampleId};
use calor_heap_agent::sampling::Weight;
use calor_profile::portion;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A block that is freed within this time is short-lived.
const SHORT_LIFE_NS: u64 = 1_000_000;
/// Nearly all blocks of this size are sampled.
const LARGE_BLOCK_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub sample: SampleId,
    pub time: u64,
    pub weight: Weight,
}

/// Memory from `mmap`, any part of which may be unmapped.
#[derive(Clone, Copy)]
struct MappedBlock {
    end: u64,
    block: Block,
}

/// The peak is not copied when it is reached, which for a growing heap is at every sample. It is the live blocks that
/// are no newer than `newest_at_peak`, and the ones of those that have been freed since.
#[derive(Default)]
pub(super) struct Blocks {
    allocated: FxHashMap<u64, Block>,
    mapped: BTreeMap<u64, MappedBlock>,
    live_bytes: u64,
    peak_bytes: u64,
    newest_at_peak: SampleId,
    freed_since_peak: Vec<Holding>,
    /// The ends of the stretches of addresses that large blocks have ever had, by their starts, and their total length.
    used: BTreeMap<u64, u64>,
    used_bytes: u64,
}

impl Blocks {
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// The most memory that the blocks can explain. An allocator may keep what has been freed, and put the next block
    /// elsewhere.
    pub fn footprint_bytes(&self) -> u64 {
        self.peak_bytes.max(self.used_bytes)
    }

    /// Takes note of the addresses of a block from an allocator.
    pub fn note_use(&mut self, Range { mut start, mut end }: Range<u64>) {
        if end - start < LARGE_BLOCK_BYTES {
            return;
        }
        while let Some((&other_start, &other_end)) = self.used.range(..=end).next_back()
            && other_end >= start
        {
            self.used.remove(&other_start);
            self.used_bytes -= other_end - other_start;
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.used.insert(start, end);
        self.used_bytes += end - start;
    }

    pub fn allocate(&mut self, address: u64, block: Block, freed: &mut Vec<Freed>) {
        // A block that is still known at this address was freed in a way that no hook sees.
        self.free(address, block.time, freed);
        self.allocated.insert(address, block);
        self.add(block);
    }

    pub fn free(&mut self, address: u64, time: u64, freed: &mut Vec<Freed>) {
        if let Some(block) = self.allocated.remove(&address) {
            self.subtract(block, time, freed);
        }
    }

    pub fn map(&mut self, range: Range<u64>, block: Block, freed: &mut Vec<Freed>) {
        if !range.is_empty() {
            self.unmap(range.clone(), block.time, freed);
            self.mapped.insert(range.start, MappedBlock { end: range.end, block });
            self.add(block);
        }
    }

    pub fn unmap(&mut self, range: Range<u64>, time: u64, freed: &mut Vec<Freed>) {
        while !range.is_empty()
            && let Some((&start, &MappedBlock { end, block })) = self.mapped.range(..range.end).next_back()
            && end > range.start
        {
            self.mapped.remove(&start);
            let mut gone = block.weight;
            for kept in [start..range.start, range.end..end].into_iter().filter(|kept| !kept.is_empty()) {
                // The rest is still the same block, and is counted as one when its last part goes.
                let bytes = portion(block.weight.bytes, kept.end - kept.start, end - start);
                let weight = Weight { bytes, blocks: std::mem::take(&mut gone.blocks) };
                self.mapped
                    .insert(kept.start, MappedBlock { end: kept.end, block: Block { weight, ..block } });
                gone.bytes -= bytes;
            }
            self.subtract(Block { weight: gone, ..block }, time, freed);
        }
    }

    fn add(&mut self, block: Block) {
        self.live_bytes += block.weight.bytes;
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.newest_at_peak = block.sample;
            self.freed_since_peak.clear();
        }
    }

    fn subtract(&mut self, Block { sample, time: born, weight }: Block, time: u64, freed: &mut Vec<Freed>) {
        self.live_bytes -= weight.bytes;
        if sample <= self.newest_at_peak {
            self.freed_since_peak.push(Holding { sample, bytes: weight.bytes });
        }
        freed.push(Freed {
            sample,
            time,
            weight,
            was_short_lived: time.saturating_sub(born) < SHORT_LIFE_NS,
        });
    }

    pub fn live(&self) -> impl Iterator<Item = Holding> {
        let blocks = self.allocated.values().chain(self.mapped.values().map(|mapped| &mapped.block));
        blocks.map(|block| Holding { sample: block.sample, bytes: block.weight.bytes })
    }

    pub fn at_peak(&self) -> impl Iterator<Item = Holding> {
        self.live().filter(|it| it.sample <= self.newest_at_peak).chain(self.freed_since_peak.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(sample: u64, bytes: u64) -> Block {
        Block { sample: SampleId(sample), time: 0, weight: Weight { bytes, blocks: 1.0 } }
    }

    fn sorted(holdings: impl Iterator<Item = Holding>) -> Vec<(u64, u64)> {
        let mut pairs: Vec<_> = holdings.map(|it| (it.sample.0, it.bytes)).collect();
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn the_peak_is_what_was_live_when_the_total_was_highest() {
        let (mut blocks, mut freed) = (Blocks::default(), Vec::new());
        blocks.allocate(0x10, block(1, 10), &mut freed);
        blocks.allocate(0x20, block(2, 20), &mut freed);
        blocks.free(0x10, SHORT_LIFE_NS - 1, &mut freed);
        blocks.allocate(0x30, block(3, 40), &mut freed);
        blocks.free(0x20, SHORT_LIFE_NS, &mut freed);
        blocks.allocate(0x10, block(4, 5), &mut freed);
        assert_eq!(sorted(blocks.at_peak()), [(2, 20), (3, 40)]);
        assert_eq!(sorted(blocks.live()), [(3, 40), (4, 5)]);
        assert_eq!(freed.iter().map(|it| it.was_short_lived).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn the_footprint_has_each_address_of_a_large_block_once() {
        let mut blocks = Blocks::default();
        for megabytes in [10..20, 40..50, 15..30, 10..20, 30..40, 70..71] {
            blocks.note_use(megabytes.start << 20..megabytes.end << 20);
        }
        blocks.note_use(0..100);
        assert_eq!(blocks.footprint_bytes(), 41 << 20);
    }

    #[test]
    fn unmapping_takes_its_part_of_each_mapping_that_it_touches() {
        let (mut blocks, mut freed) = (Blocks::default(), Vec::new());
        blocks.map(100..200, block(1, 100), &mut freed);
        blocks.map(200..300, block(2, 1000), &mut freed);
        blocks.unmap(120..130, 0, &mut freed);
        blocks.unmap(190..250, 0, &mut freed);
        assert_eq!(sorted(blocks.live()), [(1, 20), (1, 60), (2, 500)]);
        assert_eq!((blocks.live_bytes(), blocks.at_peak().map(|it| it.bytes).sum()), (580, 1100));
    }
}
