//! All that a comparison finds, and what a gate makes of it.

use super::change::{Change, Diff, Verdict};
use super::costs::NoiseKind;
use super::evidence::Flaw;
use super::run::RunSummary;
use super::sides::{Design, NoCommonEvent, SeriesEnd, Sides};
use super::totals::{Measure, gated_wall_time};
use super::{functions, reference, series};
use calor_profile::{Event, Role};

/// The tables of waits get this part of the chance of a false alarm that those of the main event have.
const CHANCE_FOR_WAITS: f64 = 0.3;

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
    /// The status with which every run has failed, if they have.
    pub failure_status: Option<i32>,
    /// How many runs each side has.
    pub runs: [usize; 2],
    /// How they came about.
    pub design: Design,
    /// Whether one side was over before the other began, which widens the margins.
    pub are_apart: bool,
    /// What the weights of each side were divided by.
    pub work: [f64; 2],
}

impl Sides<'_> {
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
        let waits =
            self.common_events().into_iter().find(|it| it.role == Role::Wait && event.role != Role::Wait);
        let mut report = Report {
            main: self.diff(event),
            waits: waits.map(|waits| self.diff(waits)),
            measures: self.measures(),
            flaws: self.flaws(),
            failure_status: self.failure_status(),
            runs: self.runs.map(<[RunSummary]>::len),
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
        let kind = NoiseKind::of(event);
        let series = series::gather(self, event);
        let tests = functions::FunctionTests::new(
            self,
            event,
            &series,
            if kind == NoiseKind::Wait { CHANCE_FOR_WAITS } else { 1.0 },
        );
        let mut diff = Diff {
            event: event.clone(),
            total: self.total(event),
            functions: tests.self_changes(),
            with_callees: tests.changes_with_callees(),
            own_code: if self.design == Design::Independent { Vec::new() } else { tests.own_code_changes() },
            reference_share: None,
        };
        // The functions' tests do not hold at a moment that was chosen for its results.
        if diff.total.verdict == Verdict::WithinNoise
            && kind == NoiseKind::Time
            && self.design != Design::Pairs(SeriesEnd::Early)
            && let Some(found) = reference::judge_total(self, &diff, &series)
        {
            let verdict = if found.interval.low > 0.0 { Verdict::Grown } else { Verdict::Shrunk };
            diff.total = Change { interval: found.interval, verdict, ..diff.total };
            diff.reference_share = Some(found.reference_share);
        }
        diff
    }
}

impl Report {
    fn withdraw_verdicts(&mut self) {
        for diff in [&mut self.main].into_iter().chain(&mut self.waits) {
            diff.with_callees.clear();
            diff.own_code.clear();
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
        let totals = [&self.main.total].into_iter().chain(gated_wall_time(&self.main.event, &self.measures));
        totals.filter(|change| change.difference() > limit * change.before).collect()
    }

    /// Whether a gate at that limit fails.
    pub fn is_regression(&self, limit: f64) -> bool {
        self.above(limit).iter().any(|change| change.is_significant())
    }
}
