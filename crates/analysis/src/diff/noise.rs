//! The confidence interval of the difference between two sides' means.
//!
//! Sampling gives a weight the variance of a Poisson count, and the machine multiplies it by a random factor.
//! Tests are therefore made on the scale where both are constant, which is the negative binomial's
//! variance-stabilising transform: a square root for a few samples, and a logarithm for many. Limits that are
//! found there go back to weights by the method of variance estimates recovery (Zou and Donner's MOVER).

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The variance of the machine's drift between sides that did not take turns, as a share of that among a side's
/// runs. More runs do not average it out. This is enough for a speed of which half lasts from run to run.
const DRIFT: f64 = 0.6;
/// A machine can also keep one speed through a whole side and another through the next, which the spread within the
/// sides does not show at all. The standard deviation of such a step is taken to be this share of the allowance.
const STEP: f64 = 0.25;

/// How the runs of the two sides came about, which decides the test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Test {
    /// Student's test for two samples, with this chance of a false alarm.
    Independent(f64),
    /// The same where one side was over before the other began, so that the machine may have drifted.
    Apart(f64),
    /// Student's test on the differences within pairs.
    Paired(f64),
    /// The same at a moment that was chosen with an eye on the results.
    Sequential(f64),
}

impl Test {
    /// The same test with another chance of a false alarm.
    pub fn with_chance(self, chance: f64) -> Self {
        match self {
            Self::Independent(_) => Self::Independent(chance),
            Self::Apart(_) => Self::Apart(chance),
            Self::Paired(_) => Self::Paired(chance),
            Self::Sequential(_) => Self::Sequential(chance),
        }
    }
}

/// What is known of a figure's noise before its runs are looked at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    /// The weight of one sample.
    pub period: f64,
    /// The relative standard deviation between runs that is assumed where there are too few to measure it.
    pub allowance: f64,
    /// How much more of a difference the machine is known to explain, in weight.
    pub explained: f64,
}

/// The lowest and the highest difference that the runs leave possible.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConfidenceInterval {
    /// The lowest difference.
    pub low: f64,
    /// The highest difference.
    pub high: f64,
}

impl ConfidenceInterval {
    pub(super) fn intersection(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub(super) fn widened(self, by: f64) -> Self {
        Self { low: self.low - by, high: self.high + by }
    }

    pub(super) fn excludes_zero(self) -> bool {
        self.low > 0.0 || self.high < 0.0
    }

    /// The largest size that the difference may have.
    pub(super) fn max_size(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn squared_deviations(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

impl Noise {
    /// A weight on the scale where sampling and the allowance together have a variance of 1. One sample is
    /// added, since a function with none could have had one.
    fn stabilise(&self, weight: f64) -> f64 {
        2.0 / self.allowance * (self.allowance * (weight / self.period + 1.0).sqrt()).asinh()
    }

    fn restore(&self, value: f64) -> f64 {
        // Past this a margin says "anything", and further on it would not be finite.
        const MAX_EXPONENT: f64 = 100.0;
        let root = (value * self.allowance / 2.0).clamp(0.0, MAX_EXPONENT).sinh() / self.allowance;
        self.period * (root * root - 1.0)
    }

    /// The part of that variance of 1 that is due to sampling.
    fn sampling_variance(&self, weight: f64) -> f64 {
        1.0 / (1.0 + self.allowance.powi(2) * weight / self.period)
    }

    /// The interval of the mean after less the mean before. Each side has at least one run.
    pub fn interval(&self, sides: [&[f64]; 2], test: Test) -> ConfidenceInterval {
        let stable = sides.map(|side| side.iter().map(|&weight| self.stabilise(weight)).collect::<Vec<_>>());
        let (Test::Independent(chance)
        | Test::Apart(chance)
        | Test::Paired(chance)
        | Test::Sequential(chance)) = test;
        let mut interval = ConfidenceInterval { low: f64::NEG_INFINITY, high: f64::INFINITY };

        let measured = measured_threshold(&stable, test);
        if let Some(threshold) = measured {
            // Runs that agree better than sampling allows do so by luck.
            let variance = |side: &[f64]| self.sampling_variance(mean(side)) / side.len() as f64;
            let sampling = normal_quantile(chance) * (variance(sides[0]) + variance(sides[1])).sqrt();
            let mut threshold = threshold.max(sampling);
            if matches!(test, Test::Apart(_)) {
                let of_machine = 1.0 - self.sampling_variance(mean(sides[0]).min(mean(sides[1])));
                threshold = threshold.hypot(normal_quantile(chance) * STEP * of_machine.sqrt());
            }
            interval = self.recover(sides, &stable, threshold);
        }

        // What one run a side would show, two or three must show too, though Student's test has little power
        // there. That holds only while their spread bears the allowance out.
        let assumed = normal_quantile(chance) * std::f64::consts::SQRT_2;
        let is_calm = |side: &Vec<f64>| squared_deviations(side) <= (side.len() - 1) as f64;
        if measured.is_none() || !matches!(test, Test::Sequential(_)) && stable.iter().all(is_calm) {
            interval = interval.intersection(self.recover(sides, &stable, assumed).widened(self.explained));
        }
        interval
    }

    /// The interval in weights, given the smallest significant difference on the stable scale.
    fn recover(&self, sides: [&[f64]; 2], stable: &[Vec<f64>; 2], threshold: f64) -> ConfidenceInterval {
        let means = sides.map(mean);
        let centres = means.map(|mean| self.stabilise(mean));
        // The test is about the means on the stable scale. Where an outlier pulls the plain means further
        // apart than those, the limits widen by as much.
        let (apart, tested) = (centres[1] - centres[0], mean(&stable[1]) - mean(&stable[0]));
        let threshold = threshold + (apart.abs() - apart.signum() * tested).max(0.0);

        let all_runs = (sides[0].len() + sides[1].len()) as f64;
        let [[before_down, before_up], [after_down, after_up]] = [0, 1].map(|side| {
            let reach = threshold * (sides[1 - side].len() as f64 / all_runs).sqrt();
            [-reach, reach].map(|step| self.restore(centres[side] + step) - means[side])
        });
        let difference = means[1] - means[0];
        ConfidenceInterval {
            low: difference - after_down.hypot(before_up),
            high: difference + after_up.hypot(before_down),
        }
    }
}

/// The smallest significant difference of means by the spread of the runs. `None` with one run a side.
fn measured_threshold([before, after]: &[Vec<f64>; 2], test: Test) -> Option<f64> {
    let runs = [before.len() as f64, after.len() as f64];
    if runs == [1.0, 1.0] {
        return None;
    }
    let error_of_pairs = || {
        let differences: Vec<_> = before.iter().zip(after).map(|(before, after)| after - before).collect();
        (squared_deviations(&differences) / (runs[0] - 1.0) / runs[0]).sqrt()
    };
    match test {
        Test::Independent(chance) | Test::Apart(chance) => {
            let drift = if matches!(test, Test::Apart(_)) { DRIFT } else { 0.0 };
            let freedom = runs[0] + runs[1] - 2.0;
            let variance = (squared_deviations(before) + squared_deviations(after)) / freedom;
            Some(
                student_quantile(chance, freedom)
                    * (variance * (1.0 / runs[0] + 1.0 / runs[1] + drift)).sqrt(),
            )
        }
        Test::Paired(chance) => Some(student_quantile(chance, runs[0] - 1.0) * error_of_pairs()),
        Test::Sequential(chance) => Some(sequential_quantile(chance, runs[0])? * error_of_pairs()),
    }
}

/// Quantiles of smaller chances lose their precision, and would make no practical difference.
const MIN_CHANCE: f64 = 1e-9;

/// The size that a standard normal value exceeds with this chance.
pub(super) fn normal_quantile(chance: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - chance.max(MIN_CHANCE) / 2.0)
}

fn student_quantile(chance: f64, freedom: f64) -> f64 {
    let student = StudentsT::new(0.0, 1.0, freedom).expect("there are three runs or more");
    student.inverse_cdf(1.0 - chance.max(MIN_CHANCE) / 2.0)
}

/// The size that Student's t exceeds with this chance after *any* number of pairs, however often it is looked
/// at. `None` while there are too few pairs for any size to be enough.
///
/// This is the t-test martingale with a Gaussian prior on the effect size (Lai; Wang and Ramdas). For the sum S
/// and the sum of squares V of n differences it is `sqrt(c / (n + c)) * (1 - S² / ((n + c) V)) ^ (-n / 2)`, and by
/// Ville's inequality it ever reaches `1 / chance` with at most that chance.
fn sequential_quantile(chance: f64, pairs: f64) -> Option<f64> {
    /// The prior's precision, c. It favours changes of a few standard deviations, which are worth stopping for.
    const PRECISION: f64 = 0.1;
    let remainder = (chance * chance * PRECISION / (pairs + PRECISION)).powf(1.0 / pairs);
    // This is the least S² / V, which equals n t² / (n - 1 + t²).
    let ratio = (pairs + PRECISION) * (1.0 - remainder);
    (ratio < pairs).then(|| (ratio * (pairs - 1.0) / (pairs - ratio)).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!((found / expected - 1.0).abs() < 0.01, "{found} is not {expected}");
    }

    #[test]
    fn quantiles_are_those_of_the_tables() {
        assert_near(normal_quantile(0.05), 1.960);
        assert_near(student_quantile(0.05, 8.0), 2.306);
        assert_near(student_quantile(0.001, 4.0), 8.610);
        // With two degrees of freedom, t² is 2 (1 - p)² / (1 - (1 - p)²), or about 1 / p.
        assert_near(student_quantile(1e-8, 2.0), 1e4);
    }

    #[test]
    fn one_run_a_side_without_an_allowance_has_the_margin_of_two_poisson_counts() {
        let noise = Noise { period: 1.0, allowance: 1e-6, explained: 0.0 };
        let ConfidenceInterval { low, high } =
            noise.interval([&[40_000.0], &[40_000.0]], Test::Independent(0.05));
        assert_near(high, 1.96 * 80_000f64.sqrt());
        assert_near(low, -high);
    }

    #[test]
    fn a_small_spread_gives_students_margin() {
        // Each mean has a variance of 5,000, and t is 2.306 with 8 degrees of freedom.
        let side = [99_800.0, 99_900.0, 100_000.0, 100_100.0, 100_200.0];
        let noise = Noise { period: 0.001, allowance: 0.1, explained: 0.0 };
        assert_near(noise.interval([&side, &side], Test::Independent(0.05)).high, 230.6);
    }

    #[test]
    fn at_the_sequential_quantile_the_martingale_is_the_inverse_of_the_chance() {
        let (pairs, t) = (10.0f64, sequential_quantile(0.01, 10.0).unwrap());
        // Differences with a variance of 1 and this t.
        let (sum, squares) = (t * pairs.sqrt(), pairs - 1.0 + t * t);
        let martingale = (0.1 / 10.1f64).sqrt() * (1.0 - sum * sum / (10.1 * squares)).powf(-pairs / 2.0);
        assert_near(martingale, 100.0);
        assert_eq!(sequential_quantile(0.01, 2.0), None);
    }
}
