//! The verdict on each function.
//!
//! A function has changed if it differs by more than the runs do. It has also changed if it differs both from
//! what it was and from the rest of its profile, which tells how fast the machine was in each run. The second
//! test is the sharper one on a busy machine, and the first finds what made everything slower alike.
//!
//! The functions share one chance of a false alarm by the weighted Bonferroni rule. Each gets a part in
//! proportion to its weight on both sides together, so thousands of tiny ones take little from those that matter.

use super::change::Change;
use super::costs::{CallRank, Costs, NoiseKind};
use super::noise::{ConfidenceInterval, Noise, Test, mean};
use super::series::{FunctionSeries, Functions, Series};
use super::sides::Sides;
use super::speed::Speeds;
use super::totals::{Delays, MACHINE_ALLOWANCE, WORK_ALLOWANCE};
use crate::own::symbols::is_entry_point;
use calor_profile::{Event, Synthetic, Unsampled};

/// The chance of a false alarm in each of the three tables: of self weights, with callees, and of own code.
const FALSE_ALARMS: f64 = 0.013;
/// The relative standard deviation of a function's time against the rest of its profile. Caches, a shared core
/// and a JIT's choices do not touch all functions alike. A function that runs in one short phase takes twice as long
/// if a neighbour shares its core just then, so one run a side must not tell a factor of two.
const FUNCTION_ALLOWANCE: f64 = 0.17;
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

/// What the tests of all the functions of one event share.
pub(super) struct FunctionTests<'a> {
    sides: &'a Sides<'a>,
    event: &'a Event,
    functions: &'a Functions<'a>,
    /// The chance of a false alarm in one table.
    chance: f64,
    speeds: Option<Speeds>,
    delays: Option<Delays>,
    /// The period of each side's whole profile, for a function that has no samples there.
    periods: [f64; 2],
    /// The total of the heavier side.
    total: f64,
    /// The weight of all runs together.
    pooled: f64,
}

/// The mean of a figure over each side's runs.
fn side_means(sides: &Sides, event: &Event, figure: impl Fn(&Costs) -> f64) -> [f64; 2] {
    sides.each(|run, work| run.costs(event).map_or(0.0, &figure) / work).map(|values| mean(&values))
}

fn by_falling_size(a: &Change, b: &Change) -> std::cmp::Ordering {
    b.difference().abs().total_cmp(&a.difference().abs())
}

impl<'a> FunctionTests<'a> {
    pub fn new(
        sides: &'a Sides<'a>,
        event: &'a Event,
        functions: &'a Functions<'a>,
        chance_scale: f64,
    ) -> Self {
        let kind = NoiseKind::of(event);
        let program = functions.values().filter(|it| !it.is_artefact()).map(|it| &it.self_weight);
        Self {
            sides,
            event,
            functions,
            chance: FALSE_ALARMS * chance_scale,
            speeds: if kind == NoiseKind::Time { Speeds::of(sides, program) } else { None },
            delays: (kind == NoiseKind::Wait).then(|| sides.delays()),
            periods: side_means(sides, event, |costs| costs.total.period()),
            total: side_means(sides, event, |costs| costs.total.weight).into_iter().fold(0.0, f64::max),
            pooled: functions.values().map(|function| function.self_weight.pooled()).sum(),
        }
    }

    /// The changes of self weight, by falling size.
    pub fn self_changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (name, function) in self.functions.iter().filter(|(_, it)| it.self_weight.pooled() > 0.0) {
            let is_left_over = matches!(
                function.synthetic,
                Some(Synthetic::Unsampled(Unsampled::Unfollowed | Unsampled::Unknown))
            );
            let slack = if is_left_over { LEFT_OVER * self.total } else { 0.0 };
            let part = function.self_weight.pooled() / self.pooled;
            changes.push(self.judge(name, function, &function.self_weight, part, slack));
        }
        changes.sort_by(by_falling_size);
        changes
    }

    /// The significant changes of weight with callees, the most telling first.
    pub fn changes_with_callees(&self) -> Vec<Change> {
        let callers = || {
            let is_caller = |it: &FunctionSeries| it.with_callees.pooled() > it.self_weight.pooled();
            self.functions.iter().filter(move |(name, function)| is_caller(function) && !is_entry_point(name))
        };
        let all_callers: f64 = callers().map(|(_, function)| function.with_callees.pooled()).sum();
        // A stack that is cut is missing from the weights of its outer callers.
        let [cut_before, cut_after] =
            side_means(self.sides, self.event, |costs| costs.weight_under(Synthetic::Cut));
        let mut changed = Vec::new();
        for (name, function) in callers() {
            let weight = function.with_callees.pooled();
            let slack = (cut_after - cut_before).abs() * weight / self.pooled;
            let change = self.judge(name, function, &function.with_callees, weight / all_callers, slack);
            if change.is_significant() && !self.is_mostly_self(function, &change) {
                changed.push((change, function.rank));
            }
        }
        most_telling_first(changed)
    }

    /// The significant changes of what is charged to own code, unless the self weights show them all.
    pub fn own_code_changes(&self) -> Vec<Change> {
        let (mut changes, mut says_more) = (Vec::new(), false);
        for (name, function) in self.functions.iter().filter(|(_, it)| it.charged.pooled() > 0.0) {
            let change =
                self.judge(name, function, &function.charged, function.charged.pooled() / self.pooled, 0.0);
            if change.is_significant() {
                says_more |= !self.is_mostly_self(function, &change);
                changes.push(change);
            }
        }
        changes.sort_by(by_falling_size);
        if says_more { changes } else { Vec::new() }
    }

    fn is_mostly_self(&self, function: &FunctionSeries, change: &Change) -> bool {
        let [before, after] =
            [0, 1].map(|side| function.self_weight.sums[side].weight / self.sides.runs[side].len() as f64);
        (after - before) / change.difference() > SAME_CHANGE
    }

    /// The function gets this `part` of its table's chance of a false alarm. `slack` is weight that may have gone to
    /// another row for no fault of the program.
    fn judge(&self, name: &str, function: &FunctionSeries, series: &Series, part: f64, slack: f64) -> Change {
        let mut weights = self.sides.each(|_, _| 0.0);
        series.add_to(&mut weights);
        let (noise, chance) = (self.noise(series, &weights), self.chance * part);
        let by_itself = |test| noise.interval([&weights[0], &weights[1]], test);
        let mut interval = match &self.speeds {
            Some(speeds) => {
                let test = self.sides.unpaired(chance / 2.0);
                by_itself(test).intersection(against_the_rest(&weights, noise, speeds, test))
            }
            None => by_itself(self.sides.unpaired(chance)),
        };
        if function.is_artefact() {
            interval = ConfidenceInterval { low: interval.low.min(0.0), high: interval.high.max(0.0) };
        }
        self.sides.change(name, &weights, interval.widened(slack))
    }

    fn noise(&self, series: &Series, weights: &[Vec<f64>; 2]) -> Noise {
        let kind = NoiseKind::of(self.event);
        let mut period = series.period();
        for side in 0..2 {
            if kind == NoiseKind::Time && series.sums[side].weight == 0.0 {
                period = period.max(self.periods[side]);
            }
        }
        let allowance = match kind {
            NoiseKind::Time => MACHINE_ALLOWANCE.hypot(FUNCTION_ALLOWANCE),
            NoiseKind::Wait => MACHINE_ALLOWANCE,
            NoiseKind::Work => WORK_ALLOWANCE,
        };
        let explained = match &self.delays {
            Some(delays) => delays.explained(mean(&weights[0]).max(mean(&weights[1]))),
            None => {
                let [before, after] =
                    [0, 1].map(|side| series.sums[side].kernel / weights[side].len() as f64);
                (after - before).abs().min(KERNEL_ALLOWANCE * self.total)
            }
        };
        Noise { period, allowance, explained }
    }
}

/// The interval of a function's change once the speed of the machine in each run is taken out.
fn against_the_rest(
    weights: &[Vec<f64>; 2],
    noise: Noise,
    speeds: &Speeds,
    test: Test,
) -> ConfidenceInterval {
    let evened = speeds.even_out(weights);
    let level = (mean(&evened[0]) + mean(&evened[1])) / 2.0;
    // The speeds were sampled too.
    let period = noise.period + level * speeds.relative_variance;
    let noise = Noise { period, allowance: FUNCTION_ALLOWANCE, ..noise };
    let ConfidenceInterval { low, high } = noise.interval([&evened[0], &evened[1]], test);
    // It may be the rest that changed, and not the machine. The interval covers both readings, so a function
    // that stayed as it was is not blamed for the others' getting faster.
    let shift = (mean(&weights[1]) - mean(&weights[0])) - (mean(&evened[1]) - mean(&evened[0]));
    ConfidenceInterval { low: low + shift.min(0.0), high: high + shift.max(0.0) }
}

/// Sorts by falling size. A change shows in every caller up to `main`, so of those that are about equal the
/// innermost of the user's own comes first.
fn most_telling_first(mut changes: Vec<(Change, CallRank)>) -> Vec<Change> {
    let size = |(change, _): &(Change, CallRank)| change.difference().abs();
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let mut rest = &mut changes[..];
    while let Some(largest) = rest.first().map(size) {
        let floor =
            |previous: f64| (SAME_STEP * previous).max(SAME_CHAIN * largest).min(SAME_CHANGE * largest);
        let followers = rest.windows(2).take_while(|pair| size(&pair[1]) >= floor(size(&pair[0]))).count();
        let (equals, smaller) = rest.split_at_mut(1 + followers);
        equals.sort_by_key(|&(_, rank)| std::cmp::Reverse(rank));
        rest = smaller;
    }
    changes.into_iter().map(|(change, _)| change).collect()
}
