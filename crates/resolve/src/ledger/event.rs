//! An event's count against its samples, for all threads together.

use super::usage::EventTotal;
use calor_profile::{Unsampled, portion};

#[derive(Clone, Default)]
pub(super) struct EventAccount {
    samples: u64,
    sampled: u64,
    /// The last report, and the start of the first that no segment has told of.
    total: Option<(EventTotal, u64)>,
    /// The start of the profile.
    began: Option<u64>,
    /// What earlier segments have told of.
    told_lost: u64,
    told_missing: u64,
    told_shared: u64,
}

/// Raises `told` to `so_far`, and returns by how much.
fn catch_up(told: &mut u64, so_far: u64) -> u64 {
    let new = so_far.saturating_sub(*told);
    *told += new;
    new
}

impl EventAccount {
    pub fn sample(&mut self, weight: u64) {
        self.samples += 1;
        self.sampled = self.sampled.saturating_add(weight);
    }

    pub fn report(&mut self, total: EventTotal) {
        let from = self.total.map_or(total.from, |(_, from)| from);
        self.began.get_or_insert(from);
        self.total = Some((total, from));
    }

    /// The new gaps as reason, weight, start and end.
    pub fn take_gaps(&mut self, is_closed: bool) -> Vec<(Unsampled, u64, u64, u64)> {
        let Some((total, from)) = self.total.take() else { return Vec::new() };
        let lost = portion(self.sampled, total.lost_samples, self.samples);
        let missing = total.counted.map_or(lost, |counted| counted.saturating_sub(self.sampled));
        let seen = self.sampled.saturating_add(missing);
        let shared = (seen as f64 * (1.0 / total.coverage.max(f64::EPSILON) - 1.0)) as u64;

        let new_lost = catch_up(&mut self.told_lost, lost).min(missing.saturating_sub(self.told_missing));
        self.told_missing += new_lost;
        let mut gaps = vec![
            (Unsampled::Lost, new_lost, from, total.to),
            (Unsampled::Multiplexed, catch_up(&mut self.told_shared, shared), from, total.to),
        ];
        if total.reason != Unsampled::Short {
            gaps.push((total.reason, catch_up(&mut self.told_missing, missing), from, total.to));
        } else if is_closed {
            // Until the end, a period that is under way may yet give its sample.
            let began = self.began.unwrap_or(from);
            gaps.push((total.reason, catch_up(&mut self.told_missing, missing), began, total.to));
        }
        if is_closed {
            self.began = None;
        }
        gaps
    }
}
