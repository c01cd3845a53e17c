//! How a runtime finds its data in a process.

use calor_unwind::{LinkAddress, ProcessAddress};

/// Some bytes of a process's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryRegion {
    /// The address of the first.
    pub start: u64,
    /// What the memory held, from `start` on.
    pub bytes: Vec<u8>,
}

/// What was added to a binary's link-time addresses when a process loaded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadBias(pub u64);

impl LoadBias {
    /// Where the process has a symbol or a section of the binary.
    pub fn apply(self, address: LinkAddress) -> ProcessAddress {
        ProcessAddress(address.0.wrapping_add(self.0))
    }
}

/// A byte in a runtime's data that has it keep more debugging information once it is 1, and changes nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeFlag {
    /// Where the byte is.
    pub address: ProcessAddress,
    /// A word that holds `address`. If it no longer does, the process runs another program by now.
    pub pointed_at_from: ProcessAddress,
}

/// A process's memory as it is now, some milliseconds after the sample.
///
/// It serves for what changes slowly, such as code, tables and names, with a check against reuse. It must never
/// give a frame. Nothing can be read once the process has ended, or if it ran on another machine.
pub trait LiveMemory {
    /// Fills as much of `buffer` as it can, and returns how much that was.
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> usize;

    /// Fills the regions in order, with as few system calls as it can. Returns how many it has filled in full before
    /// the first that could not be read.
    fn read_regions(&self, regions: &mut [MemoryRegion]) -> usize {
        for (index, region) in regions.iter_mut().enumerate() {
            if self.read(ProcessAddress(region.start), &mut region.bytes) < region.bytes.len() {
                return index;
            }
        }
        regions.len()
    }

    /// The 64-bit word at `address`.
    fn word(&self, address: ProcessAddress) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
    }
}

impl<F: Fn(ProcessAddress, &mut [u8]) -> usize> LiveMemory for F {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> usize {
        self(address, buffer)
    }
}

/// Finds bytes among the regions of a snapshot. There may be hundreds, which are read in about the order that they have.
pub struct Regions<'a> {
    regions: &'a [MemoryRegion],
    last_found: usize,
}

impl<'a> Regions<'a> {
    /// Where two of them overlap, they must agree.
    pub fn new(regions: &'a [MemoryRegion]) -> Self {
        Self { regions, last_found: 0 }
    }

    /// `None` unless one region has all of the bytes.
    pub fn part(&mut self, address: u64, len: usize) -> Option<&'a [u8]> {
        const LOOK_BACK: usize = 6;
        let (regions, first) = (self.regions, self.last_found.saturating_sub(LOOK_BACK));
        (first..regions.len()).chain(0..first).find_map(|index| {
            let MemoryRegion { start, bytes } = &regions[index];
            calor_unwind::StackCopy { start: *start, bytes }
                .part(address, len)
                .inspect(|_| self.last_found = index)
        })
    }
}
