//! The samples of one function.

use crate::SourcePlace;
use calor_analysis::{OwnCode, TreeShape, function_costs, share};
use calor_profile::{Category, EventId, Frame, FrameId, FunctionId, Id, Location, ModuleKind, Profile};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A function, and what each of its frames costs. What was inlined into it counts as the function itself.
#[derive(Clone, Debug)]
pub struct AnnotatedFunction {
    pub(crate) function: FunctionId,
    pub(crate) event: EventId,
    pub(crate) frames: BTreeMap<FrameId, FrameCost>,
    pub(crate) samples: u64,
}

/// The weight of the samples whose innermost call of a function is at one frame.
#[derive(Clone, Debug, Default)]
pub(crate) struct FrameCost {
    pub self_weight: u64,
    /// By the function that was called.
    pub calls: BTreeMap<FunctionId, u64>,
}

impl FrameCost {
    pub fn total(&self) -> u64 {
        self.self_weight + self.calls.values().sum::<u64>()
    }

    pub fn add(&mut self, other: &Self) {
        self.self_weight += other.self_weight;
        for (&callee, weight) in &other.calls {
            *self.calls.entry(callee).or_default() += weight;
        }
    }
}

impl AnnotatedFunction {
    /// One function, inlined or not. A sample counts at its innermost call, so that recursion counts once.
    pub fn new(profile: &Profile, event: EventId, function: FunctionId) -> Self {
        let has_function: Vec<_> = profile
            .frames
            .values()
            .map(|frame| frame.locations.iter().any(|at| at.function == function))
            .collect();
        // For each stack, the function's innermost frame and what that had called.
        let mut calls: Vec<Option<(FrameId, Option<FunctionId>)>> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            calls.push(if has_function[node.frame.index()] {
                Some((node.frame, None))
            } else {
                let called = || profile.frames[node.frame].locations.first().map(|at| at.function);
                let outer = node.caller.and_then(|caller| calls[caller.index()]);
                outer.map(|(frame, callee)| (frame, callee.or_else(called)))
            });
        }
        let mut annotated = Self { function, event, frames: BTreeMap::new(), samples: 0 };
        for sample in profile.samples.iter().filter(|sample| sample.event == event) {
            let Some((frame, callee)) = calls[sample.stack.index()] else { continue };
            let cost = annotated.frames.entry(frame).or_default();
            match callee {
                Some(callee) => *cost.calls.entry(callee).or_default() += sample.weight,
                None => cost.self_weight += sample.weight,
            }
            annotated.samples += u64::from(sample.count);
        }
        annotated
    }

    /// Those of `functions` that have weight, by falling weight with their callees.
    pub fn rank(profile: &Profile, event: EventId, functions: &[FunctionId]) -> Vec<FunctionId> {
        let wanted: BTreeSet<_> = functions.iter().collect();
        let tree =
            TreeShape::of(profile).weigh(profile.samples.iter().filter(|sample| sample.event == event));
        let mut costs = function_costs(&tree);
        costs.retain(|cost| wanted.contains(&cost.function));
        costs.sort_by_key(|cost| Reverse(cost.total));
        costs.into_iter().map(|cost| cost.function).collect()
    }

    /// Up to `max_count` functions with at least `min_share` of the samples' weight. A sample counts for its
    /// innermost own function, and also for the function that was running if that is in another frame.
    pub fn heaviest(profile: &Profile, event: EventId, max_count: usize, min_share: f64) -> Vec<Self> {
        let own = OwnCode::of(profile);
        let charges = own.charges(profile);
        let (mut weights, mut whole) = (BTreeMap::<FunctionId, u64>::new(), 0);
        for sample in profile.samples.iter().filter(|sample| sample.event == event && !sample.is_gap()) {
            whole += sample.weight;
            if let Some(at) = charges[sample.stack.index()].own {
                *weights.entry(at.function).or_default() += sample.weight;
            }
            let frame = &profile.frames[profile.stacks[sample.stack].frame];
            let has_text =
                matches!(profile.modules[frame.module].kind, ModuleKind::Program | ModuleKind::Library)
                    || frame.tag.is_some_and(Category::is_script);
            if let Some(running) = frame.locations.first()
                && has_text
                && !frame.locations.iter().any(|at| own.contains(at.function))
            {
                *weights.entry(running.function).or_default() += sample.weight;
            }
        }
        let mut ranked: Vec<_> =
            weights.into_iter().filter(|&(_, weight)| share(weight, whole) >= min_share).collect();
        ranked.sort_by_key(|&(function, weight)| (Reverse(weight), !own.contains(function)));
        ranked.into_iter().take(max_count).map(|(function, _)| Self::new(profile, event, function)).collect()
    }

    /// A function at some frames that have it, with no weights: enough to [`gather`](crate::gather) for.
    pub fn at(function: FunctionId, frames: &[FrameId]) -> Self {
        let frames = frames.iter().map(|&id| (id, FrameCost::default())).collect();
        Self { function, event: EventId::MAIN, frames, samples: 0 }
    }

    /// The places of a frame from this function inwards.
    pub(crate) fn places(&self, profile: &Profile, frame: &Frame) -> Vec<SourcePlace> {
        let place = |at: &Location| SourcePlace {
            function: profile.functions[at.function].name.to_string(),
            file: at.file.map(|file| profile.files[file].to_string()),
            line: at.line,
        };
        frame.locations.iter().skip_while(|at| at.function != self.function).map(place).collect()
    }

    /// The line on which it begins, if it is a script's function and its samples know no other line.
    pub(crate) fn only_line(&self, profile: &Profile) -> Option<SourcePlace> {
        let mut only = None;
        for frame in self.frames.keys().map(|&frame| &profile.frames[frame]) {
            let place = self.places(profile, frame).into_iter().next().filter(|place| place.line > 0)?;
            if !frame
                .tag
                .is_some_and(|tag| tag.is_script() && !matches!(tag, Category::Bytecode | Category::Compiled))
                || *only.get_or_insert_with(|| place.clone()) != place
            {
                return None;
            }
        }
        let definition = profile.functions[self.function].source.as_ref();
        only.filter(|place| definition.is_none_or(|it| it.line == place.line))
    }
}
