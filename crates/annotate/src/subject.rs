//! The samples of one function.

use crate::Place;
use calor_analysis::is_called;
use calor_profile::{EventId, Frame, FrameId, FunctionId, Id, Location, ModuleKind, Profile};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A function, and where it was running. What was inlined into it counts as its own.
#[derive(Clone, Debug)]
pub struct Subject {
    pub(crate) function: FunctionId,
    pub(crate) event: EventId,
    pub(crate) frames: BTreeMap<FrameId, u64>,
    pub(crate) samples: u64,
}

impl Subject {
    /// The functions of that name, inlined or not, or else all the machine functions. The heaviest come first.
    pub fn find(profile: &Profile, event: EventId, name: Option<&str>) -> Vec<Self> {
        let mut leaves = BTreeMap::<FrameId, (u64, u64)>::new();
        for sample in profile.samples.iter().filter(|sample| sample.event == event && sample.count > 0) {
            let (weight, samples) = leaves.entry(profile.stacks[sample.stack].frame).or_default();
            (*weight, *samples) = (*weight + sample.weight, *samples + u64::from(sample.count));
        }
        let mut subjects = BTreeMap::<FunctionId, Self>::new();
        for (id, (weight, samples)) in leaves {
            let frame = &profile.frames[id];
            let is_code =
                matches!(profile.modules[frame.module].kind, ModuleKind::Program | ModuleKind::Library);
            let is_wanted = |at: &&Location| {
                name.map_or(is_code, |name| is_called(&profile.functions[at.function].name, name))
            };
            if let Some(&Location { function, .. }) = frame.locations.iter().find(is_wanted) {
                let subject = subjects.entry(function).or_insert(Self {
                    function,
                    event,
                    frames: BTreeMap::new(),
                    samples: 0,
                });
                subject.frames.insert(id, weight);
                subject.samples += samples;
            }
        }
        let mut subjects: Vec<_> = subjects.into_values().collect();
        subjects.sort_by_key(|subject| Reverse(subject.weight()));
        subjects
    }

    /// A function at some frames that have it, with no weights: enough to [`gather`](crate::gather) for.
    pub fn at(function: FunctionId, frames: &[FrameId]) -> Self {
        Self {
            function,
            event: EventId::at(0),
            frames: frames.iter().map(|&id| (id, 0)).collect(),
            samples: 0,
        }
    }

    /// The weight of its samples.
    pub fn weight(&self) -> u64 {
        self.frames.values().sum()
    }

    /// The places of a frame from this function inwards.
    pub(crate) fn places(&self, profile: &Profile, frame: &Frame) -> Vec<Place> {
        let place = |at: &Location| Place {
            function: profile.functions[at.function].name.to_string(),
            file: at.file.map(|file| profile.files[file].to_string()),
            line: at.line,
        };
        frame.locations.iter().skip_while(|at| at.function != self.function).map(place).collect()
    }
}
