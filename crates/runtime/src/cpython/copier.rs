//! A stopped thread's memory, which keeps a copy of all that is read outside its stack.
//!
//! A system call costs far more than the bytes that it moves. So memory is copied in blocks, and the blocks that a read
//! needed at an earlier stop can be copied ahead, all in one call. A wrong guess only costs time.

use crate::{LiveMemory, MemoryRegion};
use calor_unwind::{Memory, ProcessAddress, StackCopy};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const BLOCK: u64 = 256;
/// The most that one stop copies on demand.
const MAX_COPIED: usize = 32 << 20;

/// The addresses of some blocks.
pub(super) type Blocks = Arc<[u64]>;

pub(super) struct Copier<'a> {
    stack: StackCopy<'a>,
    memory: &'a dyn LiveMemory,
    pub regions: Vec<MemoryRegion>,
    /// For the start of a block, the last region that has it.
    by_block: FxHashMap<u64, usize>,
    copied: usize,
    /// The blocks that have been read lately, and whether any had not been copied ahead.
    used: Vec<u64>,
    has_missed: bool,
}

impl<'a> Copier<'a> {
    pub fn new(stack: StackCopy<'a>, memory: &'a dyn LiveMemory) -> Self {
        let (regions, by_block, used) = Default::default();
        Self { stack, memory, regions, by_block, copied: 0, used, has_missed: false }
    }

    pub fn copy_ahead(&mut self, mut blocks: Vec<u64>) {
        blocks.sort_unstable();
        blocks.dedup();
        let runs = blocks.chunk_by(|block, next| block + BLOCK == *next);
        let mut regions: Vec<_> = runs
            .map(|run| MemoryRegion { start: run[0], bytes: vec![0; run.len() * BLOCK as usize] })
            .collect();
        let filled = self.memory.read_regions(&mut regions);
        for region in regions.into_iter().take(filled) {
            self.keep(region);
        }
    }

    /// The blocks that have been read since the last call, unless all of them were there already.
    pub fn take_new_blocks(&mut self) -> Option<Blocks> {
        let mut blocks = None;
        if std::mem::take(&mut self.has_missed) {
            self.used.sort_unstable();
            self.used.dedup();
            blocks = Some(self.used[..].into());
        }
        self.used.clear();
        blocks
    }

    fn copy(&mut self, start: u64, end: u64) -> Option<usize> {
        self.has_missed = true;
        self.copied += (end - start) as usize;
        if self.copied > MAX_COPIED {
            return None;
        }
        let mut bytes = vec![0; (end - start) as usize];
        if self.memory.read(ProcessAddress(start), &mut bytes) < bytes.len() {
            return None;
        }
        Some(self.keep(MemoryRegion { start, bytes }))
    }

    fn keep(&mut self, region: MemoryRegion) -> usize {
        let index = self.regions.len();
        let blocks = (region.start..region.start + region.bytes.len() as u64).step_by(BLOCK as usize);
        self.by_block.extend(blocks.map(|block| (block, index)));
        self.regions.push(region);
        index
    }
}

impl Memory for Copier<'_> {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        if let Some(bytes) = self.stack.part(address, len) {
            return Some(bytes);
        }
        let start = address - address % BLOCK;
        let end = address.checked_add(len as u64)?.checked_next_multiple_of(BLOCK)?;
        let has_all = |region: &MemoryRegion| end - region.start <= region.bytes.len() as u64;
        let index = match self.by_block.get(&start) {
            Some(&index) if has_all(&self.regions[index]) => index,
            _ => self.copy(start, end)?,
        };
        if self.used.last() != Some(&start) || end - start > BLOCK {
            self.used.extend((start..end).step_by(BLOCK as usize));
        }
        let region = &self.regions[index];
        StackCopy { start: region.start, bytes: &region.bytes }.part(address, len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn blocks_that_are_copied_ahead_have_the_bytes_of_now_and_need_no_second_read() {
        let (fill, reads) = (Cell::new(1), Cell::new(0));
        let memory = |_: ProcessAddress, buffer: &mut [u8]| {
            reads.set(reads.get() + 1);
            buffer.fill(fill.get());
            buffer.len()
        };
        let (stack, across_two_blocks) = (StackCopy { start: 0, bytes: &[] }, 10 * BLOCK - 1);
        let mut first = Copier::new(stack, &memory);
        assert_eq!(first.read(across_two_blocks, 2), Some(&[1, 1][..]));
        let blocks = first.take_new_blocks().unwrap();

        fill.set(2);
        let mut second = Copier::new(stack, &memory);
        second.copy_ahead(blocks.to_vec());
        assert_eq!(second.read(across_two_blocks, 2), Some(&[2, 2][..]));
        assert_eq!((reads.get(), second.take_new_blocks()), (2, None));
    }
}
