//! Finds the blob that held an address when a sample was taken.

use super::blob::{Blob, Content, Header};
use super::layout::Layout;
use super::read;
use super::unloading::Unloading;
use crate::LiveMemory;
use crate::clock::Times;
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_HEAPS: u64 = 8;
/// Bounds the copies of one process's blobs.
const MAX_CACHED_BYTES: usize = 32 << 20;
/// Code is freed only after a sweep or a collection has found it on no stack, so a blob that is read just after a sample
/// is taken to be the sample's. That is in doubt if another one ran at its address within this time.
const RECENT_NS: u64 = 1_000_000_000;
/// In a heap's map, the mark of a segment that is in no block. Any other entry says how far back to look next.
const FREE_SEGMENT: u8 = 0xff;
/// How much of the map is read at once, and at most how often.
const MAP_WINDOW: u64 = 4096;
const MAX_WINDOWS: usize = 64;

struct Heap {
    addresses: Range<u64>,
    segment_map: u64,
    segment_shift: u64,
}

impl Heap {
    /// The address of the block that `address` is in.
    fn block_of(&self, address: u64, memory: &dyn LiveMemory) -> Option<u64> {
        let mut segment = (address - self.addresses.start) >> self.segment_shift;
        for _ in 0..MAX_WINDOWS {
            let first = segment.saturating_sub(MAP_WINDOW);
            let map = read::bytes(memory, self.segment_map.wrapping_add(first), segment - first + 1)?;
            while segment >= first {
                match map[(segment - first) as usize] {
                    0 => return Some(self.addresses.start + (segment << self.segment_shift)),
                    FREE_SEGMENT => return None,
                    back => segment = segment.checked_sub(back.into())?,
                }
            }
        }
        None
    }
}

struct Cached {
    blob: Blob,
    /// The times of the samples for which it is known to be the one at its address.
    valid: Range<u64>,
}

pub(super) struct CodeCache {
    heaps: Vec<Heap>,
    /// By their starts. None overlaps another.
    blobs: BTreeMap<u64, Cached>,
    cached_bytes: usize,
}

impl CodeCache {
    pub fn read(layout: &Layout, memory: &dyn LiveMemory) -> Option<Self> {
        let layout = &layout.heaps;
        let list = read::word(memory, layout.list)?;
        let (len, data) = (layout.list_len.at(list, memory)?, layout.list_data.at(list, memory)?);
        let mut heaps = Vec::new();
        for index in 0..len.min(MAX_HEAPS) {
            let heap = read::word(memory, data.wrapping_add(8 * index))?;
            let space = heap.wrapping_add(layout.memory);
            heaps.push(Heap {
                addresses: layout.space_start.at(space, memory)?..layout.space_end.at(space, memory)?,
                segment_map: layout.space_start.at(heap.wrapping_add(layout.segment_map), memory)?,
                segment_shift: layout.segment_shift.at(heap, memory).filter(|&shift| shift < 32)?,
            });
        }
        Some(Self { heaps, blobs: BTreeMap::new(), cached_bytes: 0 })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    pub fn find(
        &mut self,
        layout: &Layout,
        address: u64,
        times: Times,
        unloading: &mut Unloading,
        memory: &dyn LiveMemory,
    ) -> Option<&mut Content> {
        let start = match self.checked(layout, address, times, memory) {
            Some(start) => start,
            None => self.load(layout, address, times, unloading, memory)?,
        };
        let cached = self.blobs.get_mut(&start)?;
        (cached.valid.contains(&times.sample) && address < cached.blob.end)
            .then_some(&mut cached.blob.content)
    }

    /// The start of the known blob that holds `address`, unless that has been freed.
    fn checked(
        &mut self,
        layout: &Layout,
        address: u64,
        times: Times,
        memory: &dyn LiveMemory,
    ) -> Option<u64> {
        let (&start, cached) =
            self.blobs.range_mut(..=address).next_back().filter(|(_, it)| address < it.blob.end)?;
        if times.sample >= cached.valid.end {
            // A process that has ended has compiled nothing since.
            if Header::read(layout, start, memory)
                .is_some_and(|it| !cached.blob.identity.matches(layout, &it))
            {
                return None;
            }
            cached.valid.end = times.now + 1;
        }
        Some(start)
    }

    fn load(
        &mut self,
        layout: &Layout,
        address: u64,
        times: Times,
        unloading: &mut Unloading,
        memory: &dyn LiveMemory,
    ) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let start = heap.block_of(address, memory)?.checked_add(layout.heaps.block_bytes)?;
        let blob = Blob::read(layout, start, memory).filter(|blob| (start..blob.end).contains(&address))?;
        let replaced = self.blobs.range(..blob.end).rev().take_while(|(_, old)| old.blob.end > start);
        let replaced: Vec<_> = replaced.map(|(&start, _)| start).collect();
        let was_just_running = |old: &u64| self.blobs[old].valid.end.saturating_add(RECENT_NS) > times.sample;
        // Which of the two the samples up to now have seen is then not known.
        let since = if replaced.iter().any(was_just_running) {
            times.now + 1
        } else {
            unloading.holds_since(times, memory)
        };
        for old in replaced {
            self.cached_bytes -= self.blobs.remove(&old).map_or(0, |old| old.blob.bytes());
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.forget_older_half();
        }
        self.cached_bytes += blob.bytes();
        self.blobs.insert(start, Cached { blob, valid: since..times.now + 1 });
        Some(start)
    }

    fn forget_older_half(&mut self) {
        let mut used: Vec<_> = self.blobs.values().map(|it| it.valid.end).collect();
        let middle = used.len() / 2;
        let median = *used.select_nth_unstable(middle).1;
        self.blobs.retain(|_, it| it.valid.end > median);
        self.cached_bytes = self.blobs.values().map(|it| it.blob.bytes()).sum();
    }
}
