//! Tells when classes have been unloaded, whose methods' addresses others then take.
//!
//! A method that is read for the first time is the one that a sample saw only if that cannot have happened in between.
//! The virtual machine counts a class as unloaded before it frees its memory, among the counters that `jstat` shows.
//! Under `-XX:-UsePerfData` there are none, and each collection counts instead: a class that a sample saw running can be
//! unloaded only by one that begins later.

use super::read::{self, Field};
use super::tables::Tables;
use crate::LiveMemory;
use crate::clock::Times;

const COUNTER: &[u8] = b"java.cls.unloadedClasses\0";
/// In the header of the counters, and in each one.
const FIRST_ENTRY: Field = Field { offset: 24, size: 4 };
const ENTRY_BYTES: Field = Field { offset: 0, size: 4 };
const NAME_OFFSET: Field = Field { offset: 4, size: 4 };
const VALUE_OFFSET: Field = Field { offset: 16, size: 4 };

#[derive(Default)]
pub(super) struct Unloading {
    /// The counter, and the address of what it is a member of.
    counter: Option<(Field, u64)>,
    count: u64,
    changed_before: u64,
}

impl Unloading {
    pub fn new(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Self {
        let counter = count_of_classes(tables, memory).or_else(|| count_of_collections(tables, memory));
        let count = counter.and_then(|(field, address)| field.at(address, memory)).unwrap_or(0);
        Self { counter, count, changed_before: 0 }
    }

    /// To be called after something has been read. Returns the time from which samples have seen the same.
    pub fn holds_since(&mut self, times: Times, memory: &dyn LiveMemory) -> u64 {
        if let Some(count) = self.counter.and_then(|(field, address)| field.at(address, memory))
            && count != self.count
        {
            (self.count, self.changed_before) = (count, times.now + 1);
        }
        self.changed_before
    }
}

fn count_of_collections(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Option<(Field, u64)> {
    let heap = read::word(memory, tables.address("Universe::_collectedHeap")?).filter(|&heap| heap != 0)?;
    Some((tables.field("CollectedHeap::_total_collections")?, heap))
}

fn count_of_classes(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Option<(Field, u64)> {
    let value_of = |name| read::word(memory, tables.address(name)?);
    let start = value_of("PerfMemory::_start")?;
    let bytes = read::range(memory, start..value_of("PerfMemory::_top")?)?;
    let mut offset = FIRST_ENTRY.of(&bytes)?;
    loop {
        let entry = bytes.get(offset as usize..)?;
        if entry.get(NAME_OFFSET.of(entry)? as usize..)?.starts_with(COUNTER) {
            return Some((Field { offset: VALUE_OFFSET.of(entry)?, size: 8 }, start + offset));
        }
        offset += ENTRY_BYTES.of(entry).filter(|&bytes| bytes > 0)?;
    }
}
