//! The heaviest call path through own code.

use crate::filter::Filter;
use crate::names::FunctionNames;
use crate::own::OwnDetails;
use crate::selection::Selection;
use crate::tree::TreeShape;
use crate::units::share;
use calor_profile::{EventId, Profile, Sample};
use std::sync::Arc;

/// The path runs through own code alone if that is on the stacks of this share of the weight.
const MIN_OWN_SHARE: f64 = 0.1;

/// A function on a call path.
#[derive(Clone, Debug)]
pub struct PathStep {
    /// Its name.
    pub name: Arc<str>,
    /// Its share of the samples' weight under this path, with its callees.
    pub share: f64,
}

/// From a root to the own function that has the most weight charged to it under one path of callers, and then to
/// what that was mostly calling. A function that calls itself stands once. Without own code, every function counts.
pub fn heaviest_path(profile: &Profile, event: EventId) -> Vec<PathStep> {
    // Process 0 is the idle task.
    let is_work = |sample: &Sample| {
        sample.event == event && !sample.is_gap() && profile.threads[sample.thread].pid != 0
    };
    let whole = profile.samples.iter().filter(|it| is_work(it)).map(|it| it.weight).sum();
    if let Ok(own) = (Filter { own: true, ..Filter::default() }).select(profile) {
        let tables = own.tables();
        let is_charged = |sample: &Sample| {
            let frame = &tables.frames[tables.stacks[sample.stack].frame];
            is_work(sample) && !tables.modules[frame.module].kind.is_synthetic()
        };
        let charged = own.samples().iter().filter(|it| is_charged(it)).map(|it| it.weight).sum();
        if share(charged, whole) >= MIN_OWN_SHARE {
            return path_of(&own, is_charged, whole);
        }
    }
    path_of(&Selection::all(profile), is_work, whole)
}

fn path_of(selection: &Selection, counts: impl Fn(&Sample) -> bool, whole: u64) -> Vec<PathStep> {
    let tables = selection.tables();
    let shape = TreeShape::of(tables);
    let tree = shape.weigh(selection.samples().iter().filter(|sample| counts(sample)));
    let Some(leaf) = tree.nodes.iter().rev().max_by_key(|node| node.self_weight) else { return Vec::new() };
    let mut nodes: Vec<_> =
        std::iter::successors(Some(leaf), |node| Some(&tree.nodes[node.parent? as usize])).collect();
    nodes.reverse();

    let mut details = OwnDetails::default();
    let end = shape.find(nodes.iter().map(|node| node.function));
    for (index, sample) in selection.samples().iter().enumerate() {
        if counts(sample)
            && shape.node_of(sample.stack) == end
            && let Some(at) = tables.frames[tables.stacks[sample.stack].frame].locations.last()
        {
            details.add(tables, at, selection.callee(index), sample.weight);
        }
    }

    nodes.dedup_by_key(|node| node.function);
    let names = FunctionNames::of(tables);
    let step = |name, weight| PathStep { name, share: share(weight, whole) };
    let steps = nodes.iter().map(|node| step(names.get(node.function).clone(), node.total));
    steps.chain(details.callee().map(|(name, weight)| step(name.into(), weight))).collect()
}
