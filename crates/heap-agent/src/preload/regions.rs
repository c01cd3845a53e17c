//! Copies memory from outside the stack into an entry of the ring.
//!
//! Any address may be stale, or be unmapped by another thread at any moment, so only the kernel reads it. The copies
//! lie end to end, and their [`Span`]s follow them.

use super::connection::IoVec;
use crate::ring::Span;
use crate::sys::{Call, syscall};
use core::ops::Range;

const MAX_REGIONS: usize = 4096;
/// The kernel's `IOV_MAX`.
const MAX_PARTS_PER_CALL: usize = 1024;
/// The kernel refuses a whole call for one address that no process can have.
const MAX_ADDRESS: u64 = 1 << 48;
const EFAULT: usize = 14;

/// Bytes of the program's that are safe to read.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: u64,
    len: u64,
    bytes: *const u8,
}

impl Region {
    pub const EMPTY: Self = Self { start: 0, len: 0, bytes: core::ptr::null() };

    pub fn has(self, address: u64, len: u64) -> bool {
        address.checked_sub(self.start).is_some_and(|offset| offset.saturating_add(len) <= self.len)
    }

    fn read<T>(self, address: u64) -> Option<T> {
        if !self.has(address, size_of::<T>() as u64) {
            return None;
        }
        // SAFETY: the bytes are in the entry or on the thread's own stack, and only numbers are read.
        Some(unsafe { self.bytes.add((address - self.start) as usize).cast::<T>().read_unaligned() })
    }

    pub fn word(self, address: u64) -> Option<u64> {
        self.read(address)
    }

    pub fn int(self, address: u64) -> Option<u32> {
        self.read(address)
    }

    /// The pointer at `address`, which may be null. An offset can be added to it without overflow.
    pub fn pointer(self, address: u64) -> Option<u64> {
        self.word(address).filter(|&value| value < MAX_ADDRESS)
    }
}

/// A place between two regions.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub regions: usize,
    pub bytes: usize,
}

pub(super) struct Regions<'a> {
    tid: usize,
    /// The thread's own stack, which the entry will have anyway.
    stack: Region,
    bytes: &'a mut [u8],
    spans: &'a mut [Span],
    /// The spans up to here are in use. Those from `copied` on are still to be copied.
    listed: usize,
    copied: Mark,
    /// How many system calls all this has taken.
    pub calls: u64,
}

impl<'a> Regions<'a> {
    /// `None` if the room is too small.
    ///
    /// # Safety
    /// `stack` must stay readable.
    pub unsafe fn new(tid: usize, stack: Range<usize>, room: &'a mut [u8]) -> Option<Self> {
        let (bytes, spans) = room.split_at_mut(room.len().checked_sub(MAX_REGIONS * size_of::<Span>())?);
        // SAFETY: any bytes are a valid `Span`.
        let (_, spans, _) = unsafe { spans.align_to_mut() };
        let stack = Region { start: stack.start as u64, len: stack.len() as u64, bytes: stack.start as _ };
        Some(Self { tid, stack, bytes, spans, listed: 0, copied: Mark::default(), calls: 0 })
    }

    /// The place after all that has been copied.
    pub fn mark(&self) -> Mark {
        self.copied
    }

    /// Forgets the regions after `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        (self.copied, self.listed) = (mark, mark.regions);
    }

    /// Adds a region for the next [`copy`](Self::copy), unless that has it already.
    pub fn list(&mut self, start: u64, len: u64) {
        let span = Span { start, len };
        if self.listed < self.spans.len()
            && (1..MAX_ADDRESS).contains(&start)
            && !self.spans[self.copied.regions..self.listed].contains(&span)
        {
            self.spans[self.listed] = span;
            self.listed += 1;
        }
    }

    /// How many regions there are, with those that are only listed.
    pub fn count(&self) -> usize {
        self.listed
    }

    /// Copies the regions that are listed. One that cannot be read, or finds no room, is left empty.
    pub fn copy(&mut self) {
        while self.copied.regions < self.listed {
            let end = self.listed.min(self.copied.regions + MAX_PARTS_PER_CALL);
            let (parts, room) =
                (&mut self.spans[self.copied.regions..end], &mut self.bytes[self.copied.bytes..]);
            let mut to = IoVec { start: room.as_mut_ptr() as usize, len: 0 };
            for part in parts.iter_mut() {
                if part.len > (room.len() - to.len) as u64 {
                    part.len = 0;
                }
                to.len += part.len as usize;
            }
            // The kernel pins the pages of each part on the remote side, and merely reads the local side. So the
            // process writes to itself, which for many small parts is far quicker than reading from itself.
            let arguments = [self.tid, parts.as_ptr() as usize, parts.len(), &raw const to as usize, 1, 0];
            self.calls += 1;
            // SAFETY: a `Span` is laid out as `struct iovec`, and the kernel writes only to `room`.
            let result = unsafe { syscall(Call::process_vm_writev, arguments) };
            let (mut left, is_refused) = (result.unwrap_or(0), result.is_err_and(|errno| errno != EFAULT));
            for part in parts {
                self.copied.regions += 1;
                if let Some(rest) = left.checked_sub(part.len as usize) {
                    self.copied.bytes += part.len as usize;
                    left = rest;
                } else {
                    part.len = 0;
                    if !is_refused {
                        break;
                    }
                }
            }
        }
    }

    /// The copy that follows `place`, which moves on past it. The bytes last until they are forgotten.
    pub fn next(&self, place: &mut Mark) -> Region {
        let Some(&Span { start, len }) = self.spans[..self.copied.regions].get(place.regions) else {
            return Region::EMPTY;
        };
        let bytes = self.bytes[place.bytes..].as_ptr();
        *place = Mark { regions: place.regions + 1, bytes: place.bytes + len as usize };
        Region { start, len, bytes }
    }

    /// The thread's stack, if it has these bytes.
    pub fn on_stack(&self, start: u64, len: u64) -> Option<Region> {
        Some(self.stack).filter(|stack| stack.has(start, len))
    }

    /// Bytes that the entry will have: a new copy, unless they are on the stack.
    pub fn fetch(&mut self, start: u64, len: u64) -> Region {
        self.on_stack(start, len).unwrap_or_else(|| {
            let mut place = self.mark();
            self.list(start, len);
            self.copy();
            self.next(&mut place)
        })
    }

    /// Lists the copies after `mark` once more, with the lengths that `new_len` gives for each and its number.
    pub fn resize(&mut self, mark: Mark, new_len: impl Fn(usize, Region) -> Option<u64>) {
        let mut place = mark;
        for number in mark.regions..self.copied.regions {
            self.spans[number].len = new_len(number, self.next(&mut place)).unwrap_or(0);
        }
        self.copied = mark;
    }

    /// Adds a region that is not in the program's memory. Nothing may be waiting to be copied.
    pub fn put(&mut self, start: u64, word: u64) -> Option<()> {
        *self.bytes[self.copied.bytes..].first_chunk_mut()? = word.to_ne_bytes();
        *self.spans.get_mut(self.listed)? = Span { start, len: 8 };
        self.listed += 1;
        self.copied = Mark { regions: self.listed, bytes: self.copied.bytes + 8 };
        Some(())
    }

    /// Moves the spans to just after the copies. Returns how many there are, and the length of the copies, padded to
    /// a whole number of words.
    pub fn finish(self) -> Mark {
        let Mark { regions, bytes } = self.copied;
        let bytes = bytes.next_multiple_of(8);
        let Some(room) = self.bytes.get_mut(bytes..bytes + regions * size_of::<Span>()) else {
            return Mark::default();
        };
        for (place, span) in room.as_chunks_mut::<8>().0.chunks_exact_mut(2).zip(&*self.spans) {
            (place[0], place[1]) = (span.start.to_ne_bytes(), span.len.to_ne_bytes());
        }
        Mark { regions, bytes }
    }
}
