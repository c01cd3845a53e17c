//! The model that every reader makes and every view consumes.
//!
//! A [`Profile`] is a list of samples over interned tables:
//!
//! ```text
//! Sample ─▶ StackNode ─▶ Frame ─▶ Location ─▶ Function ─▶ Module
//!              ╰─caller─╯           (one per inlined call)
//! ```
//!
//! A recording is a stream of small profiles, each complete in itself, which readers add together.

mod absorb;
mod category;
mod code;
mod event;
mod fields;
mod frames;
mod gap;
mod hash_index;
mod marker;
mod note;
mod process;
mod run;
mod sample;
mod source;
mod synthetic;
mod table;
mod text;
mod totals;
mod unsampled;
mod wait;

pub use category::Category;
pub use code::{Frame, Function, FunctionSource, LoadSegment, Location, Module, ModuleKind, StackNode};
pub use event::{Event, OFF_CPU, RESIDENT_BYTES, Role, Unit, WALL};
pub use fields::{Declaration, Fields, Shape, Tracepoint};
pub use gap::{Gap, portion};
pub use marker::{MEMORY_COUNTERS, Marker, MarkerKind};
pub use note::{Note, Warning};
pub use process::{Process, ProcessTable};
pub use run::{Account, Run, Thread, Unread};
pub use sample::{Sample, StackEnd};
pub use source::Source;
pub use synthetic::{CUT, PREEMPTED, Synthetic, WAITING};
pub use table::{
    EventId, FieldsId, FileId, FrameId, FunctionId, Id, MAIN_EVENT, ModuleId, StackId, Table, ThreadId,
};
pub use text::printable;
pub use totals::{Detail, ThreadMerger, Totals};
pub use unsampled::Unsampled;
pub use wait::{WaitCause, WaitKind, Waker};

use std::sync::Arc;

/// The most machine frames that one stack may hold.
pub const MAX_STACK_DEPTH: usize = 65_536;

/// The most functions, inlined ones included, that one frame may hold.
pub const MAX_INLINE_DEPTH: usize = 256;

/// The CPU of a sample whose file does not say where it ran.
pub const NO_CPU: u32 = u32::MAX;

/// Samples, and everything that is needed to show them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// What was recorded, where and how.
    pub run: Run,
    /// What the recording missed.
    pub account: Account,
    /// What the samples measure.
    pub events: Table<EventId, Event>,
    /// Threads, once for each name that they were sampled under.
    pub threads: Table<ThreadId, Thread>,
    /// The processes, where the recorder followed them.
    pub processes: ProcessTable,
    /// Binaries, and whatever else holds code.
    pub modules: Table<ModuleId, Module>,
    /// Functions, named or not.
    pub functions: Table<FunctionId, Function>,
    /// Paths of source files.
    pub files: Table<FileId, Arc<str>>,
    /// Code addresses.
    pub frames: Table<FrameId, Frame>,
    /// The tree of all stacks. A caller always comes before its callees.
    pub stacks: Table<StackId, StackNode>,
    /// The fields of tracepoints' samples.
    pub fields: Table<FieldsId, Fields>,
    /// The samples, in the order they were taken.
    pub samples: Vec<Sample>,
    /// Weight that no sample saw. Segments hold it here. Opening a profile moves it to `samples`, by
    /// [`show_gaps`](Self::show_gaps).
    pub gaps: Vec<Gap>,
    /// The jumps that the processor remembered at each sample. Each has a weight of 1 and a stack of two
    /// frames: its source, and under that its destination.
    pub branches: Vec<Sample>,
    /// The memory that running processes held at the end of this segment. These rows do not add up over
    /// segments: each segment's replace the earlier ones. Opening a profile moves them to `samples`.
    pub provisional: Vec<Sample>,
    /// What waits were for, and who ended them. A profile that is read as totals has none.
    pub wait_causes: Vec<WaitCause>,
    /// The spans and counters that the program wrote.
    pub markers: Vec<Marker>,
}

impl Profile {
    /// The [main event](MAIN_EVENT), unless there is no event at all.
    pub fn main_event(&self) -> Option<&Event> {
        self.events.values().next()
    }

    /// The frames of a stack, from its leaf to its root.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::successors(Some(stack), |&id| self.stacks[id].caller).map(|id| self.stacks[id].frame)
    }

    /// The names on a stack from its root to its leaf, inlined functions included.
    pub fn names(&self, stack: StackId) -> Vec<&str> {
        let locations = self.walk(stack).flat_map(|frame| self.frames[frame].locations.iter().rev());
        let mut names: Vec<&str> = locations.map(|at| &*self.functions[at.function].name).collect();
        names.reverse();
        names
    }

    /// The function that was running when a stack was taken.
    pub fn leaf(&self, stack: StackId) -> Option<FunctionId> {
        self.frames[self.stacks[stack].frame].locations.last().map(|at| at.function)
    }

    /// Whether the samples say when they were taken. In a format that holds only totals, each has the time 0.
    pub fn has_times(&self) -> bool {
        self.samples.iter().any(|sample| sample.time > 0)
    }

    /// Makes `frames[i]` the frame that stacks know by id `i`. Frames that have become equal are merged,
    /// and so are their stacks.
    pub fn set_frames(&mut self, frames: Vec<Frame>) {
        self.frames = Table::default();
        self.frames.reserve(frames.len());
        let frame_ids: Vec<_> = frames.into_iter().map(|frame| self.frames.intern(frame)).collect();
        if frame_ids.len() == self.frames.len() {
            return;
        }
        let mut stack_ids: Vec<StackId> = Vec::with_capacity(self.stacks.len());
        let old_stacks = std::mem::take(&mut self.stacks).into_values();
        for node in old_stacks {
            let caller = node.caller.map(|caller| stack_ids[caller.index()]);
            stack_ids.push(self.stacks.intern(StackNode { caller, frame: frame_ids[node.frame.index()] }));
        }
        for stack in self.stack_ids_mut() {
            *stack = stack_ids[stack.index()];
        }
    }

    /// Every use of a stack outside the table of stacks. Code that rebuilds that table must change them all.
    pub fn stack_ids_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        let rows = self.samples.iter_mut().chain(&mut self.branches).chain(&mut self.provisional);
        let wakers = self.wait_causes.iter_mut().filter_map(|cause| cause.waker.as_mut());
        rows.map(|row| &mut row.stack).chain(wakers.map(|waker| &mut waker.stack))
    }
}
