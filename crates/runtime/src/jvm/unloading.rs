//! Tells when classes have been unloaded, whose methods' addresses others then take.
//!
//! A method that is read for the first time is the one that a sample saw only if that cannot have happened in between.
//! The virtual machine counts a class as unloaded before it frees its memory, among the counters that `jstat` shows.
//! Under `-XX:-UsePerfData` there are none, and each collection counts instead: a class that a sample saw running can be
//! unloaded only by one that begins later.
//!
//! The old methods of a redefined class are freed too, at a safepoint. While neither has happened, the methods that are
//! known need not be checked.

use super::read::{self, Field};
use super::tables::Tables;
use crate::LiveMemory;
use crate::clock::Times;
use std::ops::Range;

const UNLOADED_CLASSES: &[u8] = b"java.cls.unloadedClasses\0";
const SAFEPOINTS: &[u8] = b"sun.rt.safepoints\0";
/// In the header of the counters, and in each one.
const FIRST_ENTRY: Field = Field { offset: 24, size: 4 };
const ENTRY_BYTES: Field = Field { offset: 0, size: 4 };
const NAME_OFFSET: Field = Field { offset: 4, size: 4 };
const VALUE_OFFSET: Field = Field { offset: 16, size: 4 };

/// One of the virtual machine's counters.
struct Counter {
    field: Field,
    /// The address of what it is a member of.
    owner: u64,
    value: Option<u64>,
    changed_before: u64,
}

impl Counter {
    fn new(field: Field, owner: u64, memory: &dyn LiveMemory) -> Self {
        Self { field, owner, value: field.at(owner, memory), changed_before: 0 }
    }

    /// Reads it, and returns the time since which it has stood still.
    fn steady_since(&mut self, times: Times, memory: &dyn LiveMemory) -> u64 {
        if let value @ Some(_) = self.field.at(self.owner, memory)
            && value != self.value
        {
            (self.value, self.changed_before) = (value, times.now + 1);
        }
        self.changed_before
    }
}

#[derive(Default)]
pub(super) struct Unloading {
    classes: Option<Counter>,
    safepoints: Option<Counter>,
    /// The times of the samples between which no method has been freed.
    quiet: Range<u64>,
}

impl Unloading {
    pub fn new(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Self {
        Self {
            classes: find_counter(UNLOADED_CLASSES, tables, memory)
                .or_else(|| count_of_collections(tables, memory)),
            safepoints: find_counter(SAFEPOINTS, tables, memory),
            quiet: 0..0,
        }
    }

    /// To be called after something has been read. Returns the time from which samples have seen the same.
    pub fn holds_since(&mut self, times: Times, memory: &dyn LiveMemory) -> u64 {
        self.classes.as_mut().map_or(0, |classes| classes.steady_since(times, memory))
    }

    /// Whether a method that was running at the time `seen` cannot have been freed by the time of the sample.
    pub fn has_kept(&mut self, seen: u64, times: Times, memory: &dyn LiveMemory) -> bool {
        let (Some(classes), Some(safepoints)) = (&mut self.classes, &mut self.safepoints) else {
            return false;
        };
        if times.sample >= self.quiet.end {
            let since = classes.steady_since(times, memory).max(safepoints.steady_since(times, memory));
            self.quiet = since..times.now + 1;
        }
        seen >= self.quiet.start
    }
}

fn count_of_collections(tables: &Tables<'_>, memory: &dyn LiveMemory) -> Option<Counter> {
    let heap = read::word(memory, tables.address("Universe::_collectedHeap")?).filter(|&heap| heap != 0)?;
    Some(Counter::new(tables.field("CollectedHeap::_total_collections")?, heap, memory))
}

fn find_counter(name: &[u8], tables: &Tables<'_>, memory: &dyn LiveMemory) -> Option<Counter> {
    let value_of = |name| read::word(memory, tables.address(name)?);
    let start = value_of("PerfMemory::_start")?;
    let bytes = read::range(memory, start..value_of("PerfMemory::_top")?)?;
    let mut offset = FIRST_ENTRY.of(&bytes)?;
    loop {
        let entry = bytes.get(offset as usize..)?;
        if entry.get(NAME_OFFSET.of(entry)? as usize..)?.starts_with(name) {
            return Some(Counter::new(
                Field { offset: VALUE_OFFSET.of(entry)?, size: 8 },
                start + offset,
                memory,
            ));
        }
        offset += ENTRY_BYTES.of(entry).filter(|&bytes| bytes > 0)?;
    }
}
