//! Collects about a second of samples, with their stacks as yet unnamed.

use crate::accounting::SegmentGaps;
use crate::module::{LoadedModule, ModuleKey, ModuleOffset};
use crate::modules::Modules;
use crate::source_frames::NamedFrame;
use calor_profile::{FrameId, Id, Profile, StackId, StackNode};
use calor_runtime::jit::JitEvents;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The next frames of the segment in progress, for the [`Namer`](crate::Namer) to start on.
pub struct NewFrames(pub(crate) Vec<NewFrame>);

pub(crate) enum NewFrame {
    /// The module, and [`ModuleOffset::offset`].
    InModule(Arc<LoadedModule>, u64),
    Named(NamedFrame),
}

impl NewFrames {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A finished segment, which the [`Namer`](crate::Namer) makes a profile of.
pub struct UnnamedSegment {
    /// Its run, its account, and its samples. It has no frames or stacks yet.
    pub profile: Profile,
    pub(crate) stacks: Vec<StackNode>,
    pub(crate) last_frames: NewFrames,
    pub(crate) gaps: SegmentGaps,
    pub(crate) jit_events: JitEvents,
}

/// A thread's last stack from the root inwards. Most of the next one is the same, and needs no lookup.
pub(crate) type PreviousStack = Vec<(ModuleOffset, StackId)>;

#[derive(Default)]
pub(crate) struct Segment {
    pub profile: Profile,
    pub jit_events: JitEvents,
    /// For each stack, the first that extends it. Most have no other, so a new path down the tree fills no hash table.
    first_callees: Vec<Option<(ModuleOffset, StackId)>>,
    /// The others. Keyed by module and offset, so that a stack which is known takes one lookup.
    stack_ids: FxHashMap<(Option<StackId>, ModuleOffset), StackId>,
    stacks: Vec<StackNode>,
    frame_ids: FxHashMap<ModuleOffset, FrameId>,
    new_frames: Vec<ModuleOffset>,
}

impl Segment {
    pub fn intern(
        &mut self,
        from_root: impl Iterator<Item = ModuleOffset>,
        previous: &mut PreviousStack,
    ) -> Option<StackId> {
        let mut stack = None;
        for (depth, at) in from_root.enumerate() {
            if previous.get(depth).is_none_or(|&(known, _)| known != at) {
                previous.truncate(depth);
                previous.push((at, self.callee(stack, at)));
            }
            stack = Some(previous[depth].1);
        }
        stack
    }

    fn callee(&mut self, caller: Option<StackId>, at: ModuleOffset) -> StackId {
        match caller.map(|caller| (caller.index(), self.first_callees[caller.index()])) {
            Some((_, Some((first, known)))) if first == at => known,
            Some((index, None)) => {
                let stack = self.push_stack(caller, at);
                self.first_callees[index] = Some((at, stack));
                stack
            }
            _ => self.stack_ids.get(&(caller, at)).copied().unwrap_or_else(|| {
                let stack = self.push_stack(caller, at);
                self.stack_ids.insert((caller, at), stack);
                stack
            }),
        }
    }

    fn push_stack(&mut self, caller: Option<StackId>, at: ModuleOffset) -> StackId {
        let frame = self.frame(at);
        self.push_node(StackNode { caller, frame })
    }

    pub fn frame(&mut self, at: ModuleOffset) -> FrameId {
        let next = FrameId::at(self.frame_ids.len());
        let frame = *self.frame_ids.entry(at).or_insert(next);
        if frame == next {
            self.new_frames.push(at);
        }
        frame
    }

    /// Adds a stack that the segment does not have yet.
    pub fn push_node(&mut self, node: StackNode) -> StackId {
        self.first_callees.push(None);
        self.stacks.push(node);
        StackId::at(self.stacks.len() - 1)
    }

    pub fn new_frames(&mut self, modules: &mut Modules) -> NewFrames {
        let describe = |at: ModuleOffset| {
            if at.module == ModuleKey::SOURCE
                && let Some(named) = modules.source_frames.get(at.offset)
            {
                return NewFrame::Named(named);
            }
            NewFrame::InModule(modules.get(at.module).clone(), at.offset)
        };
        NewFrames(self.new_frames.drain(..).map(describe).collect())
    }

    pub fn finish(&mut self, modules: &mut Modules, gaps: SegmentGaps) -> UnnamedSegment {
        self.first_callees.clear();
        self.stack_ids.clear();
        self.frame_ids.clear();
        let (profile, stacks) = (std::mem::take(&mut self.profile), std::mem::take(&mut self.stacks));
        UnnamedSegment {
            profile,
            stacks,
            last_frames: self.new_frames(modules),
            gaps,
            jit_events: std::mem::take(&mut self.jit_events),
        }
    }
}
