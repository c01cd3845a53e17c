//! Finds the processes whose threads end before they can be traced, as those of a server with one for each request do.
//! Such a process's threads are then traced from their start.

use crate::engine::memory::Mappings;
use std::collections::HashMap;

/// A process is followed once this many of its threads have been missed, each within [`LINGER_NS`] of the last.
const ENOUGH_MISSED: u32 = 3;
const LINGER_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct Process {
    missed: u32,
    last_missed_at: u64,
    /// libc uses the stacks of ended threads again, so these spare a new one the reading of its own.
    mappings: Mappings,
}

#[derive(Default)]
pub(super) struct ShortThreads(HashMap<u32, Process>);

impl ShortThreads {
    /// Takes note of a thread that needed stops, and has ended before they began or soon after.
    pub fn missed(&mut self, pid: u32, time: u64) {
        let process = self.0.entry(pid).or_default();
        (process.missed, process.last_missed_at) = (process.missed.saturating_add(1), time);
    }

    pub fn forget_older(&mut self, time: u64) {
        self.0.retain(|_, process| time < process.last_missed_at + LINGER_NS);
    }

    /// The processes whose new threads are to be traced.
    pub fn followed(&self) -> impl Iterator<Item = u32> {
        self.0.iter().filter(|(_, process)| process.missed >= ENOUGH_MISSED).map(|(&pid, _)| pid)
    }

    pub fn mappings(&mut self, pid: u32) -> Option<&mut Mappings> {
        self.0.get_mut(&pid).map(|process| &mut process.mappings)
    }
}
