//! Lets a runtime say which memory a stop has to copy besides the stack.
//!
//! Instances live with the resolver, and threads are stopped on an engine's own thread. [`StopReaders`] is the one
//! thing that the two share.

use crate::{LiveMemory, MemoryRegion};
use calor_process::Task;
use calor_unwind::{Registers, StackCopy};
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

/// Copies a runtime's frames from outside the stack.
pub trait StopReader: Send + Sync {
    /// Appends the regions that [`Instance::expand`](crate::Instance::expand) will need for this thread. The thread
    /// stands still until this returns, so here `memory` does give its frames, and each read delays the program.
    fn read(
        &self,
        task: Task,
        registers: &Registers,
        stack: StackCopy<'_>,
        memory: &dyn LiveMemory,
        regions: &mut Vec<MemoryRegion>,
    );

    /// Whether nearly every sample needs it, as with an interpreter. Such a thread is stopped sooner and more often.
    fn is_always_needed(&self) -> bool {
        true
    }

    /// The words by which the recorder's BPF program copies the same frames with no stop, if it can.
    fn recipe(&self) -> Option<Vec<u64>> {
        None
    }

    /// Makes the `regions` that the program has copied ready for a walk, if the thread `state` that it chose is this
    /// thread's. The thread has moved on, so `memory` gives no frames.
    fn adopt(
        &self,
        _: Task,
        _state: u64,
        _: StackCopy<'_>,
        _memory: &dyn LiveMemory,
        _regions: &mut Vec<MemoryRegion>,
    ) {
    }
}

type ByProcess = FxHashMap<u32, Vec<Arc<dyn StopReader>>>;

/// The stop readers of every process. Clones share one list.
#[derive(Clone, Default)]
pub struct StopReaders(Arc<RwLock<ByProcess>>);

impl StopReaders {
    /// Replaces those of one process.
    pub fn set(&self, pid: u32, readers: Vec<Arc<dyn StopReader>>) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if readers.is_empty() {
            all.remove(&pid);
        } else {
            all.insert(pid, readers);
        }
    }

    /// Those of one process.
    pub fn of(&self, pid: u32) -> Vec<Arc<dyn StopReader>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&pid).cloned().unwrap_or_default()
    }
}

impl fmt::Debug for StopReaders {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("StopReaders").finish_non_exhaustive()
    }
}
