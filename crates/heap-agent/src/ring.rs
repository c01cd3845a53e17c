//! The shared memory through which the threads of one process send their samples to the recorder.
//!
//! A writer reserves room by moving the head, fills it, and then stamps it as complete. No writer waits for
//! another. An entry that begins near the end runs on into spare room past it, so each is in one piece. The
//! reader trusts nothing that it finds, since the program may die at any point, or scribble on the memory.

use crate::sampling::Weight;
use crate::sys::SavedRegisters;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The bytes that may be unread at once.
pub const CAPACITY: usize = 4 << 20;
/// The most bytes that follow an entry's fields.
pub const MAX_PAYLOAD: usize = 1 << 20;
const MAX_ENTRY: usize = MAX_PAYLOAD + 4096;
/// The size of the shared memory.
pub const MAPPED_BYTES: usize = size_of::<Header>() + CAPACITY + MAX_ENTRY;

/// An entry's stamp is its position with one of these mixed in, so that bytes from an earlier round pass for none.
const RESERVED: u64 = 0x7265_7365_7276_6564;
const COMPLETE: u64 = 0x636f_6d70_6c65_7465;

#[repr(C, align(128))]
struct CacheLine<T>(T);

#[repr(C)]
struct Header {
    head: CacheLine<AtomicU64>,
    tail: CacheLine<AtomicU64>,
    state: AtomicU32,
    lost: AtomicU64,
}

/// What the recorder wants of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Everything.
    Recording = 0,
    /// Only the release of blocks that were sampled before.
    Paused = 1,
    /// Another ring, if the process is still there. The recorder takes the one that opened this for ended.
    Closed = 2,
    /// Nothing more.
    Dismissed = 3,
}

/// What an entry says. An [`Allocation`] is the fields of the first two, and a [`Span`] those of the next three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A block was allocated. The payload is the words of the thread's async context, the bytes of some regions of
    /// its memory, a [`Span`] for each of those, and then its stack.
    Allocated = 1,
    /// The same for memory from `mmap`.
    Mapped = 2,
    /// A sampled block is about to be freed.
    Freed = 3,
    /// Memory is about to be unmapped.
    Unmapped = 4,
    /// Memory was made executable.
    Executable = 5,
    /// The payload is the next part of `/proc/self/maps`. An empty one is the last.
    Maps = 6,
    /// Nothing: the call that it was reserved for has failed.
    Void = 7,
}

/// The fields of an entry.
///
/// # Safety
/// Any bytes must be a valid value, and its size a multiple of 8.
pub unsafe trait Fields: Copy {}

/// A sampled allocation.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allocation {
    /// The block.
    pub span: Span,
    /// What it stands for.
    pub weight: Weight,
    /// The interval that it was sampled with.
    pub interval: u64,
    /// The thread, as its namespace numbers it.
    pub tid: u64,
    /// The thread's name, padded with zeros, if the agent describes the process.
    pub thread_name: [u8; 16],
    /// How many bytes of the payload are the [context](crate::protocol::SET_CONTEXT).
    pub context_len: u64,
    /// How many are those regions, which hold its interpreter's frames, and how many regions there are.
    pub regions_len: u64,
    #[allow(missing_docs)]
    pub region_count: u64,
    /// The registers, in a frame of the agent's.
    pub registers: SavedRegisters,
}

/// Some memory of the program's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
}

// SAFETY: it is made of 64-bit numbers and of bytes.
unsafe impl Fields for Allocation {}
// SAFETY: as above.
unsafe impl Fields for Span {}
// SAFETY: it has no bytes.
unsafe impl Fields for () {}

#[repr(C)]
struct Prefix {
    stamp: AtomicU64,
    time: AtomicU64,
    /// The room that the entry takes in the ring, with this prefix.
    reserved_len: AtomicU32,
    /// The bytes that are in use after this prefix.
    used_len: AtomicU32,
    kind: AtomicU64,
}

/// A view of the shared memory. It starts as zeros.
#[derive(Clone, Copy)]
pub struct Ring {
    start: NonNull<u8>,
}

// SAFETY: the memory is made to be shared.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// [`MAPPED_BYTES`] must be mapped at `start`, which is aligned to a page, for as long as any copy is used.
    pub unsafe fn new(start: NonNull<u8>) -> Self {
        Self { start }
    }

    fn header(&self) -> &Header {
        // SAFETY: the header is at the start, and all its fields are atomic.
        unsafe { self.start.cast().as_ref() }
    }

    /// There is room for the longest entry after any of these.
    fn prefix_at(&self, position: u64) -> *mut Prefix {
        let offset = position as usize % CAPACITY / 8 * 8;
        self.start.as_ptr().wrapping_add(size_of::<Header>() + offset).cast()
    }

    /// What the recorder wants.
    pub fn state(&self) -> State {
        match self.header().state.load(Relaxed) {
            0 => State::Recording,
            1 => State::Paused,
            2 => State::Closed,
            _ => State::Dismissed,
        }
    }

    /// Tells the agent what the recorder wants.
    pub fn set_state(&self, state: State) {
        self.header().state.store(state as u32, Relaxed);
    }

    /// How many bytes have been reserved so far.
    pub fn head(&self) -> u64 {
        self.header().head.0.load(Acquire)
    }

    /// How many of those have been read.
    pub fn tail(&self) -> u64 {
        self.header().tail.0.load(Acquire)
    }

    /// How many entries have found no room.
    pub fn lost(&self) -> u64 {
        self.header().lost.load(Relaxed)
    }

    /// Counts one more of those.
    pub fn count_loss(&self) {
        self.header().lost.fetch_add(1, Relaxed);
    }

    /// Reserves an entry with room for `payload_len` bytes, if `spare` bytes of the ring stay free after that.
    pub fn reserve<F: Fields>(self, payload_len: usize, spare: usize) -> Option<Reservation<F>> {
        let payload_len = payload_len.min(MAX_PAYLOAD);
        let len = Reservation::<F>::room_for(payload_len);
        let limit = self.tail().wrapping_add((CAPACITY - spare) as u64);
        let advance = |head: u64| Some(head.wrapping_add(len)).filter(|&end| end <= limit);
        let position = self.header().head.0.fetch_update(Acquire, Relaxed, advance).ok()?;
        // SAFETY: the prefix is in the mapping, and all its fields are atomic.
        let prefix = unsafe { &*self.prefix_at(position) };
        prefix.reserved_len.store(len as u32, Relaxed);
        prefix.stamp.store(position ^ RESERVED, Release);
        Some(Reservation { ring: self, position, payload_len, fields: core::marker::PhantomData })
    }

    /// The oldest unread entry. One that is still being written hides the rest, unless `writers_are_gone`.
    pub fn peek(&self, writers_are_gone: bool) -> Option<Entry<'_>> {
        use EntryKind::*;
        let position = self.tail();
        // SAFETY: the prefix is in the mapping, and all its fields are atomic.
        let prefix = unsafe { &*self.prefix_at(position) };
        let is_complete = match prefix.stamp.load(Acquire) ^ position {
            COMPLETE => true,
            RESERVED if writers_are_gone => false,
            _ => return None,
        };
        let reserved_len = prefix.reserved_len.load(Relaxed) as usize;
        if !(size_of::<Prefix>()..=MAX_ENTRY).contains(&reserved_len) {
            return None;
        }
        let end = position.wrapping_add(reserved_len as u64);
        if !is_complete {
            return Some(Entry { kind: Void, time: 0, end, bytes: &[] });
        }
        let code = prefix.kind.load(Relaxed);
        let kind =
            [Allocated, Mapped, Freed, Unmapped, Executable, Maps].into_iter().find(|&it| it as u64 == code);
        let used_len = (prefix.used_len.load(Relaxed) as usize).min(reserved_len - size_of::<Prefix>());
        // SAFETY: the bytes are in the mapping, and no writer has them until the tail has passed.
        let bytes = unsafe { core::slice::from_raw_parts(self.prefix_at(position).add(1).cast(), used_len) };
        Some(Entry { kind: kind.unwrap_or(Void), time: prefix.time.load(Relaxed), end, bytes })
    }

    /// Gives the room up to an entry's [`end`](Entry::end) back to the writers.
    pub fn consume(&mut self, end: u64) {
        self.header().tail.0.store(end, Release);
    }
}

/// An entry that is being written. The reader stops at it until it is committed.
pub struct Reservation<F> {
    ring: Ring,
    position: u64,
    payload_len: usize,
    fields: core::marker::PhantomData<F>,
}

impl<F: Fields> Reservation<F> {
    fn room_for(payload_len: usize) -> u64 {
        (size_of::<Prefix>() + size_of::<F>() + payload_len).next_multiple_of(8) as u64
    }

    /// The room for the payload.
    pub fn payload(&mut self) -> &mut [u8] {
        // SAFETY: this room was reserved, so it is in the mapping and nobody else uses it.
        unsafe {
            let start = self.ring.prefix_at(self.position).add(1).cast::<F>().add(1);
            core::slice::from_raw_parts_mut(start.cast(), self.payload_len)
        }
    }

    /// Hands the entry to the reader, with the first `payload_len` bytes of its payload. The rest of its room goes
    /// back to the ring, unless another entry has been reserved since.
    pub fn commit(self, kind: EntryKind, time: u64, fields: &F, payload_len: usize) {
        let prefix = self.ring.prefix_at(self.position);
        // SAFETY: as in `payload`.
        let prefix = unsafe {
            prefix.add(1).cast::<F>().write(*fields);
            &*prefix
        };
        prefix.kind.store(kind as u64, Relaxed);
        prefix.time.store(time, Relaxed);
        let used_len = size_of::<F>() + payload_len.min(self.payload_len);
        prefix.used_len.store(used_len as u32, Relaxed);
        let (reserved, needed) =
            (Self::room_for(self.payload_len), Self::room_for(used_len - size_of::<F>()));
        let [end, earlier_end] = [reserved, needed].map(|len| self.position.wrapping_add(len));
        if needed < reserved
            && self.ring.header().head.0.compare_exchange(end, earlier_end, AcqRel, Relaxed).is_ok()
        {
            prefix.reserved_len.store(needed as u32, Relaxed);
        }
        prefix.stamp.store(self.position ^ COMPLETE, Release);
    }
}

/// An entry, as the reader finds it.
pub struct Entry<'a> {
    /// What it says.
    pub kind: EntryKind,
    /// When it was written.
    pub time: u64,
    /// The position after it.
    pub end: u64,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Its fields and its payload. `None` if it is too short.
    pub fn contents<F: Fields>(&self) -> Option<(F, &'a [u8])> {
        let (fields, payload) = self.bytes.split_at_checked(size_of::<F>())?;
        // SAFETY: there are enough bytes, and any are valid.
        Some((unsafe { fields.as_ptr().cast::<F>().read_unaligned() }, payload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_ring() -> Ring {
        // SAFETY: the mapping is large enough, and is never unmapped.
        unsafe { Ring::new(crate::sys::map_zeros(MAPPED_BYTES).unwrap()) }
    }

    #[test]
    fn entries_of_several_threads_arrive_whole_and_in_order_round_after_round() {
        const THREADS: u64 = 3;
        const ENTRIES: u64 = 2000;
        let mut ring = new_ring();
        for thread in 0..THREADS {
            std::thread::spawn(move || {
                for number in 0..ENTRIES {
                    let len = (number * 37 % 9000) as usize;
                    let mut entry = loop {
                        match ring.reserve::<Span>(len + (number % 3 * 500) as usize, 0) {
                            Some(entry) => break entry,
                            None => std::thread::yield_now(),
                        }
                    };
                    entry.payload().fill(number as u8);
                    entry.commit(EntryKind::Freed, number, &Span { start: thread, len: len as u64 }, len);
                }
            });
        }
        let mut counts = [0; THREADS as usize];
        while counts != [ENTRIES; THREADS as usize] {
            let Some(entry) = ring.peek(false) else {
                std::thread::yield_now();
                continue;
            };
            let (span, payload) = entry.contents::<Span>().unwrap();
            assert_eq!((entry.time, payload.len() as u64), (counts[span.start as usize], span.len));
            assert!(payload.iter().all(|&byte| byte == entry.time as u8));
            counts[span.start as usize] += 1;
            ring.consume(entry.end);
        }
        assert!(ring.tail() > 4 * CAPACITY as u64 && ring.peek(true).is_none());
    }

    #[test]
    fn only_the_last_entry_gives_back_the_room_that_it_has_not_used() {
        let ring = new_ring();
        let [first, last] = [(); 2].map(|()| ring.reserve::<()>(1000, 0).unwrap());
        first.commit(EntryKind::Maps, 0, &(), 8);
        last.commit(EntryKind::Maps, 0, &(), 8);
        assert_eq!(ring.head() as usize, 2 * size_of::<Prefix>() + 1000 + 8);
    }

    #[test]
    fn an_entry_whose_writer_has_died_is_passed_over() {
        let mut ring = new_ring();
        let _abandoned = ring.reserve::<Span>(100, 0).unwrap();
        ring.reserve::<()>(0, 0).unwrap().commit(EntryKind::Maps, 7, &(), 0);
        assert!(ring.peek(false).is_none());
        let first = ring.peek(true).unwrap();
        assert_eq!(first.kind, EntryKind::Void);
        ring.consume(first.end);
        assert_eq!(ring.peek(true).map(|entry| (entry.kind, entry.time)), Some((EntryKind::Maps, 7)));
    }
}
