//! Each function's weights in every run of both sides.

use super::costs::{CallRank, Cost, Sum};
use super::sides::Sides;
use calor_profile::{Event, Synthetic, Unsampled};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// One weight of a function in the runs that have it.
#[derive(Default)]
pub(super) struct Series {
    /// The side, the run's number in it, and the weight.
    seen: Vec<(usize, usize, f64)>,
    /// The sum over each side's runs.
    pub sums: [Sum; 2],
}

impl Series {
    fn push(&mut self, side: usize, run: usize, sum: Sum) {
        if sum.weight > 0.0 {
            self.seen.push((side, run, sum.weight));
            self.sums[side].add(sum);
        }
    }

    /// The weight in all runs of both sides.
    pub fn pooled(&self) -> f64 {
        self.sums[0].weight + self.sums[1].weight
    }

    /// The weight of a sample on the side that was sampled more coarsely.
    pub fn period(&self) -> f64 {
        self.sums[0].period().max(self.sums[1].period()).max(f64::MIN_POSITIVE)
    }

    /// Adds its weights to those of each run.
    pub fn add_to(&self, weights: &mut [Vec<f64>; 2]) {
        for &(side, run, weight) in &self.seen {
            weights[side][run] += weight;
        }
    }
}

#[derive(Default)]
pub(super) struct FunctionSeries<'a> {
    /// Its name without any source file.
    pub plain_name: &'a str,
    pub synthetic: Option<Synthetic>,
    pub self_weight: Series,
    pub with_callees: Series,
    /// What is charged to it as own code.
    pub charged: Series,
    pub rank: CallRank,
}

impl FunctionSeries<'_> {
    /// Whether it tells of the machine or of the recorder, and not of the program.
    pub fn is_artefact(&self) -> bool {
        use Unsampled::{Lost, Missed, Multiplexed, Throttled};
        matches!(
            self.synthetic,
            Some(
                Synthetic::Cut
                    | Synthetic::Preempted
                    | Synthetic::Stopped
                    | Synthetic::Unsampled(Lost | Throttled | Missed | Multiplexed)
            )
        )
    }
}

/// By the name that a table shows.
pub(super) type Functions<'a> = BTreeMap<Cow<'a, str>, FunctionSeries<'a>>;

pub(super) fn gather<'a>(sides: &Sides<'a>, event: &Event) -> Functions<'a> {
    let shared = shared_names(sides, event);
    let mut functions = Functions::new();
    for (side, runs) in sides.runs.into_iter().enumerate() {
        for (number, run) in runs.iter().enumerate() {
            for cost in run.costs(event).into_iter().flat_map(|costs| &costs.functions) {
                let name = match &cost.file {
                    Some(file) if shared.contains(&*cost.name) => format!("{} [{file}]", cost.name).into(),
                    _ => Cow::Borrowed(&*cost.name),
                };
                let function = functions.entry(name).or_default();
                (function.plain_name, function.synthetic) = (&cost.name, cost.synthetic);
                function.self_weight.push(side, number, cost.self_weight.per(sides.work[side]));
                function.with_callees.push(side, number, cost.with_callees.per(sides.work[side]));
                function.charged.push(side, number, cost.charged.per(sides.work[side]));
                function.rank = function.rank.max(cost.rank);
            }
        }
    }
    functions
}

/// The names that some run has in two source files, and whose files every run knows. Any other function is the same
/// one even if it has moved to another file.
fn shared_names<'a>(sides: &Sides<'a>, event: &Event) -> FxHashSet<&'a str> {
    let runs = || sides.all().filter_map(|run| run.costs(event));
    let mut shared = FxHashSet::default();
    for costs in runs() {
        let mut files = FxHashMap::default();
        for Cost { name, file, .. } in costs.functions.iter().filter(|cost| cost.file.is_some()) {
            if files.insert(&**name, file).is_some() {
                shared.insert(&**name);
            }
        }
    }
    if !shared.is_empty() {
        for cost in runs().flat_map(|costs| &costs.functions).filter(|cost| cost.file.is_none()) {
            shared.remove(&*cost.name);
        }
    }
    shared
}
