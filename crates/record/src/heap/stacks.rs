//! Keeps the named stacks of the memory that is held, from the segment in which it was allocated to the ones in which
//! it is reported.

use super::allocator_frames::{is_allocator, is_allocator_library, is_c_library};
use super::installation::LIBRARY_NAME;
use super::report::SampleId;
use calor_profile::{
    Frame, FrameId, Function, FunctionId, Id, Location, MAX_STACK_DEPTH, Profile, Sample, StackId, StackNode,
    Synthetic, ThreadId,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The tables are rebuilt when they have doubled, and have at least this many stacks.
const MIN_STACKS_TO_COMPACT: usize = 100_000;

/// Copies stacks and threads from one profile's tables to another's, each once.
pub(super) struct Copier<'a> {
    from: &'a Profile,
    functions: FxHashMap<FunctionId, FunctionId>,
    frames: FxHashMap<(FrameId, usize), FrameId>,
    stacks: FxHashMap<StackId, StackId>,
    threads: FxHashMap<ThreadId, ThreadId>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Profile) -> Self {
        let (functions, frames, stacks, threads) = Default::default();
        Self { from, functions, frames, stacks, threads }
    }

    /// Copies a frame with the outermost `depth` of its inlined functions.
    fn frame(&mut self, to: &mut Profile, id: FrameId, depth: usize) -> FrameId {
        let (from, functions) = (self.from, &mut self.functions);
        *self.frames.entry((id, depth)).or_insert_with(|| {
            let frame = &from.frames[id];
            let module = to.modules.intern(from.modules[frame.module].clone());
            let mut locations = Vec::new();
            for at in frame.locations.iter().take(depth) {
                let function = *functions.entry(at.function).or_insert_with(|| {
                    let function = &from.functions[at.function];
                    let module = to.modules.intern(from.modules[function.module].clone());
                    to.functions.intern(Function { module, ..function.clone() })
                });
                let file = at.file.map(|file| to.files.intern(from.files[file].clone()));
                locations.push(Location { function, file, line: at.line });
            }
            to.frames.intern(Frame { module, locations: locations.into(), ..*frame })
        })
    }

    fn stack(&mut self, to: &mut Profile, leaf: StackId) -> StackId {
        let mut new = Vec::new();
        let (mut next, mut copied) = (Some(leaf), None);
        while let Some(id) = next {
            copied = self.stacks.get(&id).copied();
            if copied.is_some() {
                break;
            }
            new.push(id);
            next = self.from.stacks[id].caller;
        }
        for id in new.into_iter().rev() {
            let frame = self.frame(to, self.from.stacks[id].frame, usize::MAX);
            let stack = to.stacks.intern(StackNode { caller: copied, frame });
            self.stacks.insert(id, stack);
            copied = Some(stack);
        }
        self.stacks[&leaf]
    }

    fn thread(&mut self, to: &mut Profile, id: ThreadId) -> ThreadId {
        *self.threads.entry(id).or_insert_with(|| to.threads.intern(self.from.threads[id].clone()))
    }

    /// The same sample in the other tables. Its event is left as it is.
    pub fn sample(&mut self, to: &mut Profile, sample: Sample) -> Sample {
        Sample { thread: self.thread(to, sample.thread), stack: self.stack(to, sample.stack), ..sample }
    }
}

/// A stack of a new segment, as it is kept.
#[derive(Clone, Copy, Default)]
struct Kept {
    stack: Option<StackId>,
    /// Whether it has entered an allocator, so that its callees are left out.
    is_in_allocator: bool,
}

pub(super) struct StackStore {
    pub tables: Profile,
    samples: FxHashMap<SampleId, Sample>,
    shows_allocators: bool,
    stacks_after_compaction: usize,
}

impl StackStore {
    pub fn new(shows_allocators: bool) -> Self {
        Self {
            tables: Profile::default(),
            samples: FxHashMap::default(),
            shows_allocators,
            stacks_after_compaction: 0,
        }
    }

    /// A sample in [`tables`](Self::tables). `None` if its thread is excluded, or if it never came.
    pub fn get(&self, id: SampleId) -> Option<Sample> {
        self.samples.get(&id).copied()
    }

    /// Keeps the samples of a segment, without the frames of the agent and of allocators.
    pub fn add(&mut self, segment: &Profile) {
        let hides = !self.shows_allocators;
        let is_hidden: Vec<_> = (segment.functions.values())
            .map(|it| {
                hides && (is_allocator(&it.name) || is_allocator_library(segment.modules[it.module].name()))
            })
            .collect();
        let is_agent: Vec<_> = segment.modules.values().map(|module| module.name() == LIBRARY_NAME).collect();
        let mut copier = Copier::new(segment);
        let mut kept: Vec<Kept> = Vec::with_capacity(segment.stacks.len());
        for node in segment.stacks.values() {
            let (caller, frame) =
                (node.caller.map_or(Kept::default(), |it| kept[it.index()]), &segment.frames[node.frame]);
            if caller.is_in_allocator || is_agent[frame.module.index()] {
                kept.push(caller);
                continue;
            }
            let allocator_depth = frame.locations.iter().position(|at| is_hidden[at.function.index()]);
            let mut stack = caller.stack;
            if allocator_depth != Some(0) {
                let frame = copier.frame(&mut self.tables, node.frame, allocator_depth.unwrap_or(usize::MAX));
                stack = Some(self.tables.stacks.intern(StackNode { caller: stack, frame }));
            }
            kept.push(Kept { stack, is_in_allocator: allocator_depth.is_some() });
        }
        for sample in &segment.samples {
            let stack = kept[sample.stack.index()].stack.unwrap_or_else(|| {
                let frame = self.tables.synthetic_frame(Synthetic::Cut);
                self.tables.stacks.intern(StackNode { caller: None, frame })
            });
            let thread = copier.thread(&mut self.tables, sample.thread);
            self.samples.insert(SampleId(sample.weight), Sample { stack, thread, ..*sample });
        }
    }

    /// Puts the stack of `callee` under that of `caller`, after the frame `[async]`.
    pub fn put_under(&mut self, caller: SampleId, callee: SampleId) {
        let (Some(caller), Some(sample)) = (self.get(caller), self.get(callee)) else { return };
        let mut frames: Vec<_> = self.tables.walk(sample.stack).collect();
        if frames.len() + self.tables.walk(caller.stack).count() >= MAX_STACK_DEPTH {
            return;
        }
        frames.push(self.tables.synthetic_frame(Synthetic::Async));
        let mut stack = caller.stack;
        for frame in frames.into_iter().rev() {
            stack = self.tables.stacks.intern(StackNode { caller: Some(stack), frame });
        }
        self.samples.insert(callee, Sample { stack, ..sample });
    }

    /// The stack of a page fault, up to the function that called the C library.
    pub fn outside_c_library(&self, leaf: StackId) -> StackId {
        let (tables, mut stack) = (&self.tables, leaf);
        while !self.shows_allocators
            && let StackNode { caller: Some(caller), frame } = tables.stacks[stack]
            && is_c_library(tables.modules[tables.frames[frame].module].name())
        {
            stack = caller;
        }
        // Above a cut there is nothing better to show.
        let is_cut = tables.modules[tables.frames[tables.stacks[stack].frame].module].kind.is_synthetic();
        if is_cut { leaf } else { stack }
    }

    /// Forgets all other samples.
    pub fn retain(&mut self, needed: &FxHashSet<SampleId>) {
        self.samples.retain(|id, _| needed.contains(id));
        if self.tables.stacks.len() < MIN_STACKS_TO_COMPACT.max(2 * self.stacks_after_compaction) {
            return;
        }
        let old = std::mem::take(&mut self.tables);
        let mut copier = Copier::new(&old);
        for sample in self.samples.values_mut() {
            *sample = copier.sample(&mut self.tables, *sample);
        }
        self.stacks_after_compaction = self.tables.stacks.len();
    }
}
