//! The verdict on each function.
//!
//! A function has changed if it differs by more than the runs do. It has also changed if it differs both from
//! what it was and from the rest of its profile, which tells how fast the machine was in each run. The second
//! test is the sharper one on a busy machine, and the first finds what made everything slower alike.
//!
//! The functions share one chance of a false alarm by the weighted Bonferroni rule. Each gets a part in
//! proportion to its weight on both sides together, so thousands of tiny ones take little from those that matter.

use super::noise::{Interval, Noise, Test, intersection, mean};
use super::run::{Costs, Kind, Place, Sum};
use super::speed::Speeds;
use super::totals::{Delays, MACHINE_ALLOWANCE, WORK_ALLOWANCE};
use super::{Change, Sides};
use crate::own::symbols::is_entry_point;
use calor_profile::{CUT, Event, PREEMPTED, Unsampled};
use std::collections::BTreeMap;

/// The chance of a false alarm in each of the two tables, of self weights and of weights with callees.
const FALSE_ALARMS: f64 = 0.015;
/// The relative standard deviation of a function's time against the rest of its profile. Caches, a shared core
/// and a JIT's choices do not touch all functions alike.
const FUNCTION_ALLOWANCE: f64 = 0.15;
/// How much of a run the kernel's time may gain or lose by itself. In a virtual machine, the cost of a page fault
/// depends on whether the host has the page.
const KERNEL_ALLOWANCE: f64 = 0.25;
/// The share of a run by which the account of CPU time may fail to close. What is left over is put down to
/// processes that were exiting, and comes and goes between runs.
const LEFT_OVER: f64 = 0.05;
/// Changes that are this close in size are taken for one change, seen from several callers.
const SAME_CHANGE: f64 = 0.9;
/// Down a long chain of callers, as an event loop has, each passes on a little less of a change. It is still the
/// same one while each step keeps `SAME_STEP` of it, down to `SAME_CHAIN` of the largest.
const SAME_STEP: f64 = 0.95;
const SAME_CHAIN: f64 = 0.75;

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

    fn pooled(&self) -> f64 {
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
struct Function {
    own: Series,
    with_callees: Series,
    place: Place,
}

fn gather<'a>(sides: &Sides<'a>, event: &Event) -> BTreeMap<&'a str, Function> {
    let mut functions = BTreeMap::<&str, Function>::new();
    for (side, runs) in sides.runs.into_iter().enumerate() {
        for (number, run) in runs.iter().enumerate() {
            for cost in run.costs(event).into_iter().flat_map(|costs| &costs.functions) {
                let function = functions.entry(&cost.name).or_default();
                function.own.push(side, number, cost.own.per(sides.work[side]));
                function.with_callees.push(side, number, cost.with_callees.per(sides.work[side]));
                function.place = function.place.max(cost.place);
            }
        }
    }
    functions
}

/// Whether a row tells of the machine or of the recorder, and not of the program.
fn is_artefact(name: &str) -> bool {
    let gaps = [Unsampled::Lost, Unsampled::Throttled, Unsampled::Missed, Unsampled::Multiplexed];
    name == CUT || name == PREEMPTED || gaps.into_iter().any(|gap| gap.label() == name)
}

/// What the tests of all the functions of one event share.
struct Judge<'a> {
    sides: &'a Sides<'a>,
    kind: Kind,
    speeds: Option<Speeds>,
    delays: Option<Delays>,
    /// The period of each side's whole profile, for a function that has no samples there.
    periods: [f64; 2],
    /// The total of the heavier side.
    total: f64,
}

impl Judge<'_> {
    /// `slack` is weight that may have gone to another row for no fault of the program.
    fn judge(&self, name: &str, series: &Series, chance: f64, slack: f64) -> Change {
        let mut weights = self.sides.each(|_, _| 0.0);
        series.add_to(&mut weights);
        let mut period = series.period();
        for side in 0..2 {
            if self.kind == Kind::Time && series.sums[side].weight == 0.0 {
                period = period.max(self.periods[side]);
            }
        }
        let heavier = mean(&weights[0]).max(mean(&weights[1]));
        let allowance = match self.kind {
            Kind::Time => MACHINE_ALLOWANCE.hypot(FUNCTION_ALLOWANCE),
            Kind::Wait => MACHINE_ALLOWANCE,
            Kind::Work => WORK_ALLOWANCE,
        };
        let excuse = match &self.delays {
            Some(delays) => delays.excuse(heavier),
            None => {
                let [before, after] =
                    [0, 1].map(|side| series.sums[side].kernel / weights[side].len() as f64);
                (after - before).abs().min(KERNEL_ALLOWANCE * self.total)
            }
        };
        let noise = Noise { period, allowance, excuse };
        let by_itself = |chance| noise.interval([&weights[0], &weights[1]], self.sides.unpaired(chance));
        let [mut low, mut high] = match &self.speeds {
            Some(speeds) => {
                intersection(by_itself(chance / 2.0), against_the_rest(&weights, noise, speeds, chance / 2.0))
            }
            None => by_itself(chance),
        };
        if is_artefact(name) {
            (low, high) = (low.min(0.0), high.max(0.0));
        }
        self.sides.change(name, &weights, [low - slack, high + slack])
    }
}

/// The interval of a function's change once the speed of the machine in each run is taken out.
fn against_the_rest(weights: &[Vec<f64>; 2], noise: Noise, speeds: &Speeds, chance: f64) -> Interval {
    let evened = speeds.even_out(weights);
    let level = (mean(&evened[0]) + mean(&evened[1])) / 2.0;
    // The speeds were sampled too.
    let period = noise.period + level * speeds.relative_variance;
    let noise = Noise { period, allowance: FUNCTION_ALLOWANCE, ..noise };
    let [low, high] = noise.interval([&evened[0], &evened[1]], Test::Independent(chance));
    // It may be the rest that changed, and not the machine. The interval covers both readings, so a function
    // that stayed as it was is not blamed for the others' getting faster.
    let shift = (mean(&weights[1]) - mean(&weights[0])) - (mean(&evened[1]) - mean(&evened[0]));
    [low + shift.min(0.0), high + shift.max(0.0)]
}

/// The changes of self weight by falling size, and the significant changes of weight with callees.
pub(super) fn judge(sides: &Sides<'_>, event: &Event, chance_scale: f64) -> (Vec<Change>, Vec<Change>) {
    let functions = gather(sides, event);
    let kind = Kind::of(event);
    let of_costs = |figure: &dyn Fn(&Costs) -> f64| {
        sides.each(|run, work| run.costs(event).map_or(0.0, figure) / work).map(|values| mean(&values))
    };
    let program = functions.iter().filter(|(name, _)| !is_artefact(name)).map(|(_, function)| &function.own);
    let judge = Judge {
        sides,
        kind,
        speeds: if kind == Kind::Time { Speeds::of(sides, program) } else { None },
        delays: (kind == Kind::Wait).then(|| sides.delays()),
        periods: of_costs(&|costs| costs.total.period()),
        total: of_costs(&|costs| costs.total.weight).into_iter().fold(0.0, f64::max),
    };
    let chance = FALSE_ALARMS * chance_scale;

    let all_own: f64 = functions.values().map(|function| function.own.pooled()).sum();
    let mut own = Vec::new();
    for (name, function) in functions.iter().filter(|(_, function)| function.own.pooled() > 0.0) {
        let is_left_over = [Unsampled::Unfollowed, Unsampled::Unknown].iter().any(|gap| gap.label() == *name);
        let slack = if is_left_over { LEFT_OVER * judge.total } else { 0.0 };
        own.push(judge.judge(name, &function.own, chance * function.own.pooled() / all_own, slack));
    }
    own.sort_by(|a, b| b.difference().abs().total_cmp(&a.difference().abs()));

    let is_caller = |function: &Function| function.with_callees.pooled() > function.own.pooled();
    let callers = || functions.iter().filter(|(name, function)| is_caller(function) && !is_entry_point(name));
    let all_callers: f64 = callers().map(|(_, function)| function.with_callees.pooled()).sum();
    // A stack that is cut is missing from the weights of its outer callers.
    let cut = of_costs(&|costs| costs.weight_under(CUT));
    let mut changed = Vec::new();
    for (name, function) in callers() {
        let part = function.with_callees.pooled() / all_own;
        let slack = (cut[1] - cut[0]).abs() * part;
        let change = judge.judge(name, &function.with_callees, chance * part * all_own / all_callers, slack);
        let own_sums = [0, 1].map(|side| function.own.sums[side].weight / sides.runs[side].len() as f64);
        let is_mostly_its_own = (own_sums[1] - own_sums[0]) / change.difference() > SAME_CHANGE;
        if change.is_significant() && !is_mostly_its_own {
            changed.push((change, function.place));
        }
    }
    (own, most_telling_first(changed))
}

/// Sorts by falling size. A change shows in every caller up to `main`, so of those that are about equal the
/// innermost of the user's own comes first.
fn most_telling_first(mut changes: Vec<(Change, Place)>) -> Vec<Change> {
    let size = |(change, _): &(Change, Place)| change.difference().abs();
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let mut rest = &mut changes[..];
    while let Some(largest) = rest.first().map(size) {
        let floor =
            |previous: f64| (SAME_STEP * previous).max(SAME_CHAIN * largest).min(SAME_CHANGE * largest);
        let followers = rest.windows(2).take_while(|pair| size(&pair[1]) >= floor(size(&pair[0]))).count();
        let (equals, smaller) = rest.split_at_mut(1 + followers);
        equals.sort_by_key(|&(_, place)| std::cmp::Reverse(place));
        rest = smaller;
    }
    changes.into_iter().map(|(change, _)| change).collect()
}
