//! The language runtimes of one process.

use crate::module::{LoadedModule, RuntimeKey};
use crate::processes::Processes;
use calor_process::{Mapping, Task};
use calor_profile::{Account, Note};
use calor_runtime::{AttachError, Expanded, Instance, LoadBias, RuntimeBinary, StopReader};
use calor_unwind::ProcessAddress;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A segment is mapped from the start of its page, and no page is larger than this.
pub(crate) const MAX_PAGE_BYTES: u64 = 64 << 10;

/// A runtime whose binary the process has mapped.
#[derive(Clone)]
struct Mapped {
    key: RuntimeKey,
    binary: Arc<dyn RuntimeBinary>,
    bias: LoadBias,
    /// Whether it has yet to be attached to.
    is_pending: bool,
}

#[derive(Default)]
pub(crate) struct ProcessRuntimes {
    mapped: Vec<Mapped>,
    pub instances: Vec<(RuntimeKey, Box<dyn Instance>)>,
    /// Room for what one frame expands to, which saves an allocation for each.
    pub expanded: Vec<Expanded>,
    /// See [`calor_runtime::WalkContext::has_stops`]. It is set before each walk.
    pub has_stops: bool,
    /// The same for [`calor_runtime::WalkContext::time`].
    pub sample_time: u64,
    /// What the instances have said during the last walk.
    pub notes: Vec<Note>,
    pub thread_name: Option<String>,
    /// Whether it has come to a frame that changed stacks, a runtime's or a signal's.
    pub has_crossed: bool,
    /// An instance serves one walk at a time, so each thread that walks ahead has its own. These are by its number.
    copies: FxHashMap<usize, ProcessRuntimes>,
}

impl ProcessRuntimes {
    /// Those of a child of `fork`, which has the same binaries and will have its own data.
    pub fn forked(&self) -> Self {
        let mapped = self.mapped.iter().map(|mapped| Mapped { is_pending: true, ..mapped.clone() });
        Self { mapped: mapped.collect(), ..Self::default() }
    }

    /// Whether some runtime has yet to be attached to.
    pub fn is_pending(&self) -> bool {
        self.mapped.iter().any(|mapped| mapped.is_pending)
    }

    /// Takes out the instances of a thread that walks ahead. `None` if the process no longer lets them be made.
    pub fn lend(&mut self, helper: usize, system: &dyn Processes, task: Task) -> Option<Self> {
        if let Some(copy) = self.copies.remove(&helper) {
            return Some(copy);
        }
        let memory =
            |address: ProcessAddress, buffer: &mut [u8]| system.read_process(task, address.0, buffer);
        let mut copy = Self::default();
        for &(key, _) in &self.instances {
            let mapped = self.mapped.iter().find(|mapped| mapped.key == key)?;
            copy.instances.push((key, mapped.binary.clone().attach(&memory, mapped.bias).ok()?));
        }
        Some(copy)
    }

    /// Keeps what has been lent, for the sake of its caches.
    pub fn take_back(&mut self, helper: usize, copy: Self) {
        if !copy.instances.is_empty() {
            self.copies.insert(helper, copy);
        }
    }

    /// Takes in a mapping of some of a module's code.
    pub fn map(&mut self, module: &LoadedModule, mapping: &Mapping) {
        let is_mapped = |start: u64, size| {
            (start & !(MAX_PAGE_BYTES - 1)..start.saturating_add(size)).contains(&mapping.offset)
        };
        let Some(segment) = module.module.segments.iter().find(|it| is_mapped(it.offset, it.size)) else {
            return;
        };
        let file_start = mapping.start.wrapping_sub(mapping.offset);
        let bias = LoadBias(file_start.wrapping_add(segment.offset).wrapping_sub(segment.address));
        // A runtime may map a part of its text a second time, elsewhere. That is not the binary being loaded anew.
        let is_load = mapping.offset <= segment.offset;
        for (binary, index) in module.runtimes.iter().zip(0..) {
            let key = RuntimeKey { module: module.key, index };
            if self.mapped.iter().any(|known| known.key == key && (known.bias == bias || !is_load)) {
                continue;
            }
            self.mapped.retain(|known| known.key != key);
            self.instances.retain(|(known, _)| *known != key);
            self.copies.clear();
            self.mapped.push(Mapped { key, binary: binary.clone(), bias, is_pending: true });
        }
    }

    /// Attaches to the runtimes that are ready for it. True if there are new instances.
    #[inline]
    pub fn attach(&mut self, system: &dyn Processes, task: Task, account: &mut Account) -> bool {
        let memory =
            |address: ProcessAddress, buffer: &mut [u8]| system.read_process(task, address.0, buffer);
        let before = self.instances.len();
        for mapped in self.mapped.iter_mut().filter(|mapped| mapped.is_pending) {
            match mapped.binary.clone().attach(&memory, mapped.bias) {
                Ok(instance) => {
                    if let Some(flag) = instance.wanted_flag() {
                        system.set_flag(task, flag);
                    }
                    self.instances.push((mapped.key, instance));
                }
                Err(AttachError::NotReady) => continue,
                Err(AttachError::Unneeded) => {}
                Err(AttachError::Unsupported(note)) => account.note(note),
            }
            mapped.is_pending = false;
        }
        self.instances.len() > before
    }

    pub fn stop_readers(&self) -> Vec<Arc<dyn StopReader>> {
        self.instances.iter().filter_map(|(_, instance)| instance.stop_reader()).collect()
    }
}
