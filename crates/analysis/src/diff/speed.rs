//! How fast the machine was in each run, as told by the functions that did not change.
//!
//! This is the median of ratios, by which gene counts are normalised. The median ratio of after to before says
//! what most functions did. Those near it are the steady ones, and their weight in a run is its measure.

use super::costs::Sum;
use super::noise::mean;
use super::series::Series;
use super::sides::Sides;

/// A function with fewer samples on the two sides together has no ratio worth the name.
const MIN_SAMPLES: f64 = 20.0;
/// The relative standard deviation, beyond sampling, of the ratio of a steady function.
const STEADY_SPREAD: f64 = 0.08;
/// A ratio that is more standard deviations than this from the median is not steady.
const OUTLIER: f64 = 2.5;

pub(super) struct Speeds {
    /// How long each run took over the steady functions, against the mean of all runs.
    slowness: [Vec<f64>; 2],
    /// The variance that sampling gives each of those.
    pub relative_variance: f64,
}

/// One function, or all the small ones together.
struct RatioGroup<'a> {
    members: Vec<&'a Series>,
    log_ratio: f64,
    variance: f64,
}

impl<'a> RatioGroup<'a> {
    fn of(members: Vec<&'a Series>, runs: [f64; 2]) -> Self {
        let mut sums = [Sum::default(); 2];
        for series in &members {
            sums[0].add(series.sums[0]);
            sums[1].add(series.sums[1]);
        }
        // Half a sample keeps the ratio finite for a function that is new or gone.
        let period = sums[0].period().max(sums[1].period());
        let [before, after] = sums.map(|sum| sum.weight + period / 2.0);
        Self {
            members,
            log_ratio: (after / runs[1] / (before / runs[0])).ln(),
            variance: 4.0 * period / (before + after) + STEADY_SPREAD.powi(2),
        }
    }
}

/// The median of the ratios, where each counts by its precision. Past a few hundred samples that is the same
/// for all, so one hot function cannot outvote the others. A machine that ran at one speed has a vote too.
fn median_ratio(groups: &[RatioGroup<'_>]) -> f64 {
    let mut votes: Vec<_> = groups.iter().map(|it| (it.log_ratio, 1.0 / it.variance)).collect();
    let strongest = votes.iter().map(|vote| vote.1).fold(0.0, f64::max);
    votes.push((0.0, strongest));
    votes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut missing = votes.iter().map(|vote| vote.1).sum::<f64>() / 2.0;
    for (log_ratio, vote) in votes {
        missing -= vote;
        if missing <= 0.0 {
            return log_ratio;
        }
    }
    0.0
}

impl Speeds {
    /// From the self weights of all functions. `None` if some run has no steady function.
    pub fn of<'a>(sides: &Sides<'_>, functions: impl Iterator<Item = &'a Series>) -> Option<Self> {
        let runs = sides.runs.map(|side| side.len() as f64);
        let (mut groups, mut small) = (Vec::new(), Vec::new());
        for series in functions {
            let weight = series.sums[0].weight + series.sums[1].weight;
            if weight >= MIN_SAMPLES * series.period() {
                groups.push(RatioGroup::of(vec![series], runs));
            } else if weight > 0.0 {
                small.push(series);
            }
        }
        if !small.is_empty() {
            groups.push(RatioGroup::of(small, runs));
        }

        let median = median_ratio(&groups);
        groups.retain(|it| (it.log_ratio - median).abs() <= OUTLIER * it.variance.sqrt());
        let (mut steady, mut sum) = (sides.each(|_, _| 0.0), Sum::default());
        for series in groups.iter().flat_map(|group| &group.members) {
            series.add_to(&mut steady);
            sum.add(series.sums[0]);
            sum.add(series.sums[1]);
        }
        if steady.iter().flatten().any(|&weight| weight <= 0.0) {
            return None;
        }
        let usual = (mean(&steady[0]) + mean(&steady[1])) / 2.0;
        let slowness = steady.map(|side| side.into_iter().map(|weight| weight / usual).collect());
        Some(Self { slowness, relative_variance: sum.period() / usual })
    }

    /// What a function would have weighed in each run if the machine had kept one speed.
    pub fn even_out(&self, weights: &[Vec<f64>; 2]) -> [Vec<f64>; 2] {
        [0, 1].map(|side| {
            weights[side].iter().zip(&self.slowness[side]).map(|(weight, by)| weight / by).collect()
        })
    }
}
