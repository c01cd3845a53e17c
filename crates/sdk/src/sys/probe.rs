//! Reads this process's memory at addresses that may be wild.
#![allow(unsafe_code)]

use calor_unwind::Memory;
use nix::errno::Errno;

/// No page is smaller.
const GRAIN: u64 = 4096;

/// Asks the kernel about each page before it is touched. It is async-signal-safe and keeps `errno`.
#[derive(Default)]
pub(crate) struct OwnMemory {
    /// The last run of grains that proved readable.
    readable: std::ops::Range<u64>,
    /// Addresses that are known to be readable.
    trusted: std::ops::Range<u64>,
}

/// The kernel copies the mask before it looks at `how`, so the error tells whether it could. Sandboxes that
/// refuse `process_vm_readv` allow this call, and it is several times quicker.
fn is_readable(address: u64) -> bool {
    let saved = Errno::last_raw();
    // SAFETY: with an invalid `how` the call changes nothing.
    let failed = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1isize, address, 0usize, 8usize) } == -1;
    let readable = failed && Errno::last() == Errno::EINVAL;
    Errno::set_raw(saved);
    readable
}

impl OwnMemory {
    /// Spares the questions about what an earlier walk found to be the calling thread's own stack.
    pub fn of_stack() -> Self {
        let [start, end] = super::local().stack.get();
        Self { trusted: start..end, ..Self::default() }
    }

    /// Takes note that the thread's own stack, which stays mapped for as long as it runs, reaches at least from
    /// `start` to `end`. A coroutine's must not be noted.
    pub fn note_stack(start: u64, end: u64) {
        let stack = &super::local().stack;
        let [known_start, known_end] = stack.get();
        stack.set([if end == known_end { start.min(known_start) } else { start }, end]);
    }

    #[cold]
    fn admit(&mut self, grain: u64) -> Option<()> {
        is_readable(grain * GRAIN).then_some(())?;
        self.readable = if grain == self.readable.end { self.readable.start } else { grain }..grain + 1;
        Some(())
    }
}

impl Memory for OwnMemory {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let last = address.checked_add(len.saturating_sub(1) as u64).filter(|_| address >= GRAIN)?;
        if address < self.trusted.start || last >= self.trusted.end {
            for grain in address / GRAIN..last / GRAIN + 1 {
                if !self.readable.contains(&grain) {
                    self.admit(grain)?;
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
