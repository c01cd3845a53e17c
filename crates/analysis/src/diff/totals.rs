//! The verdict on a whole run's figure. Each total is a test of its own.

use super::change::Change;
use super::costs::{Costs, NoiseKind, is_cpu_time};
use super::noise::{Noise, Test, mean, normal_quantile};
use super::run::RunSummary;
use super::sides::{Design, SeriesEnd, Sides};
use calor_profile::{Event, Synthetic, Unit};

/// The chance of a false alarm that a total's test is made for. It leaves room below one in twenty for the test
/// against the unchanged functions, and for noise that is not normally distributed.
const FALSE_ALARMS: f64 = 0.03;
/// The part of that which is spent on stopping early. The last look, when the time is up, gets the rest.
const EARLY_FALSE_ALARMS: f64 = 0.01;

/// The relative standard deviation that a shared machine gives the time of a run.
pub(super) const MACHINE_ALLOWANCE: f64 = 0.15;
/// The same for figures that hardly depend on the machine.
pub(super) const WORK_ALLOWANCE: f64 = 0.03;

/// Measured figures have no sampling error. These stand for the grain of their instruments.
const CLOCK_GRAIN_NS: f64 = 1000.0;
const MEMORY_GRAIN_BYTES: f64 = 4096.0;

/// A figure of the whole run that is measured beside the profile.
#[derive(Clone, Debug)]
pub struct Measure {
    /// What was measured.
    pub figure: Figure,
    /// How it has changed.
    pub change: Change,
}

/// What is measured beside a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    /// User and system time.
    CpuTime,
    /// The time from start to end.
    WallTime,
    /// The most resident memory of any one process.
    PeakMemory,
}

impl Figure {
    /// Its name in text.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuTime => "CPU time",
            Self::WallTime => "wall time",
            Self::PeakMemory => "peak memory",
        }
    }

    /// What it counts.
    pub fn unit(self) -> Unit {
        if self == Self::PeakMemory { Unit::Bytes } else { Unit::Nanoseconds }
    }

    fn of(self, run: &RunSummary) -> Option<u64> {
        match self {
            Self::CpuTime => run.cpu_ns,
            Self::WallTime => run.wall_ns,
            Self::PeakMemory => run.peak_bytes,
        }
    }
}

/// The change of wall time, if it was measured and counts for a gate on `event`. Hooks on allocations slow a program
/// down, so the time of a heap profile decides nothing.
pub(super) fn gated_wall_time<'a>(event: &Event, measures: &'a [Measure]) -> Option<&'a Change> {
    let wall = measures.iter().find(|measure| measure.figure == Figure::WallTime)?;
    (event.unit != Unit::Bytes).then_some(&wall.change)
}

fn allowance(kind: NoiseKind) -> f64 {
    if kind == NoiseKind::Work { WORK_ALLOWANCE } else { MACHINE_ALLOWANCE }
}

/// By what factor the totals of two lone runs must differ, sampling aside.
pub(super) fn allowed_factor(event: &Event) -> f64 {
    (normal_quantile(FALSE_ALARMS) * std::f64::consts::SQRT_2 * allowance(NoiseKind::of(event))).exp()
}

impl Sides<'_> {
    /// The total of an event that every run has.
    pub(super) fn total(&self, event: &Event) -> Change {
        let weights = self.each(|run, work| run.costs(event).map_or(0.0, |costs| costs.total.weight / work));
        let period =
            |costs: &Costs| if costs.is_total_measured { CLOCK_GRAIN_NS } else { costs.total.period() };
        let periods = self.each(|run, work| run.costs(event).map_or(0.0, period) / work);
        let kind = NoiseKind::of(event);
        let heavier = mean(&weights[0]).max(mean(&weights[1]));
        let noise = Noise {
            period: periods.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max),
            allowance: allowance(kind),
            explained: if kind == NoiseKind::Wait { self.delays().explained(heavier) } else { 0.0 },
        };
        self.judge_total("total", &weights, noise)
    }

    /// The figures that every run has.
    pub(super) fn measures(&self) -> Vec<Measure> {
        let mut measures = Vec::new();
        for figure in [Figure::CpuTime, Figure::WallTime, Figure::PeakMemory] {
            if self.all().any(|run| figure.of(run).is_none()) {
                continue;
            }
            let values = self.each(|run, work| figure.of(run).unwrap_or(0) as f64 / work);
            let period = CLOCK_GRAIN_NS / self.work[0].min(self.work[1]);
            let noise = match figure {
                Figure::CpuTime => Noise { period, allowance: MACHINE_ALLOWANCE, explained: 0.0 },
                Figure::WallTime => {
                    let explained = self.delays().explained(mean(&values[0]).max(mean(&values[1])));
                    Noise { period, allowance: MACHINE_ALLOWANCE, explained }
                }
                // A collector's timing moves the peak of memory as much as the machine moves time.
                Figure::PeakMemory => {
                    Noise { period: MEMORY_GRAIN_BYTES, allowance: MACHINE_ALLOWANCE, explained: 0.0 }
                }
            };
            measures.push(Measure { figure, change: self.judge_total(figure.name(), &values, noise) });
        }
        measures
    }

    fn judge_total(&self, name: &str, values: &[Vec<f64>; 2], noise: Noise) -> Change {
        self.change(name, values, noise.interval([&values[0], &values[1]], self.total_test()))
    }

    pub(super) fn total_test(&self) -> Test {
        match self.design {
            Design::Independent => self.unpaired(FALSE_ALARMS),
            Design::Pairs(SeriesEnd::Planned) => Test::Paired(FALSE_ALARMS),
            Design::Pairs(SeriesEnd::OutOfTime) => Test::Paired(FALSE_ALARMS - EARLY_FALSE_ALARMS),
            Design::Pairs(SeriesEnd::Early) => Test::Sequential(EARLY_FALSE_ALARMS),
        }
    }

    /// How much longer other programs may have held up one side than the other.
    pub(super) fn delays(&self) -> Delays {
        let sees_delays = self.all().all(|run| !run.facts.engine.stops_threads() && run.waits().is_some());
        let difference = if sees_delays {
            let waited = self
                .each(|run, work| run.waits().map_or(0.0, |it| it.weight_under(Synthetic::Preempted)) / work);
            (mean(&waited[1]) - mean(&waited[0])).abs()
        } else {
            // Where those waits are not recorded, a run may have waited for a CPU as long as it had one.
            let busy = self.each(|run, work| {
                let on_cpu = run.events.iter().find(|it| is_cpu_time(&it.event));
                run.cpu_ns.map_or(on_cpu.map_or(0.0, |it| it.total.weight), |ns| ns as f64) / work
            });
            mean(&busy[0]).min(mean(&busy[1]))
        };
        let durations = self.each(|run, work| run.facts.duration_ns as f64 / work);
        Delays { difference, duration: mean(&durations[0]).max(mean(&durations[1])) }
    }
}

/// The time that the sides waited for a CPU, which is the machine's doing and lengthens every wait.
pub(super) struct Delays {
    difference: f64,
    duration: f64,
}

impl Delays {
    /// How much of a change in `waited` nanoseconds they explain. More than the run's duration is the time of
    /// several threads, each of which may have been held up.
    pub fn explained(&self, waited: f64) -> f64 {
        let threads = if self.duration > 0.0 { (waited / self.duration).max(1.0) } else { 1.0 };
        self.difference * threads
    }
}
