//! Whether a program got faster, and where.
//!
//! Each profile is summed up as a [`Run`]. [`Sides`] holds those of before and after, and makes a [`Report`] of
//! them. `docs/comparing.md` describes the statistics.

mod evidence;
mod functions;
mod names;
mod noise;
mod run;
mod sequential;
#[cfg(test)]
mod simulations;
mod speed;
mod totals;
mod tree;
pub mod words;

pub use evidence::{Flaw, Reason};
pub use run::Run;
pub use sequential::{MIN_PAIRS, is_clear, next_two_pairs};
pub use totals::{Figure, Measure};
pub use tree::{DiffNode, DiffTree};

use calor_profile::{Event, OFF_CPU};
use noise::{Interval, Test, mean};
use run::Kind;

/// The tables of waits get this part of the chance of a false alarm that those of the main event have.
const CHANCE_FOR_WAITS: f64 = 0.3;

/// Two sides cannot be compared.
#[derive(Debug, thiserror::Error)]
#[error("the profiles have no event in common: {0}")]
pub struct NoCommonEvent(String);

/// What the runs say about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It got heavier by more than noise.
    Grown,
    /// It got lighter by more than noise.
    Shrunk,
    /// The spread of the runs explains it.
    WithinNoise,
    /// There is one run a side, and a machine that was slower in one of them could explain it.
    CannotTell,
    /// Some run has a [`Flaw`].
    NoEvidence,
}

/// How a weight has changed. Weights are means over each side's runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The function's name, without what a rebuild may change, or that of a total.
    pub name: String,
    /// Its weight before.
    pub before: f64,
    /// Its weight after.
    pub after: f64,
    /// The lowest and the highest true difference that the runs leave possible.
    pub interval: [f64; 2],
    /// What that comes to.
    pub verdict: Verdict,
}

impl Change {
    /// Above 0 if it got heavier.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// The difference as a share of the weight before, unless there was none.
    pub fn relative(&self) -> Option<f64> {
        (self.before > 0.0).then(|| self.difference() / self.before)
    }

    /// How much of the difference may be noise: the reach of the interval in the direction of no change.
    pub fn margin(&self) -> f64 {
        let difference = self.difference();
        if difference < 0.0 { self.interval[1] - difference } else { difference - self.interval[0] }
    }

    /// Whether it is more than noise.
    pub fn is_significant(&self) -> bool {
        matches!(self.verdict, Verdict::Grown | Verdict::Shrunk)
    }
}

/// The comparison of one event.
#[derive(Clone, Debug)]
pub struct Diff {
    /// What was compared.
    pub event: Event,
    /// All functions together.
    pub total: Change,
    /// The self weight of each function, by falling size of its change.
    pub functions: Vec<Change>,
    /// The functions whose weight has changed through their callees. Only significant changes are here.
    pub with_callees: Vec<Change>,
}

/// How the runs came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// No run belongs to one of the other side.
    Independent,
    /// Each run before has a run after that was made next to it, and is at the same place in its side.
    Pairs(Stop),
}

/// Why there are no more pairs of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Their number did not depend on the results.
    Planned,
    /// The time was up before [`is_clear`] held.
    OutOfTime,
    /// [`is_clear`] held, or the user chose the moment. There are at least [`MIN_PAIRS`].
    Early,
}

/// The runs before and after. Each side has at least one.
#[derive(Clone, Copy, Debug)]
pub struct Sides<'a> {
    /// Before, and after.
    pub runs: [&'a [Run]; 2],
    /// How they came about.
    pub design: Design,
    /// How much work a run of each side did. Weights are divided by it.
    pub work: [f64; 2],
    /// Whether the user vouches for `work`, so that a run need not have reached its command's end.
    pub is_work_known: bool,
}

/// All that a comparison finds.
#[derive(Clone, Debug)]
pub struct Report {
    /// The comparison of the main event.
    pub main: Diff,
    /// That of the waits, where every run has them beside the main event.
    pub waits: Option<Diff>,
    /// The figures that were measured beside the profiles.
    pub measures: Vec<Measure>,
    /// The runs that are no evidence. With any, nothing is significant.
    pub flaws: Vec<Flaw>,
    /// How many runs each side has.
    pub runs: [usize; 2],
    /// How they came about.
    pub design: Design,
    /// Whether one side was over before the other began, which widens the margins.
    pub are_apart: bool,
    /// What the weights of each side were divided by.
    pub work: [f64; 2],
}

/// Hooks on allocations slow a program down, so the time of a heap profile decides nothing.
fn gates_wall_time(event: &Event) -> bool {
    event.unit != calor_profile::Unit::Bytes
}

impl<'a> Sides<'a> {
    /// Runs in no known order that all did the same work.
    pub fn new(runs: [&'a [Run]; 2]) -> Self {
        Self { runs, design: Design::Independent, work: [1.0; 2], is_work_known: false }
    }

    fn all(&self) -> impl Iterator<Item = &'a Run> + Clone + use<'a> {
        self.runs.into_iter().flatten()
    }

    /// A figure of each run, given the run and its side's work.
    fn each(&self, figure: impl Fn(&Run, f64) -> f64) -> [Vec<f64>; 2] {
        [0, 1].map(|side| self.runs[side].iter().map(|run| figure(run, self.work[side])).collect())
    }

    /// Whether it is known that one side's last run began before the other's first.
    fn are_apart(&self) -> bool {
        let starts =
            |side: usize| self.runs[side].iter().map(|run| (run.facts.started_at, run.facts.start_ns));
        self.design == Design::Independent
            && self.all().all(|run| run.facts.started_at > 0)
            && (starts(0).max() < starts(1).min() || starts(1).max() < starts(0).min())
    }

    /// The test that takes no account of pairs.
    fn unpaired(&self, chance: f64) -> Test {
        if self.are_apart() { Test::Apart(chance) } else { Test::Independent(chance) }
    }

    fn change(&self, name: &str, values: &[Vec<f64>; 2], interval: Interval) -> Change {
        let verdict = if interval[0] > 0.0 {
            Verdict::Grown
        } else if interval[1] < 0.0 {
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
        let events = self.all().take(1).flat_map(Run::events);
        events.filter(|event| self.all().all(|run| run.costs(event).is_some())).collect()
    }

    /// The first event that every run has. Waits do not stand in where the sides sampled different things.
    pub fn main_event(&self) -> Result<&'a Event, NoCommonEvent> {
        let some_has_only_waits = self.all().any(|run| run.events.len() == 1);
        let common = self.common_events();
        let main = common.iter().find(|event| event.name != OFF_CPU || some_has_only_waits);
        main.copied().ok_or_else(|| {
            let names = |run: &Run| run.events().map(|event| &*event.name).collect::<Vec<_>>().join(" and ");
            let mut runs: Vec<_> = self.all().collect();
            runs.dedup_by_key(|run| names(run));
            let described: Vec<_> =
                runs.iter().map(|run| format!("{} has {}", run.name, names(run))).collect();
            NoCommonEvent(described.join("; "))
        })
    }

    /// The change of the main event's total as a share of that before, with no verdict.
    pub fn relative_change(&self) -> Option<f64> {
        self.total(self.main_event().ok()?).relative()
    }

    /// Compares the main event, and whatever else every run has measured.
    pub fn report(&self) -> Result<Report, NoCommonEvent> {
        Ok(self.report_on(self.main_event()?))
    }

    /// The same with another of the [`common_events`](Self::common_events) as the main one.
    pub fn report_on(&self, event: &Event) -> Report {
        let waits = self.common_events().into_iter().find(|it| it.name == OFF_CPU && event.name != OFF_CPU);
        let mut report = Report {
            main: self.diff(event),
            waits: waits.map(|waits| self.diff(waits)),
            measures: self.measures(),
            flaws: self.flaws(),
            runs: self.runs.map(<[Run]>::len),
            design: self.design,
            are_apart: self.are_apart(),
            work: self.work,
        };
        if !report.flaws.is_empty() {
            report.withdraw_verdicts();
        }
        report
    }

    fn diff(&self, event: &Event) -> Diff {
        let chance_scale = if Kind::of(event) == Kind::Wait { CHANCE_FOR_WAITS } else { 1.0 };
        let (functions, with_callees) = functions::judge(self, event, chance_scale);
        Diff { event: event.clone(), total: self.total(event), functions, with_callees }
    }
}

impl Report {
    fn withdraw_verdicts(&mut self) {
        for diff in [&mut self.main].into_iter().chain(&mut self.waits) {
            diff.with_callees.clear();
            for change in diff.functions.iter_mut().chain([&mut diff.total]) {
                change.verdict = Verdict::NoEvidence;
            }
        }
        for measure in &mut self.measures {
            measure.change.verdict = Verdict::NoEvidence;
        }
    }

    /// The totals that a gate watches and that have grown by more than the share `limit`: that of the main event,
    /// and wall time. Each is a regression if it is significant.
    pub fn above(&self, limit: f64) -> Vec<&Change> {
        let is_gated = |it: &&Measure| it.figure == Figure::WallTime && gates_wall_time(&self.main.event);
        let wall = self.measures.iter().filter(is_gated).map(|measure| &measure.change);
        let totals = [&self.main.total].into_iter().chain(wall);
        totals.filter(|change| change.difference() > limit * change.before).collect()
    }
}
