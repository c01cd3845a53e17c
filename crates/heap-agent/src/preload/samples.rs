//! Writes allocations, with their stacks, and releases to the ring.
//!
//! All this runs on the program's stack, which may be very small. It takes a few hundred bytes of it.

use super::connection::{self, IoVec};
use super::{config, context, loaded_code, now, python, thread_name};
use crate::address_set::AddressSet;
use crate::ring::{Allocation, EntryKind, MAX_PAYLOAD, Reservation, Ring, Span, State};
use crate::sampling::{Countdown, Interval};
use crate::sys::{self, Call, MIN_PAGE_SIZE, SavedRegisters, syscall};

/// How much is copied of a stack whose end is not known or too far, such as a coroutine's.
const UNKNOWN_STACK_BYTES: usize = 64 << 10;
/// Copying this much costs as much as the rest of a sample, and so does a copy that the kernel makes.
const BYTES_PER_COST: usize = 16 << 10;

pub(super) static INTERVAL: Interval = Interval::new();
/// The sampled blocks, and the starts of all mappings that count as allocations.
pub(super) static SAMPLED: AddressSet = AddressSet::new();

crate::initial_exec_thread_local!(pub(super) fn countdown() -> Countdown, "calor_heap_countdown");

/// Looks at an allocation that the countdown has not let pass.
#[inline(never)]
pub(super) fn allocated(kind: EntryKind, address: usize, size: usize) {
    if connection::has_ended() || connection::is_confined() {
        return countdown().suspend(size);
    }
    let (time, interval) = (now(), INTERVAL.get());
    let Some(weight) = countdown().sample(size, interval, time) else { return };
    let Some(ring) = connection::ring_or_open() else { return };
    if ring.state() == State::Paused {
        return INTERVAL.update(weight, 1, time);
    }
    if !SAMPLED.insert(address) {
        return ring.count_loss();
    }
    let mut allocation = Allocation {
        span: Span { start: address as u64, len: size as u64 },
        weight,
        interval: interval as u64,
        // SAFETY: the call has no arguments.
        tid: unsafe { syscall(Call::gettid, []).unwrap_or(0) as u64 },
        thread_name: [0; 16],
        context_len: 0,
        regions_len: 0,
        region_count: 0,
        registers: SavedRegisters::here(),
    };
    if config().describes_process {
        allocation.thread_name = thread_name();
        loaded_code::report_changes(ring);
    }
    let sp = allocation.registers.sp() as usize;
    let known_len = stack_len(sp);
    let (len, context) = (known_len.unwrap_or(UNKNOWN_STACK_BYTES), context::current());
    let stack = sp..sp + known_len.unwrap_or(0);
    // SAFETY: `stack_len` has found that much to be readable.
    let python = config().python.as_ref().filter(|python| unsafe { python.may_be_on(stack.clone()) });
    let wanted = context.len() + len + if python.is_some() { python::ROOM } else { 0 };
    let Some(mut entry) = connection::reserve(ring, wanted).or_else(|| ring.reserve(0, 0)) else {
        return ring.count_loss();
    };
    let (mut copied, mut calls) = (0, 0);
    if let Some((for_context, mut rest)) = entry.payload().split_at_mut_checked(context.len()) {
        for_context.copy_from_slice(context);
        allocation.context_len = context.len() as u64;
        copied = context.len();
        if let Some(python) = python {
            let room = rest.len().saturating_sub(len) / 8 * 8;
            let regions;
            // SAFETY: as above.
            (regions, calls) =
                unsafe { python.copy_frames(allocation.tid as usize, stack, &mut rest[..room]) };
            (allocation.regions_len, allocation.region_count) =
                (regions.bytes as u64, regions.regions as u64);
            let used = regions.bytes + regions.regions * size_of::<Span>();
            copied += used;
            rest = &mut rest[used..];
        }
        let stack_room = len.min(rest.len());
        copied += match known_len {
            // SAFETY: as above.
            Some(_) => unsafe { copy(sp, &mut rest[..stack_room]) },
            None => copy_through_kernel(sp, &mut rest[..stack_room]),
        };
    }
    // The time is taken last, so that this work and a wait for room do not add to the block's lifetime.
    entry.commit(kind, now(), &allocation, copied);
    INTERVAL.update(weight, 1 + calls + (copied / BYTES_PER_COST) as u64, time);
}

/// The bytes from `sp` to the end of the thread's own stack, if it is on that, and they fit in an entry.
fn stack_len(sp: usize) -> Option<usize> {
    let up_to = |end: usize| end.checked_sub(sp).filter(|&len| len <= MAX_PAYLOAD);
    // The kernel maps nothing else this close below the first thread's stack.
    if let Some(len) = up_to(config().main_stack_end) {
        return Some(len);
    }
    // The C library puts any other thread's variables just above its stack. A coroutine's stack may be near too,
    // and then a guard page lies between.
    let end = core::ptr::from_ref(countdown()) as usize;
    let len = up_to(end)?;
    let mut pages = sp.div_ceil(MIN_PAGE_SIZE)..end / MIN_PAGE_SIZE;
    pages.all(|page| sys::is_readable(page * MIN_PAGE_SIZE)).then_some(len)
}

/// Fills `room` from `address`, and returns its length. A sanitizer's `memcpy` would object to reading a stack.
///
/// # Safety
/// That many bytes must be readable, and the address aligned to a word.
unsafe fn copy(address: usize, room: &mut [u8]) -> usize {
    // SAFETY: the caller vouches for the source, and `room` is the destination.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "rep movsb",
            inout("rsi") address => _,
            inout("rdi") room.as_mut_ptr() => _,
            inout("rcx") room.len() => _,
            options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        for (index, word) in room.as_chunks_mut().0.iter_mut().enumerate() {
            *word = (address as *const u64).add(index).read_volatile().to_ne_bytes();
        }
    }
    room.len()
}

/// Copies up to the first page that cannot be read, and returns how much that was. The memory above a coroutine's
/// stack may be unmapped by another thread at any moment, so only the kernel can read it safely.
#[inline(never)]
fn copy_through_kernel(address: usize, room: &mut [u8]) -> usize {
    let to = IoVec { start: room.as_mut_ptr() as usize, len: room.len() };
    let from = IoVec { start: address, len: room.len() };
    let pid = connection::process_id() as usize;
    // SAFETY: the kernel writes only to `room`.
    let copied =
        unsafe { syscall(Call::process_vm_readv, [pid, &raw const to as _, 1, &raw const from as _, 1, 0]) };
    copied.unwrap_or_else(|_| {
        let len = (MIN_PAGE_SIZE - address % MIN_PAGE_SIZE).min(room.len());
        // SAFETY: the page of the stack pointer is there.
        unsafe { copy(address, &mut room[..len]) }
    })
}

/// The entry of a release, which has its place in the ring before the memory is given back. Afterwards another
/// thread might get the same address, and tell of that first.
pub(super) struct Release {
    entry: Option<Reservation<Span>>,
    span: Span,
}

impl Release {
    pub fn begin(address: usize, len: usize) -> Self {
        let entry = connection::ring().and_then(reserve_span);
        Self { entry, span: Span { start: address as u64, len: len as u64 } }
    }

    /// [`EntryKind::Void`] takes it back.
    pub fn finish(self, kind: EntryKind) {
        if let Some(entry) = self.entry {
            entry.commit(kind, now(), &self.span, 0);
        }
    }
}

pub(super) fn reserve_span(ring: Ring) -> Option<Reservation<Span>> {
    let entry = connection::reserve(ring, 0);
    if entry.is_none() {
        ring.count_loss();
    }
    entry
}
