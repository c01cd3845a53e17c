//! Copies the stacks of a thread that is standing still: one that is stopped, or blocked.

use crate::system::{ThreadMemory, read_memory};
use calor_perf_event::Task;
use calor_resolve::{MemoryRegion, Snapshot, StopReaders};
use calor_target::proc::{self, Area, BlockedAt, Schedstat};
use calor_unwind::{Arch, Registers};
use std::io;
use std::ops::Range;

/// What is copied of a stack where no more is wanted than the kernel would copy.
pub(super) const KERNEL_COPY: usize = 64 << 10;
/// The most that is copied of one stack.
pub(super) const MAX_STACK: usize = 32 << 20;
/// How much is copied at first of a stack whose end is not known, such as a coroutine's in a heap.
const FIRST_REACH: usize = 64 << 10;
/// A thread's stack has an inaccessible mapping of at most this size below it. A heap's reserve is larger.
const MAX_GUARD: u64 = 1 << 20;
/// How far above a handler's stack pointer the kernel's signal frame is looked for.
const SIGNAL_FRAME_REACH: usize = 256 << 10;
/// On x86-64, a function that calls nothing may use this much below the stack pointer.
pub(super) const RED_ZONE: usize = 128;

/// A process's mappings, as they were when `/proc` was last read.
#[derive(Clone, Default)]
pub(super) struct Mappings(pub Vec<Area>);

impl Mappings {
    fn position_of(&self, address: u64) -> Option<usize> {
        let position = self.0.partition_point(|area| area.mapping.end <= address);
        let mapping = &self.0.get(position)?.mapping;
        // The first thread's stack grows downwards.
        (mapping.start <= address || mapping.path == b"[stack]" && mapping.end - address <= MAX_STACK as u64)
            .then_some(position)
    }

    pub fn area_of(&self, address: u64) -> Option<&Area> {
        Some(&self.0[self.position_of(address)?])
    }

    /// How many bytes to copy from `sp`: all of a thread's own stack, and otherwise `reach`.
    fn stack_len(&self, sp: u64, reach: usize) -> usize {
        self.end_of_stack(sp).map_or(reach, |end| (end - sp) as usize)
    }

    /// Where a thread's own stack ends, if `sp` is in one.
    pub fn end_of_stack(&self, sp: u64) -> Option<u64> {
        self.stack_around(sp).map(|stack| stack.end)
    }

    /// All the addresses that a thread's own stack may come to have, if `sp` is in one.
    pub fn stack_around(&self, sp: u64) -> Option<Range<u64>> {
        let position = self.position_of(sp)?;
        let mapping = &self.0[position].mapping;
        let is_guarded = self.0[..position].last().is_some_and(|below| {
            let guard = &below.mapping;
            !below.readable && guard.end == mapping.start && guard.end - guard.start <= MAX_GUARD
        });
        if mapping.path == b"[stack]" {
            return Some(mapping.start.min(mapping.end.saturating_sub(MAX_STACK as u64))..mapping.end);
        }
        is_guarded.then_some(mapping.start..mapping.end)
    }
}

/// How to copy one thread's stacks.
#[derive(Clone)]
pub(super) struct StackReader {
    runtimes: StopReaders,
    arch: Arch,
    max_bytes: usize,
    reach: usize,
}

impl StackReader {
    /// It copies no more than `max_bytes` bytes of a stack.
    pub fn new(arch: Arch, max_bytes: usize, runtimes: StopReaders) -> Self {
        Self { runtimes, arch, max_bytes, reach: FIRST_REACH }
    }

    /// Takes note that a walk wanted this many bytes from the stack pointer, and a copy lacked them. True if later
    /// copies may be longer.
    pub fn reach_further(&mut self, wanted: u64) -> bool {
        let before = self.reach;
        if wanted <= MAX_STACK as u64 {
            self.reach = self.reach.max(4 * wanted as usize).min(MAX_STACK);
        }
        self.reach > before
    }

    /// The thread's stack, and the one that it was on before a signal if its handler has another.
    pub fn snapshot(&self, task: Task, registers: Registers, mappings: &Mappings) -> Snapshot<'static> {
        let sp = registers.get(self.arch.sp()).unwrap_or(0);
        let copy = |start| {
            let mut bytes = vec![0; mappings.stack_len(start, self.reach).min(self.max_bytes)];
            let len = read_memory(task, start, &mut bytes);
            bytes.truncate(len);
            bytes
        };
        let mut snapshot = Snapshot::new(registers, copy(sp));
        // A function that calls nothing may have a large frame that the stack has not grown to.
        if snapshot.stack.is_empty()
            && self.max_bytes > 0
            && let Some(area) = mappings.area_of(sp)
        {
            let start = lowest_readable(task, sp, area.mapping.end);
            snapshot.others.push(MemoryRegion { start, bytes: copy(start) });
        }
        let near = &snapshot.stack[..snapshot.stack.len().min(SIGNAL_FRAME_REACH)];
        if let Some(start) = interrupted_sp(self.arch, sp, near) {
            snapshot.others.push(MemoryRegion { start, bytes: copy(start) });
        }
        if self.max_bytes > 0 {
            snapshot.add_runtime_frames(self.arch, task, &self.runtimes, &ThreadMemory(task));
        }
        // The kernel's copy lacks it, and OpenSSL's SHA-512 keeps the address of its frame there.
        if self.max_bytes > 0 && self.arch == Arch::X86_64 {
            let (start, mut bytes) = (sp.saturating_sub(RED_ZONE as u64), vec![0; RED_ZONE]);
            if read_memory(task, start, &mut bytes) == RED_ZONE {
                snapshot.others.push(MemoryRegion { start, bytes });
            }
        }
        snapshot
    }

    /// The snapshot of a blocked thread, or `None` unless it stood still throughout. The proof is that the
    /// scheduler has not run it meanwhile. `registers` are used if they are those of this very wait; otherwise
    /// only the stack pointer and the program counter are known.
    pub fn snapshot_blocked(
        &self,
        task: Task,
        registers: Option<&Registers>,
        mappings: &Mappings,
    ) -> io::Result<Option<Snapshot<'static>>> {
        let runs = || Schedstat::of(task).map(|stat| stat.runs);
        let before = runs();
        let Some(BlockedAt { sp, pc }) = proc::blocked_at(task)? else { return Ok(None) };
        let known = registers.filter(|known| known.pc == pc && known.get(self.arch.sp()) == Some(sp));
        let registers = known.cloned().unwrap_or_else(|| {
            let mut registers = Registers::default();
            registers.pc = pc;
            registers.set(self.arch.sp(), sp);
            registers
        });
        let snapshot = self.snapshot(task, registers, mappings);
        Ok((before.is_some() && runs() == before).then_some(snapshot))
    }
}

/// Where a stack begins now, if that is above `unreadable` and below `end`.
fn lowest_readable(task: Task, mut unreadable: u64, mut end: u64) -> u64 {
    while end.saturating_sub(unreadable) > 1 {
        let middle = unreadable.midpoint(end);
        if read_memory(task, middle, &mut [0]) == 1 {
            end = middle;
        } else {
            unreadable = middle;
        }
    }
    end
}

/// Maps the kernel's page of zeros wherever the `len` bytes from `sp`, and some below, have never been touched. That
/// takes no memory, and the kernel's copy of the stack, which stops at such a page, then goes straight through. Returns
/// how many of the `len` bytes are mapped at all.
pub(super) fn touch_pages(task: Task, sp: u64, len: usize) -> usize {
    const STEP: u64 = 16 << 10;
    let mut bytes = vec![0; len.max(STEP as usize)];
    let readable = read_memory(task, sp, &mut bytes[..len]);
    // Deeper calls will leave such pages too, and each would cost a sample.
    for below in (STEP..=2 * len as u64).step_by(STEP as usize) {
        if read_memory(task, sp.saturating_sub(below), &mut bytes[..STEP as usize]) == 0 {
            break;
        }
    }
    readable
}

/// If `stack` seems to be an alternate signal stack, the stack pointer that the signal interrupted. This only
/// decides what is copied: the walk finds the signal frame by itself.
///
/// The frame's `ucontext_t` has a null link, and then the base, flags and size of the alternate stack.
fn interrupted_sp(arch: Arch, sp: u64, stack: &[u8]) -> Option<u64> {
    /// The processor's state lies between the frame and the end of the stack.
    const MAX_STATE: u64 = 64 << 10;
    let words_to_sp = match arch {
        Arch::X86_64 => 19,
        Arch::Aarch64 => 53,
    };
    let words = stack.as_chunks::<8>().0;
    for (address, frame) in (sp..).step_by(8).zip(words.windows(words_to_sp + 1)) {
        let word = |index: usize| u64::from_ne_bytes(frame[index]);
        let (base, size) = (word(1), word(3));
        if word(0) == 0
            && sp.wrapping_sub(base) < size.min(MAX_STACK as u64)
            && base.wrapping_add(size).wrapping_sub(address) <= MAX_STATE
            && word(words_to_sp).wrapping_sub(base) >= size
            && word(words_to_sp) != 0
        {
            return Some(word(words_to_sp));
        }
    }
    None
}
