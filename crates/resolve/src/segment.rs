//! Collects about a second of samples, with their stacks as yet unnamed.

use crate::code::{Code, Codes, Place};
use crate::ledger::Statement;
use crate::script::News;
use calor_profile::{FrameId, Id, Profile, StackId, StackNode};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The next frames of the segment in progress, for the [`Namer`](crate::Namer) to start on.
pub struct Places(pub(crate) Vec<(Arc<Code>, u64)>);

impl Places {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A finished segment, which the [`Namer`](crate::Namer) makes a profile of.
pub struct Unnamed {
    /// Its run, its account, and its samples. It has no frames or stacks yet.
    pub profile: Profile,
    pub(crate) stacks: Vec<StackNode>,
    pub(crate) last_places: Places,
    pub(crate) gaps: Statement,
    pub(crate) news: News,
}

/// A thread's last stack from the root inwards. Most of the next one is the same, and needs no lookup.
pub(crate) type Trail = Vec<(Place, StackId)>;

#[derive(Default)]
pub(crate) struct Segment {
    pub profile: Profile,
    pub news: News,
    /// Keyed by place, so that a stack which is known takes one lookup.
    stack_ids: FxHashMap<(Option<StackId>, Place), StackId>,
    stacks: Vec<StackNode>,
    frame_ids: FxHashMap<Place, FrameId>,
    new_places: Vec<Place>,
}

impl Segment {
    pub fn intern(&mut self, from_root: impl Iterator<Item = Place>, trail: &mut Trail) -> Option<StackId> {
        let mut stack = None;
        from_root.enumerate().for_each(|(depth, place)| {
            if trail.get(depth).is_none_or(|&(known, _)| known != place) {
                trail.truncate(depth);
                trail.push((place, self.callee(stack, place)));
            }
            stack = Some(trail[depth].1);
        });
        stack
    }

    fn callee(&mut self, caller: Option<StackId>, place: Place) -> StackId {
        *self.stack_ids.entry((caller, place)).or_insert_with(|| {
            let next = FrameId::at(self.frame_ids.len());
            let frame = *self.frame_ids.entry(place).or_insert(next);
            self.new_places.extend((frame == next).then_some(place));
            self.stacks.push(StackNode { caller, frame });
            StackId::at(self.stacks.len() - 1)
        })
    }

    pub fn new_places(&mut self, codes: &Codes) -> Places {
        Places(self.new_places.drain(..).map(|place| (codes.get(place.code).clone(), place.offset)).collect())
    }

    pub fn finish(&mut self, codes: &Codes, gaps: Statement) -> Unnamed {
        self.stack_ids.clear();
        self.frame_ids.clear();
        let (profile, stacks) = (std::mem::take(&mut self.profile), std::mem::take(&mut self.stacks));
        Unnamed {
            profile,
            stacks,
            last_places: self.new_places(codes),
            gaps,
            news: std::mem::take(&mut self.news),
        }
    }
}
