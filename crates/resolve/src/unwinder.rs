//! The walk by itself, for one process: no interning and no names.

use crate::modules::Modules;
use crate::processes::Processes;
use crate::runtimes::ProcessRuntimes;
use crate::space::{AddressSpace, CodeRange};
use crate::walk::{OuterFrames, UnwoundFrame, Walker};
use calor_process::{Mapping, Task};
use calor_profile::StackEnd;
use calor_unwind::{Arch, Registers, StackCopy};
use rustc_hash::FxHashMap;

/// Walks copies of a process's stacks just as a [`Resolver`](crate::Resolver) does, but knows no runtime.
pub struct Unwinder {
    modules: Modules,
    space: AddressSpace,
    processes: Box<dyn Processes>,
    user_frames: Vec<UnwoundFrame>,
    /// By the thread's id.
    outer_frames: FxHashMap<u32, OuterFrames>,
}

impl Unwinder {
    /// For a process that has these mappings of files.
    pub fn new(arch: Arch, mappings: &[Mapping], processes: Box<dyn Processes>) -> Self {
        let (mut modules, mut space) = (Modules::new(arch, &[]), AddressSpace::default());
        for mapping in mappings {
            let module = modules.load(Task::default(), mapping, None, &*processes);
            space.map(CodeRange { start: mapping.start, end: mapping.end, offset: mapping.offset, module });
        }
        Self { modules, space, processes, user_frames: Vec::new(), outer_frames: FxHashMap::default() }
    }

    /// The number of frames in a stack of the thread `tid`, and why there are no more.
    pub fn walk(&mut self, tid: u32, registers: Registers, mut stack: StackCopy<'_>) -> (usize, StackEnd) {
        self.user_frames.clear();
        let mut walker = Walker {
            modules: &mut self.modules,
            space: &self.space,
            runtimes: &mut ProcessRuntimes::default(),
            system: &*self.processes,
            task: Task::default(),
            outer_frames: self.outer_frames.entry(tid).or_default(),
        };
        let end = walker.walk(&registers, None, &mut stack, &mut self.user_frames);
        (self.user_frames.len(), end)
    }
}
