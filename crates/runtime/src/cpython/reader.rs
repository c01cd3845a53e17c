//! Finds a stopped thread's state, and copies its frames and all that names them.

use super::frames::{self, Activation, CodeReader, THREAD_STATE_SLOT};
use super::layout::Chain;
use super::native::NativeCode;
use super::objects::{Objects, pointer};
use super::thread_name;
use crate::{LiveMemory, LoadBias, MemoryRegion, StopReader};
use calor_binary::BoundedCache;
use calor_process::Task;
use calor_unwind::{LinkAddress, Memory, ProcessAddress, Registers, StackCopy};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// Memory is copied in aligned blocks of this size. A system call costs far more than the bytes do.
const BLOCK: u64 = 512;
/// The most that one stop copies.
const MAX_COPIED: usize = 32 << 20;
/// The lists of threads may change while they are read, so this also ends one that runs in a circle.
const MAX_THREADS: usize = 16_384;
/// How many thread states are tried for a thread, the likeliest first.
const MAX_CANDIDATES: usize = 8;
/// A thread's name is read at its first few stops, and then at one in this many.
const FIRST_NAME_READS: u32 = 4;
const NAME_INTERVAL: u32 = 128;

pub(super) struct FrameReader {
    objects: Objects,
    /// The address of `_PyRuntime`.
    runtime: u64,
    native: Arc<NativeCode>,
    bias: LoadBias,
    threads: Mutex<BoundedCache<u32, KnownThread>>,
}

#[derive(Clone, Copy)]
struct KnownThread {
    /// Where its state was at its last stop. That is only the first place to look.
    state: u64,
    stops: u32,
}

/// A stopped thread's memory, which keeps a copy of all that is read outside its stack.
struct Copier<'a> {
    stack: StackCopy<'a>,
    memory: &'a dyn LiveMemory,
    regions: Vec<MemoryRegion>,
    /// For the start of a block, the last region that has it.
    by_block: FxHashMap<u64, usize>,
    copied: usize,
}

impl<'a> Copier<'a> {
    fn new(stack: StackCopy<'a>, memory: &'a dyn LiveMemory) -> Self {
        Self { stack, memory, regions: Vec::new(), by_block: FxHashMap::default(), copied: 0 }
    }

    fn copy(&mut self, start: u64, end: u64) -> Option<usize> {
        self.copied += (end - start) as usize;
        if self.copied > MAX_COPIED {
            return None;
        }
        let mut bytes = vec![0; (end - start) as usize];
        if self.memory.read(ProcessAddress(start), &mut bytes) < bytes.len() {
            return None;
        }
        let index = self.regions.len();
        self.by_block.extend((start..end).step_by(BLOCK as usize).map(|block| (block, index)));
        self.regions.push(MemoryRegion { start, bytes });
        Some(index)
    }
}

impl Memory for Copier<'_> {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        if let Some(bytes) = self.stack.part(address, len) {
            return Some(bytes);
        }
        let (start, end) = (address - address % BLOCK, address.checked_add(len as u64)?);
        let has_all = |region: &MemoryRegion| end - region.start <= region.bytes.len() as u64;
        let index = match self.by_block.get(&start) {
            Some(&index) if has_all(&self.regions[index]) => index,
            _ => self.copy(start, end.checked_next_multiple_of(BLOCK)?)?,
        };
        let region = &self.regions[index];
        StackCopy { start: region.start, bytes: &region.bytes }.part(address, len)
    }
}

/// A thread state that has proved to be the stopped thread's.
struct Found<'a> {
    state: u64,
    activations: Vec<Activation>,
    copier: Copier<'a>,
}

impl FrameReader {
    pub fn new(objects: Objects, runtime: u64, native: Arc<NativeCode>, bias: LoadBias) -> Self {
        Self { objects, runtime, native, bias, threads: Mutex::new(BoundedCache::new(MAX_THREADS)) }
    }

    /// Whether the thread may be inside the evaluator. One that is not is spared the search for its state.
    fn may_run_python(&self, registers: &Registers, stack: StackCopy<'_>) -> bool {
        let arch = self.native.arch;
        let in_registers = [Some(registers.pc), arch.link().and_then(|link| registers.get(link))];
        let mut addresses = in_registers.into_iter().flatten().chain(words(stack));
        addresses
            .any(|it| self.native.is_evaluator(LinkAddress(arch.code_address(it).wrapping_sub(self.bias.0))))
    }

    /// Follows a state's frames, and checks that they are this thread's. The ids in a state would not do: a thread has
    /// another in a container, and may have several states.
    fn try_state<'a>(
        &self,
        state: u64,
        task: Task,
        stack: StackCopy<'a>,
        memory: &'a dyn LiveMemory,
    ) -> Option<Found<'a>> {
        let mut copier = Copier::new(stack, memory);
        let activations = frames::activations(&self.objects, &mut copier, state)?;
        let is_own = if let Chain::OnePerCall { main_thread } = self.objects.layout.chain {
            // A `pthread_t` points to the far end of its thread's stack, except for a process's first thread.
            let pthread = copier.word(state + self.objects.layout.threads.pthread)?;
            let outermost = activations.last()?.frames[0];
            stack.part(pthread, 1).is_some()
                || task.tid == task.pid
                    && copier.word(self.runtime + main_thread)? == pthread
                    && words(stack).any(|word| word == outermost)
        } else {
            stack.part(activations.first()?.anchor?, 1).is_some()
        };
        is_own.then_some(Found { state, activations, copier })
    }

    /// The states that are likeliest to be those of the thread with this stack.
    fn candidates(&self, stack: StackCopy<'_>, memory: &dyn LiveMemory) -> Vec<u64> {
        let layout = self.objects.layout.threads;
        let memory = &mut Copier::new(stack, memory);
        let (mut all, mut budget) = (Vec::new(), MAX_THREADS);
        let mut interpreter = pointer(memory, self.runtime + layout.first_interpreter).unwrap_or(0);
        while interpreter != 0 && budget > 0 {
            budget -= 1;
            let mut state = pointer(memory, interpreter + layout.first_thread).unwrap_or(0);
            while state != 0 && budget > 0 {
                budget -= 1;
                let pthread = memory.word(state + layout.pthread).filter(|&it| stack.part(it, 1).is_some());
                all.push((pthread.unwrap_or(u64::MAX), state));
                state = pointer(memory, state + layout.next_thread).unwrap_or(0);
            }
            interpreter = pointer(memory, interpreter + layout.next_interpreter).unwrap_or(0);
        }
        // The lists begin with the newest, and the oldest of the others is the main thread.
        all.reverse();
        all.sort_by_key(|&(pthread, _)| pthread);
        all.into_iter().take(MAX_CANDIDATES).map(|(_, state)| state).collect()
    }
}

impl StopReader for FrameReader {
    fn read(
        &self,
        task: Task,
        registers: &Registers,
        stack: StackCopy<'_>,
        memory: &dyn LiveMemory,
        regions: &mut Vec<MemoryRegion>,
    ) {
        if !self.may_run_python(registers, stack) {
            return;
        }
        let threads = || self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        let known = threads().get(task.tid);
        let try_state = |state| self.try_state(state, task, stack, memory);
        let found = known.and_then(|known| try_state(known.state));
        let found = found.or_else(|| self.candidates(stack, memory).into_iter().find_map(try_state));
        let Some(Found { state, activations, mut copier }) = found else { return };
        let stops = known.map_or(0, |known| known.stops.wrapping_add(1));
        threads().insert(task.tid, KnownThread { state, stops });

        let mut codes = CodeReader::default();
        let mut frames = activations.iter().flat_map(|activation| &activation.frames).peekable();
        while let Some(&frame) = frames.next() {
            let Some(position) = codes.position(&self.objects, &mut copier, frame) else { break };
            if frames.peek().is_none() && (stops < FIRST_NAME_READS || stops.is_multiple_of(NAME_INTERVAL)) {
                thread_name::read(&self.objects, &mut copier, frame, position.code);
            }
        }
        regions.push(MemoryRegion { start: THREAD_STATE_SLOT, bytes: state.to_le_bytes().into() });
        regions.append(&mut copier.regions);
    }
}

fn words(stack: StackCopy<'_>) -> impl Iterator<Item = u64> {
    stack.bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}
