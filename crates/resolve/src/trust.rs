//! Decides whether what was seen of an anchor's callers can be believed, from how often they have changed.

use crate::walk::Link;
use calor_profile::StackEnd;
use rustc_hash::FxHashMap;

/// A lone witness further than this from the sample is not asked.
pub(crate) const MAX_DISTANCE_NS: u64 = 100_000_000;
/// Changes are counted over about this many looks at a function's callers.
const WINDOW: f32 = 400.0;
/// A share of changes, and so of likely errors, of 1% is too many.
const TOO_MANY: f32 = WINDOW / 100.0;
/// A change is hasty if it comes within this many looks of the one before.
const HASTY_LOOKS: u32 = 3;
/// What is remembered about a thread is dropped when it has grown to this many entries.
const MAX_REMEMBERED: usize = 4096;

/// An anchor's callers, and when they were seen.
#[derive(Clone, Copy)]
pub(crate) struct Seen<'a> {
    pub callers: &'a [Link],
    pub time: u64,
}

/// A hash of some callers, from the inside out.
pub(crate) fn path_of(callers: &[Link]) -> u64 {
    callers.first().map_or(0, |link| link.path)
}

/// How often the callers of anchors at one place have changed.
#[derive(Default)]
struct Churn {
    changes: f32,
    hasty_changes: f32,
    last_look: u64,
    last_change: u64,
    looks_since_change: u32,
    /// The last two intervals between changes.
    stays: [u64; 2],
}

impl Churn {
    /// Counts a look at `time`. `other_at` is when different callers were last seen under the same anchor.
    fn look(&mut self, time: u64, other_at: Option<u64>) {
        if time > self.last_look {
            self.last_look = time;
            self.looks_since_change = self.looks_since_change.saturating_add(1);
            self.changes *= 1.0 - 1.0 / WINDOW;
            self.hasty_changes *= 1.0 - 1.0 / WINDOW;
        }
        // A sighting from before the last change shows only that change again.
        if other_at.is_some_and(|other| other >= self.last_change) && time > self.last_change {
            self.changes += 1.0;
            self.hasty_changes += f32::from(self.looks_since_change <= HASTY_LOOKS);
            self.stays = [time - self.last_change, self.stays[0]];
            (self.last_change, self.looks_since_change) = (time, 0);
        }
    }

    fn trusts_one(&self, distance: u64) -> bool {
        self.changes < TOO_MANY && distance <= MAX_DISTANCE_NS && distance <= self.usual_stay() / 16
    }

    fn trusts_two(&self, apart: u64) -> bool {
        self.hasty_changes < TOO_MANY && apart < self.usual_stay()
    }

    fn usual_stay(&self) -> u64 {
        let since = self.last_look - self.last_change;
        if self.last_change == 0 { u64::MAX } else { self.stays[0].max(self.stays[1]).max(since) }
    }
}

/// What has been seen above a thread's anchors.
#[derive(Default)]
pub(crate) struct History {
    /// By anchor, a hash of the callers that it was last seen under, and when.
    sightings: FxHashMap<(u64, u64), (u64, u64)>,
    /// By the anchor's function.
    churn: FxHashMap<u64, Churn>,
}

/// Callers that can be trusted, and whether two witnesses saw them.
type Verdict<'a> = Result<(Seen<'a>, bool), StackEnd>;

impl History {
    /// Weighs what was seen before and after a sample at `time`.
    pub fn weigh<'a>(
        &mut self,
        anchor: (u64, u64),
        function: u64,
        time: u64,
        [before, after]: [Option<Seen<'a>>; 2],
    ) -> Verdict<'a> {
        if self.sightings.len().max(self.churn.len()) >= MAX_REMEMBERED {
            self.sightings.clear();
            self.churn.retain(|_, churn| churn.changes >= 0.5);
        }
        let latest = after.or(before).ok_or(StackEnd::CopyEnded)?;
        let hash = path_of(latest.callers);
        let contradiction = before.filter(|before| path_of(before.callers) != hash).map(|seen| seen.time);
        let sighting = self.sightings.insert(anchor, (hash, latest.time));
        let other_at = sighting.filter(|&(other, _)| other != hash).map(|(_, time)| time);
        let churn = self.churn.entry(function).or_default();
        churn.look(latest.time, contradiction.max(other_at));

        let nearest = [before, after].into_iter().flatten().map(|seen| seen.time.abs_diff(time)).min();
        let by_two = before
            .zip(after)
            .is_some_and(|(before, after)| churn.trusts_two(after.time.abs_diff(before.time)));
        match contradiction {
            None if by_two || nearest.is_some_and(|distance| churn.trusts_one(distance)) => {
                Ok((latest, by_two))
            }
            None if churn.last_change == 0 => Err(StackEnd::CopyEnded),
            _ => Err(StackEnd::OuterChanging),
        }
    }
}
