//! Tells when classes have been unloaded, whose methods' addresses others then take.
//!
//! A method that is read for the first time is the one that a sample saw only if that cannot have happened in between.
//! The virtual machine counts a class as unloaded before it frees its memory, among the counters that `jstat` shows.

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
    /// The counter's address. There is none under `-XX:-UsePerfData`.
    counter: Option<u64>,
    count: u64,
    changed_before: u64,
}

impl Unloading {
    pub fn new(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Self {
        let counter = find_counter(tables, memory);
        Self { counter, count: counter.and_then(|it| read::word(memory, it)).unwrap_or(0), changed_before: 0 }
    }

    /// To be called after something has been read. Returns the time from which samples have seen the same.
    pub fn holds_since(&mut self, times: Times, memory: &dyn LiveMemory) -> u64 {
        if let Some(count) = self.counter.and_then(|counter| read::word(memory, counter))
            && count != self.count
        {
            (self.count, self.changed_before) = (count, times.now + 1);
        }
        self.changed_before
    }
}

fn find_counter(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Option<u64> {
    let value_of = |name| read::word(memory, tables.address(name)?);
    let start = value_of("PerfMemory::_start")?;
    let bytes = read::range(memory, start..value_of("PerfMemory::_top")?)?;
    let mut offset = FIRST_ENTRY.of(&bytes)?;
    loop {
        let entry = bytes.get(offset as usize..)?;
        if entry.get(NAME_OFFSET.of(entry)? as usize..)?.starts_with(COUNTER) {
            return Some(start + offset + VALUE_OFFSET.of(entry)?);
        }
        offset += ENTRY_BYTES.of(entry).filter(|&bytes| bytes > 0)?;
    }
}
