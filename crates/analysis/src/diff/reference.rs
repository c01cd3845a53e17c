//! The total, with the machine's noise taken out by the part of the program that did not change.
//!
//! On a busy machine, runs can differ by more than a change does, so that the total alone tells nothing, while a
//! function has plainly changed against the rest. The rest then measures each run's speed, as a control variate.
//!
//! That assumes that the rest did not change, so three things must hold. The rest shows no change by its own test.
//! It is a large part of the program. And it leaves out the callers and callees of the changed functions, because a
//! compiler that inlines differently moves work between those and changes nothing.

use super::change::{Change, Diff};
use super::noise::{ConfidenceInterval, Noise, mean};
use super::series::Functions;
use super::sides::Sides;
use super::totals::MACHINE_ALLOWANCE;
use rustc_hash::FxHashSet;

/// The chance of a false alarm in this test. It is made only once a function has changed, so it adds less.
const FALSE_ALARMS: f64 = 0.01;
/// The rest must have this share of each side.
const MIN_SHARE: f64 = 1.0 / 3.0;

/// A total that only the unchanged functions could tell from noise.
pub(super) struct ReferencedTotal {
    pub interval: ConfidenceInterval,
    /// The share of the total before that served as the measure of speed.
    pub reference_share: f64,
}

/// `None` unless it shows a change of the total.
pub(super) fn judge_total(sides: &Sides, diff: &Diff, functions: &Functions) -> Option<ReferencedTotal> {
    let changes = diff.functions.iter().filter(|change| change.is_significant());
    let changed: FxHashSet<_> = changes.map(|change| functions[&*change.name].plain_name).collect();
    if changed.is_empty() {
        return None;
    }
    let mut involved = changed.clone();
    for (caller, callee) in
        sides.all().filter_map(|run| run.costs(&diff.event)).flat_map(|costs| costs.calls.iter())
    {
        if changed.contains(&**caller) || changed.contains(&**callee) {
            involved.extend([&**caller, &**callee]);
        }
    }

    let (mut reference, mut others) = (sides.each(|_, _| 0.0), sides.each(|_, _| 0.0));
    for function in functions.values() {
        let is_reference = !involved.contains(function.plain_name) && !function.is_artefact();
        function.self_weight.add_to(if is_reference { &mut reference } else { &mut others });
    }
    let shares = [mean(&reference[0]) / diff.total.before, mean(&reference[1]) / diff.total.after];
    if shares.iter().any(|&share| share < MIN_SHARE)
        || reference.iter().flatten().any(|&weight| weight <= 0.0)
    {
        return None;
    }
    let periods =
        sides.each(|run, work| run.costs(&diff.event).map_or(0.0, |costs| costs.total.period()) / work);
    let period = periods.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let noise = Noise { period, allowance: MACHINE_ALLOWANCE, explained: 0.0 };
    if noise.interval([&reference[0], &reference[1]], sides.total_test()).excludes_zero() {
        return None;
    }

    // What the others would have weighed if the machine had kept one speed.
    let usual = (mean(&reference[0]) + mean(&reference[1])) / 2.0;
    for (weight, measure) in others.iter_mut().flatten().zip(reference.iter().flatten()) {
        *weight *= usual / measure;
    }
    // The measure was sampled too.
    let noise = Noise { period: period * (1.0 + mean(&others[0]).max(mean(&others[1])) / usual), ..noise };
    let evened = noise.interval([&others[0], &others[1]], sides.total_test().with_chance(FALSE_ALARMS));
    let interval = narrowed(&diff.total, mean(&others[1]) - mean(&others[0]), evened)?;
    Some(ReferencedTotal { interval, reference_share: shares[0] })
}

/// The total's interval, with its end towards zero taken from the `evened` one. The other end stays, since all of
/// the program may have changed as well. The measured change must point the same way, and where it is the smaller
/// one the bound shrinks with it.
fn narrowed(
    total: &Change,
    evened_difference: f64,
    evened: ConfidenceInterval,
) -> Option<ConfidenceInterval> {
    let scale = (total.difference() / evened_difference).min(1.0);
    if !evened.excludes_zero() || scale <= 0.0 {
        None
    } else if evened.low > 0.0 {
        Some(ConfidenceInterval { low: scale * evened.low, ..total.interval })
    } else {
        Some(ConfidenceInterval { high: scale * evened.high, ..total.interval })
    }
}
