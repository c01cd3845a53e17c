//! Samples as spans of time, and stacks as paths of functions, for the formats that draw a chart.

use calor_profile::{
    Category, EventId, Function, FunctionId, FunctionSource, Profile, Sample, StackId, ThreadId, Unit,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A row that stands for several samples is written as that many, unless there would be more than this.
const MAX_SPLIT_SAMPLES: u64 = 1_000_000;

/// The samples of an event by process and thread id, in the order of their times.
pub(crate) fn by_thread(profile: &Profile, event: EventId) -> BTreeMap<(u32, u32), Vec<&Sample>> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    for sample in profile
        .samples
        .iter()
        .filter(|sample| sample.event == event && (sample.weight > 0 || !sample.is_gap()))
    {
        let thread = &profile.threads[sample.thread];
        threads.entry((thread.pid, thread.tid)).or_default().push(sample);
    }
    // Some viewers give the last sample no length, so the lightest goes last where the order is free.
    for samples in threads.values_mut() {
        samples.sort_by_key(|sample| (sample.time, Reverse(sample.weight)));
    }
    threads
}

/// The thread of some samples, under the last name that it had.
pub(crate) fn last_name(samples: &[&Sample]) -> ThreadId {
    samples[samples.len() - 1].thread
}

/// Where a function is defined. Other tools' formats have no way to give a file without its line.
pub(crate) fn definition(function: &Function) -> Option<&FunctionSource> {
    function.source.as_ref().filter(|source| source.line > 0)
}

/// A stack from one microsecond until another.
pub(crate) struct Span {
    pub stack: StackId,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spacing {
    /// Each span starts where the one before it ends.
    EndToEnd,
    /// Spans of time also keep to the times of their samples, within a sample's length.
    Real,
}

/// Gives each sample a span as long as its weight. A weight that is no time counts as microseconds.
/// Rounding does not add up: the lengths total the weights to the microsecond.
pub(crate) fn spans<'a>(
    profile: &Profile,
    samples: impl IntoIterator<Item = &'a Sample>,
    spacing: Spacing,
) -> Vec<Span> {
    let samples: Vec<_> = samples.into_iter().collect();
    let Some(first) = samples.first() else { return Vec::new() };
    let is_time = profile.events[first.event].unit == Unit::Nanoseconds;
    let may_spread = samples.iter().map(|sample| u64::from(sample.count)).sum::<u64>() <= MAX_SPLIT_SAMPLES;
    let microseconds =
        |weight: u64| if is_time { weight / 1000 + u64::from(weight % 1000 >= 500) } else { weight };
    let (mut spans, mut passed, mut gaps) = (Vec::with_capacity(samples.len()), 0u64, first.time / 1000);
    for sample in samples {
        let lag = (sample.time / 1000).saturating_sub(gaps.saturating_add(microseconds(passed)));
        if spacing == Spacing::Real && is_time && lag > microseconds(sample.weight) {
            gaps += lag;
        }
        let pieces = if may_spread { u64::from(sample.count.max(1)) } else { 1 };
        for piece in 0..pieces {
            let start = gaps.saturating_add(microseconds(passed));
            passed += sample.weight / pieces + u64::from(piece < sample.weight % pieces);
            spans.push(Span { stack: sample.stack, start, end: gaps.saturating_add(microseconds(passed)) });
        }
    }
    spans
}

/// A function with one tag, under one path of callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub parent: Option<u32>,
    pub function: FunctionId,
    pub tag: Option<Category>,
    /// What its self time counts under.
    pub category: Category,
}

/// The tree of the stacks that are asked for, with inlined functions as nodes of their own.
#[derive(Default)]
pub(crate) struct Nodes {
    /// A parent comes before its children.
    pub all: Vec<Node>,
    innermost_tags: Vec<Option<Category>>,
    positions: FxHashMap<Node, u32>,
    of_stack: FxHashMap<StackId, u32>,
}

impl Nodes {
    /// The node of a stack's innermost function.
    pub fn of(&mut self, profile: &Profile, stack: StackId) -> u32 {
        let outwards = std::iter::successors(Some(stack), |&stack| profile.stacks[stack].caller);
        let missing: Vec<_> = outwards.take_while(|stack| !self.of_stack.contains_key(stack)).collect();
        for stack in missing.into_iter().rev() {
            let mut parent = profile.stacks[stack].caller.map(|caller| self.of_stack[&caller]);
            let frame = &profile.frames[profile.stacks[stack].frame];
            let inherited = frame.tag.or(parent.and_then(|parent| self.innermost_tags[parent as usize]));
            let category = inherited.unwrap_or_else(|| profile.category(profile.stacks[stack].frame));
            for at in &frame.locations {
                let node = Node { parent, function: at.function, tag: frame.tag, category };
                parent = Some(*self.positions.entry(node).or_insert_with(|| {
                    self.all.push(node);
                    self.innermost_tags.push(inherited);
                    self.all.len() as u32 - 1
                }));
            }
            self.of_stack.extend(parent.map(|node| (stack, node)));
        }
        self.of_stack[&stack]
    }

    /// The nodes from the root down to `node`.
    pub fn path(&self, node: u32, path: &mut Vec<u32>) {
        path.clear();
        path.extend(std::iter::successors(Some(node), |&node| self.all[node as usize].parent));
        path.reverse();
    }
}
