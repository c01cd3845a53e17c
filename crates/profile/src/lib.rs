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
mod gap;
mod marker;
mod note;
mod run;
mod sample;
mod source;
mod table;
mod text;
mod totals;

pub use category::Category;
pub use code::{Frame, Function, FunctionSource, LoadSegment, Location, Module, ModuleKind, StackNode};
pub use event::{Event, OFF_CPU, Role, Unit, WALL};
pub use fields::{Declaration, Fields, Shape, Tracepoint};
pub use gap::{Gap, Unsampled, portion};
pub use marker::{Marker, MarkerKind};
pub use note::{Note, Warning};
pub use run::{Account, Run, Thread};
pub use sample::{Sample, StackEnd};
pub use source::Source;
pub use table::{EventId, FieldsId, FileId, FrameId, FunctionId, Id, ModuleId, StackId, Table, ThreadId};
pub use text::printable;
pub use totals::{Detail, Totals};

use std::sync::Arc;

/// The most machine frames that one stack may hold.
pub const MAX_STACK_DEPTH: usize = 65_536;

/// The most functions, inlined ones included, that one frame may hold.
pub const MAX_INLINE_DEPTH: usize = 256;

/// The name of the root frame of a stack that did not reach its thread's root.
pub const CUT: &str = "[cut]";

/// The innermost frame of a wait that has no stack.
pub const WAITING: &str = "[waiting]";

/// The innermost frame of a thread that could have run, but had no CPU.
pub const PREEMPTED: &str = "[waiting for a CPU]";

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
    /// Binaries and other homes of code.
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
    /// The spans and counters that the program wrote.
    pub markers: Vec<Marker>,
}

impl Profile {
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
        for node in std::mem::take(&mut self.stacks).values() {
            let caller = node.caller.map(|caller| stack_ids[caller.index()]);
            stack_ids.push(self.stacks.intern(StackNode { caller, frame: frame_ids[node.frame.index()] }));
        }
        for sample in self.samples.iter_mut().chain(&mut self.branches) {
            sample.stack = stack_ids[sample.stack.index()];
        }
    }

    /// Interns a frame that is Calor's own remark, not code. `group` takes the place of its module.
    pub fn synthetic_frame(&mut self, group: &str, name: &str) -> FrameId {
        let module = self.modules.intern(Module::bare(ModuleKind::Synthetic, group));
        let function = self.functions.intern(Function::new(module, name, true));
        let locations = Box::new([Location { function, file: None, line: 0 }]);
        self.frames.intern(Frame { module, offset: 0, locations, tag: None })
    }
}
