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
    reported_lost: u64,
    reported_missing: u64,
    reported_shared: u64,
}

/// Weight of the event that no sample stands for.
pub(super) struct EventGap {
    pub reason: Unsampled,
    pub weight: u64,
    pub from: u64,
    pub to: u64,
}

/// Raises `reported` to `so_far`, and returns by how much.
fn catch_up(reported: &mut u64, so_far: u64) -> u64 {
    let new = so_far.saturating_sub(*reported);
    *reported += new;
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

    /// Takes out the gaps that no segment has yet.
    pub fn take_gaps(&mut self, is_closed: bool) -> Vec<EventGap> {
        let Some((total, from)) = self.total.take() else { return Vec::new() };
        let lost = portion(self.sampled, total.lost_samples, self.samples);
        let missing = total.counted.map_or(lost, |counted| counted.saturating_sub(self.sampled));
        let seen = self.sampled.saturating_add(missing);
        let shared = (seen as f64 * (1.0 / total.coverage.max(f64::EPSILON) - 1.0)) as u64;

        let new_lost =
            catch_up(&mut self.reported_lost, lost).min(missing.saturating_sub(self.reported_missing));
        self.reported_missing += new_lost;
        let gap = |reason, weight, from| EventGap { reason, weight, from, to: total.to };
        let mut gaps = vec![
            gap(Unsampled::Lost, new_lost, from),
            gap(Unsampled::Multiplexed, catch_up(&mut self.reported_shared, shared), from),
        ];
        if total.reason != Unsampled::Short {
            gaps.push(gap(total.reason, catch_up(&mut self.reported_missing, missing), from));
        } else if is_closed {
            // Until the end, a period that is under way may yet give its sample.
            let began = self.began.unwrap_or(from);
            gaps.push(gap(total.reason, catch_up(&mut self.reported_missing, missing), began));
        }
        if is_closed {
            self.began = None;
        }
        gaps
    }
}
