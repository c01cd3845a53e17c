//! Random intervals, so that sampling cannot keep step with a program's own rhythm.

/// From half of `mean` to one and a half.
pub(super) fn jittered(mean: u64) -> u64 {
    mean / 2 + fastrand::u64(..=mean)
}

/// An exponential interval, as between the events of a Poisson process, of at most five times `mean`.
pub(super) fn memoryless(mean: u64) -> u64 {
    (mean as f64 * (-(1.0 - fastrand::f64()).ln()).min(5.0)) as u64
}
