//! Reads an event's ring in place.
//!
//! The kernel writes at `data_head` and never passes `data_tail`, so the bytes between the two are
//! ours until the tail is moved.
#![allow(unsafe_code)]

use crate::PerfEvent;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The longest record, and one before it that tells of losses.
const MAX_WRITTEN_AT_ONCE: u64 = (64 << 10) + 128;

/// The mapped ring of an event.
pub struct PerfRing {
    mapping: Arc<MmapRaw>,
    /// The data follows one page of control fields.
    page: usize,
    size: usize,
    head: u64,
    tail: u64,
    /// Where the tail was at the last refresh.
    earlier_tail: u64,
    may_hide_losses: bool,
    /// The record at `joined_at`, which wraps around the ring's end, in one piece.
    joined: Vec<u8>,
    joined_at: Option<u64>,
}

/// Shows how full a ring is.
pub struct RingGauge {
    mapping: Arc<MmapRaw>,
    size: usize,
}

impl RingGauge {
    /// The share of the ring that the kernel may not write to, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        let [head, tail] =
            [offset_of!(perf_event_mmap_page, data_head), offset_of!(perf_event_mmap_page, data_tail)]
                .map(|offset| control(&self.mapping, offset).load(Ordering::Relaxed));
        head.saturating_sub(tail) as f64 / self.size as f64
    }
}

fn control(mapping: &MmapRaw, offset: usize) -> &AtomicU64 {
    // SAFETY: the field is an aligned word of the first page, which lives as long as the mapping.
    unsafe { AtomicU64::from_ptr(mapping.as_mut_ptr().add(offset).cast()) }
}

impl PerfRing {
    /// Maps a ring of `size` bytes, a power of two and at least a page.
    pub fn map(event: &PerfEvent, size: usize) -> io::Result<Self> {
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let size = size.max(page);
        let mapping = MmapOptions::new().len(page + size).map_raw(event.as_fd().as_raw_fd())?;
        Ok(Self {
            mapping: Arc::new(mapping),
            page,
            size,
            head: 0,
            tail: 0,
            earlier_tail: 0,
            may_hide_losses: false,
            joined: Vec::new(),
            joined_at: None,
        })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        control(&self.mapping, offset)
    }

    /// For another thread to see how full it is.
    pub fn gauge(&self) -> RingGauge {
        RingGauge { mapping: self.mapping.clone(), size: self.size }
    }

    /// Takes note of what the kernel has written. Returns the position after the last record.
    pub fn refresh(&mut self) -> u64 {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        if head != self.head {
            self.may_hide_losses = head - self.earlier_tail + MAX_WRITTEN_AT_ONCE >= self.size as u64;
        }
        (self.head, self.earlier_tail) = (head, self.tail);
        head
    }

    /// Whether it may have been full after its last record. The kernel tells of losses only before the next.
    pub fn may_hide_losses(&self) -> bool {
        self.may_hide_losses
    }

    /// The position of the next record.
    pub fn position(&self) -> u64 {
        self.tail
    }

    /// What was unread at the last [`refresh`](Self::refresh), and still is.
    pub fn unread_bytes(&self) -> u64 {
        self.head - self.tail
    }

    /// The share of the ring that is unread, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Relaxed);
        (head - self.tail) as f64 / self.size as f64
    }

    /// Up to `len` unread bytes from `position`, stopping at the ring's end.
    fn piece(&self, position: u64, len: usize) -> &[u8] {
        let start = position as usize & (self.size - 1);
        let len = len.min(self.size - start).min((self.head - position) as usize);
        // SAFETY: the range is inside the mapping and between tail and head, where the kernel does not
        // write. The tail moves only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().add(self.page + start), len) }
    }

    /// Records are multiples of 8 bytes, so a header never wraps.
    fn next_len(&self) -> Option<usize> {
        let &[.., low, high] = self.piece(self.tail, 8).first_chunk::<8>()?;
        Some(usize::from(u16::from_le_bytes([low, high])).max(8))
    }

    /// The next record as of the last [`refresh`](Self::refresh), header included.
    pub fn peek(&mut self) -> Option<&[u8]> {
        let len = self.next_len()?;
        let first = self.piece(self.tail, len).len();
        if first == len {
            return Some(self.piece(self.tail, len));
        }
        if self.joined_at != Some(self.tail) {
            self.joined =
                [self.piece(self.tail, len), self.piece(self.tail + first as u64, len - first)].concat();
            self.joined_at = Some(self.tail);
        }
        Some(&self.joined)
    }

    /// Starts fetching the fields of the next `count` records, so that they wait for memory together. That
    /// works because samples with a stack copy are mostly of one size.
    pub fn prefetch(&self, count: u64) {
        let Some(len) = self.next_len() else { return };
        let starts = (0..count).map(|record| self.tail + record * len as u64);
        let fields =
            starts.flat_map(|start| [0, 64, 128, 192, 256, 320, len as u64 - 8].map(|offset| start + offset));
        let bytes = fields.take_while(|&at| at < self.head).filter_map(|at| self.piece(at, 1).first());
        std::hint::black_box(bytes.fold(0, |sum, byte| sum ^ byte));
    }

    /// Gives the next record's room back to the kernel.
    pub fn advance(&mut self) {
        self.tail = self.head.min(self.tail + self.next_len().unwrap_or(0) as u64);
        self.control(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }
}
