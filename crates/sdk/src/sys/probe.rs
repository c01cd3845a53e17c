//! Reads this process's memory at addresses that may be wild.
#![allow(unsafe_code)]

use super::{KnownStack, local};
use calor_heap_agent::sys::{MIN_PAGE_SIZE, is_readable};
use calor_unwind::Memory;

const PAGE: u64 = MIN_PAGE_SIZE as u64;

/// Asks the kernel about each page before it is touched. It is async-signal-safe and keeps `errno`.
#[derive(Default)]
pub(crate) struct OwnMemory {
    /// The last run of pages that proved readable.
    readable: std::ops::Range<u64>,
    /// Addresses that are known to be readable.
    trusted: std::ops::Range<u64>,
}

impl OwnMemory {
    /// Spares the questions about what an earlier walk found to be the calling thread's own stack.
    pub fn of_stack() -> Self {
        let KnownStack { start, end } = local().known_stack.get();
        Self { trusted: start..end, ..Self::default() }
    }

    /// Takes note that the thread's own stack, which stays mapped for as long as it runs, reaches at least from
    /// `start` to `end`. A coroutine's must not be noted.
    pub fn note_stack(start: u64, end: u64) {
        let known = local().known_stack.get();
        local()
            .known_stack
            .set(KnownStack { start: if end == known.end { start.min(known.start) } else { start }, end });
    }

    #[cold]
    fn admit(&mut self, page: u64) -> Option<()> {
        if !is_readable((page * PAGE) as usize) {
            return None;
        }
        self.readable = if page == self.readable.end { self.readable.start } else { page }..page + 1;
        Some(())
    }
}

impl Memory for OwnMemory {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let last = address.checked_add(len.saturating_sub(1) as u64).filter(|_| address >= PAGE)?;
        if address < self.trusted.start || last >= self.trusted.end {
            for page in address / PAGE..last / PAGE + 1 {
                if !self.readable.contains(&page) {
                    self.admit(page)?;
                }
            }
        }
        // SAFETY: the kernel has just read from each of these pages, or they are of the thread's own stack.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, len) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wild_addresses_are_refused_and_good_ones_read() {
        let (mut memory, value) = (OwnMemory::default(), std::hint::black_box(0x1234_5678u64));
        assert_eq!(memory.word(&raw const value as u64), Some(value));
        for wild in [0, 8, 4096, u64::MAX - 3, 0xffff_8000_0000_0000, 0x7ead_beef_0000_1000] {
            assert_eq!(memory.word(wild), None, "{wild:#x}");
        }
    }
}
