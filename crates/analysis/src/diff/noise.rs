//! How large a change noise alone could make.
//!
//! A run's weight is uncertain by its sampling, as a Poisson count is. Runs also differ from each other, and
//! with several of them that spread is measured. It includes the sampling, so the larger of the two is taken.
//! The margin is Welch's, widened by Bonferroni's rule so that a whole comparison errs once in twenty times.

use statrs::distribution::{ContinuousCDF, StudentsT};

const FALSE_ALARMS: f64 = 0.05;
/// With this many degrees of freedom, Student's distribution is the normal one.
const MANY: f64 = 1000.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run {
    pub weight: f64,
    pub samples: f64,
}

impl Run {
    pub fn add(&mut self, other: Run) {
        (self.weight, self.samples) = (self.weight + other.weight, self.samples + other.samples);
    }
}

fn sum(runs: &[Run]) -> Run {
    runs.iter().fold(Run::default(), |sum, run| Run {
        weight: sum.weight + run.weight,
        samples: sum.samples + run.samples,
    })
}

/// The variance of a side's mean, and its degrees of freedom.
fn variance(runs: &[Run], totals: &[Run]) -> (f64, f64) {
    let (count, own, all) = (runs.len() as f64, sum(runs), sum(totals));
    // What has no samples is judged as if it had been sampled like the rest. None at all could have been one.
    let period =
        [own, all].into_iter().find(|it| it.samples > 0.0).map_or(own.weight, |it| it.weight / it.samples);
    let mean = own.weight / count;
    let sampling = period * (mean + period);
    let spread = runs.iter().map(|run| (run.weight - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    if spread > sampling { (spread / count, count - 1.0) } else { (sampling / count, MANY) }
}

/// The margin of the difference between two sides' means, for one of so many `comparisons`.
pub(super) fn critical_interval(runs: &[Vec<Run>; 2], totals: &[Vec<Run>; 2], comparisons: usize) -> f64 {
    let [(first, first_freedom), (second, second_freedom)] =
        [0, 1].map(|side| variance(&runs[side], &totals[side]));
    let freedom =
        (first + second).powi(2) / (first.powi(2) / first_freedom + second.powi(2) / second_freedom);
    let student = StudentsT::new(0.0, 1.0, freedom.min(MANY));
    student.map_or(0.0, |student| student.inverse_cdf(1.0 - FALSE_ALARMS / 2.0 / comparisons as f64))
        * (first + second).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn margin(before: &[f64], after: &[f64], comparisons: usize) -> f64 {
        let runs =
            [before, after].map(|side| side.iter().map(|&weight| Run { weight, samples: weight }).collect());
        critical_interval(&runs, &runs, comparisons)
    }

    #[test]
    fn margins_are_those_of_the_tables() {
        // 1.96 times the root of 401 + 401, and 2.81 times for a tenth of the chance.
        assert!((margin(&[400.0], &[400.0], 1) - 55.5).abs() < 0.2);
        assert!((margin(&[400.0], &[400.0], 10) - 79.6).abs() < 0.3);
        // Each mean has a variance of 5000, and t is 2.306 with 8 degrees of freedom.
        let side = [800.0, 900.0, 1000.0, 1100.0, 1200.0];
        assert!((margin(&side, &side, 1) - 230.6).abs() < 0.1);
    }
}
