//! The runs before and after a change.

use super::change::{Change, Verdict};
use super::noise::{ConfidenceInterval, Test, mean};
use super::run::RunSummary;
use calor_profile::{Event, Role};

/// Two sides cannot be compared.
#[derive(Debug, thiserror::Error)]
#[error("the profiles have no event in common: {0}")]
pub struct NoCommonEvent(String);

/// How the runs came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// No run belongs to one of the other side.
    Independent,
    /// Each run before has a run after that was made next to it, and is at the same place in its side.
    Pairs(SeriesEnd),
}

/// Why there are no more pairs of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeriesEnd {
    /// Their number did not depend on the results.
    Planned,
    /// The time was up before [`is_clear`](super::is_clear) held.
    OutOfTime,
    /// [`is_clear`](super::is_clear) held, or the user chose the moment. There are at least [`MIN_PAIRS`](super::MIN_PAIRS).
    Early,
}

/// The runs before and after. Each side has at least one.
#[derive(Clone, Copy, Debug)]
pub struct Sides<'a> {
    /// The runs before, and those after.
    pub runs: [&'a [RunSummary]; 2],
    /// How they came about.
    pub design: Design,
    /// How much work a run of each side did. Weights are divided by it.
    pub work: [f64; 2],
    /// Whether the user vouches for `work`, so that a run need not have reached its command's end.
    pub is_work_known: bool,
}

impl<'a> Sides<'a> {
    /// Runs in no known order that all did the same work.
    pub fn new(runs: [&'a [RunSummary]; 2]) -> Self {
        Self { runs, design: Design::Independent, work: [1.0; 2], is_work_known: false }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'a RunSummary> + Clone + use<'a> {
        self.runs.into_iter().flatten()
    }

    /// A figure of each run, given the run and its side's work.
    pub(super) fn each(&self, figure: impl Fn(&RunSummary, f64) -> f64) -> [Vec<f64>; 2] {
        [0, 1].map(|side| self.runs[side].iter().map(|run| figure(run, self.work[side])).collect())
    }

    /// Whether it is known that one side's last run began before the other's first.
    pub(super) fn are_apart(&self) -> bool {
        let starts =
            |side: usize| self.runs[side].iter().map(|run| (run.facts.started_at, run.facts.start_ns));
        self.design == Design::Independent
            && self.all().all(|run| run.facts.started_at > 0)
            && (starts(0).max() < starts(1).min() || starts(1).max() < starts(0).min())
    }

    /// The test that takes no account of pairs.
    pub(super) fn unpaired(&self, chance: f64) -> Test {
        if self.are_apart() { Test::Apart(chance) } else { Test::Independent(chance) }
    }

    pub(super) fn change(&self, name: &str, values: &[Vec<f64>; 2], interval: ConfidenceInterval) -> Change {
        let verdict = if interval.low > 0.0 {
            Verdict::Grown
        } else if interval.high < 0.0 {
            Verdict::Shrunk
        } else if self.all().count() == 2 {
            Verdict::CannotTell
        } else {
            Verdict::WithinNoise
        };
        Change { name: name.into(), before: mean(&values[0]), after: mean(&values[1]), interval, verdict }
    }

    /// The events that every run has, in the order of the first run.
    pub fn common_events(&self) -> Vec<&'a Event> {
        let events = self.all().take(1).flat_map(RunSummary::events);
        events.filter(|event| self.all().all(|run| run.costs(event).is_some())).collect()
    }

    /// The first event that every run has. Waits do not stand in where the sides sampled different things.
    pub fn main_event(&self) -> Result<&'a Event, NoCommonEvent> {
        let some_has_only_waits = self.all().any(|run| run.events.len() == 1);
        let common = self.common_events();
        let main = common.iter().find(|event| event.role != Role::Wait || some_has_only_waits);
        main.copied().ok_or_else(|| {
            let names =
                |run: &RunSummary| run.events().map(|event| &*event.name).collect::<Vec<_>>().join(" and ");
            let mut runs: Vec<_> = self.all().collect();
            runs.dedup_by_key(|run| names(run));
            let described: Vec<_> =
                runs.iter().map(|run| format!("{} has {}", run.name, names(run))).collect();
            NoCommonEvent(described.join("; "))
        })
    }
}
