//! Copies the other stack of a thread that stands still. This only decides what is copied: the walk finds its own way.

use super::goroutine::{Thread, goroutine_register};
use super::{FunctionKind, Go};
use crate::{LiveMemory, LoadBias, MemoryRegion, StopReader};
use calor_process::Task;
use calor_unwind::{Arch, Memory, ProcessAddress, Registers, StackCopy};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// The most that is copied of a goroutine's stack, and of the C frames beneath a callback.
const MAX_GOROUTINE_BYTES: u64 = 32 << 20;
const MAX_C_BYTES: u64 = 1 << 20;
/// The runtime only estimates where the stack of a thread that C has started ends.
const MIN_C_BYTES: u64 = 64 << 10;
/// A goroutine's stack up to this size is copied whole. The saved stack pointer is stale during a call of the vDSO.
const SMALL_STACK_BYTES: u64 = 32 << 10;
/// No step reads more than this at once, so none falls between two regions that overlap by it.
const OVERLAP_BYTES: u64 = 32;
/// How many words to either side of a return address into Go are tried for the goroutine, and at how many of those.
const SEARCHED_WORDS: usize = 40;
const MAX_SEARCHES: usize = 3;
/// Go ends a program that has more threads than this, unless it is told otherwise.
const MAX_THREADS: usize = 10_000;

pub(super) struct GoStopReader {
    arch: Arch,
    /// The code of `cgocallback`, in a program that C may call.
    callback: Option<Range<u64>>,
    /// The code of the functions that call C or the vDSO on the system stack.
    callers_of_c: Vec<Range<u64>>,
    /// The address of each thread's `m`, for when it is stopped in C code, which has its own use for Go's register.
    threads: Mutex<FxHashMap<Task, u64>>,
}

/// Memory that keeps all that is read from it.
struct Copier<'a> {
    memory: &'a dyn LiveMemory,
    regions: &'a mut Vec<MemoryRegion>,
}

impl Copier<'_> {
    fn copy(&mut self, range: Range<u64>, max_bytes: u64) {
        let mut bytes = vec![0; range.end.saturating_sub(range.start).min(max_bytes) as usize];
        let len = self.memory.read(ProcessAddress(range.start), &mut bytes);
        bytes.truncate(len);
        self.regions.push(MemoryRegion { start: range.start, bytes });
    }
}

impl Memory for Copier<'_> {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        if self.regions.iter().all(|region| region.start != address) {
            self.copy(address..u64::MAX, len as u64);
        }
        self.regions.iter().find(|region| region.start == address)?.bytes.get(..len)
    }
}

impl GoStopReader {
    pub fn new(go: &Go, bias: LoadBias) -> Self {
        let (mut callback, mut callers_of_c, mut may_be_called) = (None, Vec::new(), false);
        for function in go.functions().filter(|function| function.is_assembly()) {
            let code = bias.apply(function.range.start).0..bias.apply(function.range.end).0;
            match FunctionKind::of(&function) {
                FunctionKind::CalledByC => may_be_called = true,
                _ if function.name() == "runtime.cgocallback" => callback = Some(code),
                FunctionKind::CallsC | FunctionKind::OtherSwitch => callers_of_c.push(code),
                _ => {}
            }
        }
        Self {
            arch: go.arch,
            callback: callback.filter(|_| may_be_called),
            callers_of_c,
            threads: Mutex::default(),
        }
    }

    fn thread(
        &self,
        task: Task,
        registers: &Registers,
        stack: StackCopy<'_>,
        copier: &mut Copier<'_>,
    ) -> Option<Thread> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = registers
            .get(goroutine_register(self.arch))
            .and_then(|goroutine| Thread::of_goroutine(copier, goroutine))
            .or_else(|| Thread::read(copier, *threads.get(&task)?))
            .or_else(|| self.search(stack, copier))?;
        if threads.len() < MAX_THREADS {
            threads.insert(task, thread.address);
        }
        Some(thread)
    }

    /// The goroutine has been saved near the return address into Go, by the Go function or by the one that it called.
    fn search(&self, stack: StackCopy<'_>, copier: &mut Copier<'_>) -> Option<Thread> {
        let words: Vec<_> = stack.bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let returns =
            (0..words.len()).filter(|&at| self.callers_of_c.iter().any(|code| code.contains(&words[at])));
        for at in returns.take(MAX_SEARCHES) {
            for &word in &words[at.saturating_sub(SEARCHED_WORDS)..words.len().min(at + SEARCHED_WORDS)] {
                if let Some(thread) = Thread::of_goroutine(copier, word)
                    && thread.system.stack().contains(&stack.start)
                {
                    return Some(thread);
                }
            }
        }
        None
    }

    fn has_callback(&self, stack: &[u8]) -> bool {
        let mut words = stack.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        self.callback.as_ref().is_some_and(|code| words.any(|word| code.contains(&word)))
    }
}

impl StopReader for GoStopReader {
    /// The kernel's copy and its chain of frame pointers serve all but a few samples in a hundred.
    fn is_always_needed(&self) -> bool {
        false
    }

    fn read(
        &self,
        task: Task,
        registers: &Registers,
        stack: StackCopy<'_>,
        memory: &dyn LiveMemory,
        regions: &mut Vec<MemoryRegion>,
    ) {
        let (sp, mut copier) = (stack.start, Copier { memory, regions });
        if self.arch == Arch::Aarch64 {
            // Half of a Go function's frame record lies below its stack pointer.
            copier.copy(sp.wrapping_sub(8)..sp, 8);
        }
        let Some(Thread { system, current: Some(current), .. }) =
            self.thread(task, registers, stack, &mut copier)
        else {
            return;
        };
        let own = current.stack();
        if !own.contains(&sp) {
            let mut start = own.start;
            if own.end.wrapping_sub(own.start) > SMALL_STACK_BYTES {
                let known = [Some(current.saved_sp()), registers.get(self.arch.fp())].into_iter().flatten();
                start =
                    known.filter(|it| own.contains(it)).min().unwrap_or(start).saturating_sub(OVERLAP_BYTES);
            }
            copier.copy(start..own.end, MAX_GOROUTINE_BYTES);
            return;
        }
        let copied_to = sp + stack.bytes.len() as u64;
        if copied_to < own.end {
            copier.copy(copied_to.saturating_sub(OVERLAP_BYTES)..own.end, MAX_GOROUTINE_BYTES);
        }
        if self.has_callback(&stack.bytes[..(copied_to.min(own.end) - sp) as usize]) {
            let start = system.saved_sp().saturating_sub(OVERLAP_BYTES);
            copier.copy(start..system.stack().end.max(start.saturating_add(MIN_C_BYTES)), MAX_C_BYTES);
        }
    }
}
