//! Collects about a second of samples, with their stacks as yet unnamed.

use crate::code::{Code, Codes, Place};
use crate::ledger::Gap;
use calor_profile::{FrameId, Profile, StackId, StackNode, Table};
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
    /// Its run, its account, its samples and their stacks. It has no frames yet.
    pub profile: Profile,
    pub(crate) last_places: Places,
    pub(crate) gaps: Vec<Gap>,
}

/// A thread's last stack from the root inwards. Most of the next one is the same, and needs no lookup.
pub(crate) type Trail = Vec<(Place, StackId)>;

#[derive(Default)]
pub(crate) struct Segment {
    pub profile: Profile,
    places: Table<FrameId, Place>,
    places_sent: usize,
}

impl Segment {
    pub fn intern(&mut self, from_root: impl Iterator<Item = Place>, trail: &mut Trail) -> Option<StackId> {
        let (mut stack, mut depth) = (None, 0);
        for place in from_root {
            if trail.get(depth).is_none_or(|&(known, _)| known != place) {
                let node = StackNode { caller: stack, frame: self.places.intern(place) };
                trail.truncate(depth);
                trail.push((place, self.profile.stacks.intern(node)));
            }
            stack = Some(trail[depth].1);
            depth += 1;
        }
        stack
    }

    pub fn new_places(&mut self, codes: &Codes) -> Places {
        let new = self.places.values().skip(std::mem::replace(&mut self.places_sent, self.places.len()));
        Places(new.map(|place| (codes.get(place.code).clone(), place.offset)).collect())
    }

    pub fn finish(&mut self, codes: &Codes, gaps: Vec<Gap>) -> Unnamed {
        let last_places = self.new_places(codes);
        let mut next = Self::default();
        next.places.reserve(self.places.len());
        next.profile.stacks.reserve(self.profile.stacks.len());
        Unnamed { profile: std::mem::replace(self, next).profile, last_places, gaps }
    }
}
