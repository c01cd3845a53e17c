//! Random intervals, so that sampling cannot keep step with a program's own rhythm.

/// From half of `mean` to one and a half.
pub(super) fn jittered(mean: u64) -> u64 {
    mean / 2 + fastrand::u64(..=mean)
}
