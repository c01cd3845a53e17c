//! Finds a stopped thread's state, and copies its frames and all that names them.

use super::copier::{Blocks, Copier};
use super::frames::{self, Activation, CodeReader};
use super::layout::{Chain, THREAD_STATE_SLOT};
use super::native::NativeCode;
use super::objects::{Objects, pointer, reference};
use super::recipe::{Copied, recipe};
use super::thread_name;
use crate::{LiveMemory, LoadBias, MemoryRegion, StopReader};
use calor_binary::BoundedCache;
use calor_process::Task;
use calor_unwind::{LinkAddress, Memory, ProcessAddress, Registers, StackCopy};
use rustc_hash::FxHashSet;
use std::sync::{Arc, Mutex, PoisonError};

/// The lists of threads may change while they are read, so this also ends one that runs in a circle.
const MAX_THREADS: usize = 16_384;
const MAX_CODES: usize = 16_384;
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
    hints: Mutex<Hints>,
}

/// Where things were at earlier stops. That is only where to look first.
struct Hints {
    threads: BoundedCache<u32, KnownThread>,
    /// By a code object's address, the blocks that have it and its names.
    codes: BoundedCache<u64, Blocks>,
}

#[derive(Clone)]
struct KnownThread {
    state: u64,
    /// Those of its state and its frames.
    blocks: Blocks,
    stops: u32,
}

/// A thread state that has proved to be the stopped thread's.
struct Found<'a> {
    state: u64,
    activations: Vec<Activation>,
    copier: Copier<'a>,
}

impl FrameReader {
    pub fn new(objects: Objects, runtime: u64, native: Arc<NativeCode>, bias: LoadBias) -> Self {
        let hints = Hints { threads: BoundedCache::new(MAX_THREADS), codes: BoundedCache::new(MAX_CODES) };
        Self { objects, runtime, native, bias, hints: Mutex::new(hints) }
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
    fn own_activations(
        &self,
        state: u64,
        task: Task,
        stack: StackCopy<'_>,
        memory: &mut dyn Memory,
    ) -> Option<Vec<Activation>> {
        let activations = frames::activations(&self.objects, memory, state)?;
        let is_own = if let Chain::OnePerCall { main_thread } = self.objects.layout.chain {
            // A `pthread_t` points to the far end of its thread's stack, except for a process's first thread.
            let pthread = memory.word(state + self.objects.layout.threads.pthread)?;
            let outermost = activations.last()?.frames[0];
            stack.part(pthread, 1).is_some()
                || task.tid == task.pid
                    && memory.word(self.runtime + main_thread)? == pthread
                    && words(stack).any(|word| word == outermost)
        } else {
            stack.part(activations.first()?.anchor?, 1).is_some()
        };
        is_own.then_some(activations)
    }

    fn try_state<'a>(
        &self,
        state: u64,
        task: Task,
        stack: StackCopy<'_>,
        mut copier: Copier<'a>,
    ) -> Option<Found<'a>> {
        let activations = self.own_activations(state, task, stack, &mut copier)?;
        Some(Found { state, activations, copier })
    }

    fn find_state<'a>(
        &self,
        task: Task,
        known: Option<&KnownThread>,
        stack: StackCopy<'a>,
        memory: &'a dyn LiveMemory,
    ) -> Option<Found<'a>> {
        let mut copier = Copier::new(stack, memory);
        copier.copy_ahead(known.map(|known| known.blocks.to_vec()).unwrap_or_default());
        let layout = self.objects.layout.threads;
        let interpreter = pointer(&mut copier, self.runtime + layout.first_interpreter)?;
        let has_subinterpreters = pointer(&mut copier, interpreter + layout.next_interpreter)? != 0;
        if !has_subinterpreters
            && let Some(found) = known.and_then(|known| self.try_state(known.state, task, stack, copier))
        {
            return Some(found);
        }
        let try_state = |state| self.try_state(state, task, stack, Copier::new(stack, memory));
        let mut own = self.candidates(stack, memory).into_iter().filter_map(try_state);
        if has_subinterpreters {
            // The thread has a state in each that it has entered, and the last is the lowest on its stack.
            own.min_by_key(|found| found.activations[0].anchor)
        } else {
            own.next()
        }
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

    /// Copies the code objects of these frames, which are given with their addresses, and the thread's name if wanted.
    fn copy_codes(
        &self,
        frames: &[(u64, u64)],
        wants_name: bool,
        copier: &mut Copier<'_>,
        hints: &mut BoundedCache<u64, Blocks>,
    ) {
        let (mut expected, mut seen) = (Vec::new(), FxHashSet::default());
        for &(_, code) in frames.iter().filter(|(_, code)| seen.insert(*code)) {
            expected.extend(hints.get(code).iter().flat_map(|blocks| blocks.iter()));
        }
        copier.copy_ahead(expected);

        let mut codes = CodeReader::default();
        for (index, &(frame, code)) in frames.iter().enumerate() {
            let Some(position) = codes.position(&self.objects, copier, frame) else { break };
            let is_first_use = seen.remove(&code);
            if let Some(blocks) = copier.take_new_blocks().filter(|_| is_first_use) {
                hints.insert(code, blocks);
            }
            if wants_name && index + 1 == frames.len() {
                thread_name::read(&self.objects, copier, frame, position.code);
            }
        }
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
        let mut hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner);
        let known = hints.threads.get(task.tid);
        let found = self.find_state(task, known.as_ref(), stack, memory);
        let Some(Found { state, activations, mut copier }) = found else { return };

        let mut frames = Vec::new();
        for &frame in activations.iter().flat_map(|activation| &activation.frames) {
            let layout = self.objects.layout.frame;
            let Some(code) = reference(&mut copier, frame + layout.code) else { break };
            // This keeps the whole frame among the thread's blocks.
            copier.word(frame + layout.instruction);
            frames.push((frame, code));
        }
        let stops = known.as_ref().map_or(0, |known| known.stops.wrapping_add(1));
        let blocks = copier.take_new_blocks().or(known.map(|known| known.blocks)).unwrap_or_default();
        hints.threads.insert(task.tid, KnownThread { state, blocks, stops });

        self.copy_codes(&frames, is_time_for_name(stops), &mut copier, &mut hints.codes);
        regions.push(state_slot(state));
        regions.append(&mut copier.regions);
    }

    fn recipe(&self) -> Option<Vec<u64>> {
        Some(recipe(&self.objects.layout, self.runtime))
    }

    fn adopt(
        &self,
        task: Task,
        state: u64,
        stack: StackCopy<'_>,
        memory: &dyn LiveMemory,
        regions: &mut Vec<MemoryRegion>,
    ) {
        let mut copied = Copied::new(stack, regions);
        let Some(activations) = self.own_activations(state, task, stack, &mut copied) else { return };
        let mut hints = self.hints.lock().unwrap_or_else(PoisonError::into_inner);
        let stops = hints.threads.get(task.tid).map_or(0, |known| known.stops.wrapping_add(1));
        hints.threads.insert(task.tid, KnownThread { state, blocks: Blocks::default(), stops });

        if let Some(&frame) = activations.iter().flat_map(|activation| &activation.frames).last()
            && let Some(code) = reference(&mut copied, frame + self.objects.layout.frame.code)
        {
            // The name of the type of code objects, which is read only where the linker has copied that type, is constant.
            copied.later = Some(memory);
            let code = self.objects.code(&mut copied, code).filter(|_| is_time_for_name(stops));
            let lasting = copied.read_later.len();
            let has_name = code
                .is_some_and(|code| thread_name::read(&self.objects, &mut copied, frame, &code).is_some());
            // Once the thread has ended, its `Thread` may be another's, and nothing can be read by its id.
            if has_name && memory.read(ProcessAddress(stack.start), &mut [0]) == 0 {
                copied.read_later.truncate(lasting);
            }
        }
        let mut read_later = copied.read_later;
        regions.append(&mut read_later);
        regions.push(state_slot(state));
    }
}

fn is_time_for_name(stops: u32) -> bool {
    stops < FIRST_NAME_READS || stops.is_multiple_of(NAME_INTERVAL)
}

fn state_slot(state: u64) -> MemoryRegion {
    MemoryRegion { start: THREAD_STATE_SLOT, bytes: state.to_le_bytes().into() }
}

fn words(stack: StackCopy<'_>) -> impl Iterator<Item = u64> {
    stack.bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}
