//! The rates of false alarms and of misses, on simulated runs whose truth is known.
//!
//! A simulated program has functions whose weights fall off by Zipf's law. In each run the machine is slower or
//! faster for all of them, each function varies a little by itself, and then samples are drawn.

use super::costs::{Cost, Costs, Sum};
use super::*;
use calor_profile::{Event, Unit};
use fastrand::Rng;
use std::sync::Arc;

const PERIOD_NS: f64 = 250_000.0;
/// The samples of a run of one second.
const SAMPLES: f64 = 4000.0;
/// The function that is changed. It is not the hottest.
const CHANGED: usize = 2;
const FUNCTION_SPREAD: f64 = 0.05;

/// The relative standard deviation of a machine's speed between runs, and how much of it lasts to the next.
#[derive(Clone, Copy)]
struct Machine {
    spread: f64,
    persistence: f64,
    /// The chance that a neighbour slows a run by up to a half. Apart from that, it is the chance that the changed
    /// function, which runs in one short phase, takes up to twice as long.
    bursts: f64,
}

const QUIET: Machine = Machine { spread: 0.03, persistence: 0.0, bursts: 0.0 };
const BUSY: Machine = Machine { spread: 0.08, persistence: 0.5, bursts: 0.0 };
const VERY_BUSY: Machine = Machine { spread: 0.14, persistence: 0.5, bursts: 0.0 };
const BURSTY: Machine = Machine { spread: 0.05, persistence: 0.5, bursts: 0.25 };

struct Simulation {
    random: Rng,
    machine: Machine,
    /// The logarithm of the machine's slowness in the latest run.
    slowness: f64,
    /// The time in seconds. Each run takes one.
    clock: u64,
    /// Each function's name and its share of the program.
    functions: Vec<(Arc<str>, f64)>,
    /// Callers and callees.
    calls: Arc<[(Arc<str>, Arc<str>)]>,
}

impl Simulation {
    fn new(machine: Machine, functions: usize) -> Self {
        let sum: f64 = (1..=functions).map(|rank| 1.0 / rank as f64).sum();
        let function = |index: usize| (format!("f{index}").into(), 1.0 / (index + 1) as f64 / sum);
        Self {
            random: Rng::with_seed(18),
            machine,
            slowness: 0.0,
            clock: 0,
            calls: Arc::new([]),
            functions: (0..functions).map(function).collect(),
        }
    }

    /// By the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    fn poisson(&mut self, mean: f64) -> f64 {
        if mean > 30.0 {
            return (mean + mean.sqrt() * self.normal()).round().max(0.0);
        }
        let (floor, mut product, mut count) = ((-mean).exp(), self.random.f64(), 0.0);
        while product > floor {
            product *= self.random.f64();
            count += 1.0;
        }
        count
    }

    /// A factor of up to `max`, as often as the machine has bursts.
    fn burst(&mut self, max: f64) -> f64 {
        if self.random.f64() < self.machine.bursts { 1.0 + (max - 1.0) * self.random.f64() } else { 1.0 }
    }

    /// The next run, in which one function has gained this share of the whole program.
    fn run(&mut self, gain: f64) -> RunSummary {
        self.run_with(|index, share| if index == CHANGED { share + gain } else { share })
    }

    /// The next run, given each function's share from its number and its usual share.
    fn run_with(&mut self, share_of: impl Fn(usize, f64) -> f64) -> RunSummary {
        let Machine { spread, persistence, .. } = self.machine;
        self.slowness =
            persistence * self.slowness + (1.0 - persistence.powi(2)).sqrt() * spread * self.normal();
        let slowness = self.slowness.exp() * self.burst(1.5);
        let (mut functions, mut total) = (Vec::new(), Sum::default());
        for index in 0..self.functions.len() {
            let (name, share) = self.functions[index].clone();
            let in_phase = if index == CHANGED { self.burst(2.0) } else { 1.0 };
            let factor = slowness * in_phase * (FUNCTION_SPREAD * self.normal()).exp();
            let weight = PERIOD_NS * self.poisson(SAMPLES * share_of(index, share) * factor);
            if weight > 0.0 {
                let sum = Sum { weight, variance: weight * PERIOD_NS, kernel: 0.0 };
                functions.push(Cost { name, self_weight: sum, with_callees: sum, ..Cost::default() });
                total.add(sum);
            }
        }
        self.clock += 1;
        let event = Event::new("cpu-clock", Unit::Nanoseconds);
        RunSummary {
            facts: calor_profile::Run { finished: true, started_at: self.clock, ..Default::default() },
            events: vec![Costs {
                event,
                total,
                is_total_measured: true,
                functions,
                calls: self.calls.clone(),
            }],
            ..RunSummary::default()
        }
    }

    /// `diff` of sides that took turns, each with its gain.
    fn diff(&mut self, runs: usize, gains: [f64; 2]) -> Report {
        let (before, after): (Vec<_>, Vec<_>) =
            (0..runs).map(|_| (self.run(gains[0]), self.run(gains[1]))).unzip();
        Sides::new([&before, &after]).report().unwrap()
    }

    /// `diff` of five runs a side that took turns, where the side after has other shares.
    fn diff_with(&mut self, share_of: impl Fn(usize, f64) -> f64) -> Report {
        let (before, after): (Vec<_>, Vec<_>) =
            (0..5).map(|_| (self.run(0.0), self.run_with(&share_of))).unzip();
        Sides::new([&before, &after]).report().unwrap()
    }

    /// `diff` of five runs before, and then five after.
    fn diff_apart(&mut self, gain: f64) -> Report {
        let [before, after] = [0.0, gain].map(|gain| Vec::from_iter((0..5).map(|_| self.run(gain))));
        Sides::new([&before, &after]).report().unwrap()
    }

    /// `compare`, with time for so many pairs.
    fn compare(&mut self, max_pairs: usize, gain: f64, limit: Option<f64>) -> Report {
        let mut runs = [Vec::new(), Vec::new()];
        loop {
            for order in next_two_pairs(self.random.bool()) {
                for side in order {
                    runs[side].push(self.run(gain * side as f64));
                }
                let runs = [&runs[0][..], &runs[1][..]];
                let stop = if runs[0].len() == max_pairs { SeriesEnd::OutOfTime } else { SeriesEnd::Early };
                if stop == SeriesEnd::OutOfTime || is_clear(runs, limit) {
                    return Sides { design: Design::Pairs(stop), ..Sides::new(runs) }.report().unwrap();
                }
            }
        }
    }
}

fn rate(reports: &[Report], happened: impl Fn(&Report) -> bool) -> f64 {
    reports.iter().filter(|report| happened(report)).count() as f64 / reports.len() as f64
}

fn is_found(report: &Report) -> bool {
    report.main.total.verdict == Verdict::Grown && is_explained(report)
}

fn is_explained(report: &Report) -> bool {
    let first = words::ranked(&report.main)[0];
    first.name == format!("f{CHANGED}") && first.is_significant()
}

fn blames_another_function(report: &Report) -> bool {
    report.main.functions.iter().any(|it| it.is_significant() && it.name != format!("f{CHANGED}"))
}

#[track_caller]
fn assert_few_false_alarms(reports: &[Report]) {
    let of_total = rate(reports, |report| report.main.total.is_significant());
    let of_functions = rate(reports, |report| report.main.functions.iter().any(Change::is_significant));
    assert!(of_total <= 0.05 && of_functions <= 0.05, "{of_total} of the total, {of_functions} of functions");
}

#[test]
fn an_unchanged_program_raises_few_false_alarms() {
    for machine in [QUIET, VERY_BUSY, BURSTY] {
        for runs in [1, 2, 5] {
            let mut simulation = Simulation::new(machine, 20);
            assert_few_false_alarms(&Vec::from_iter((0..2000).map(|_| simulation.diff(runs, [0.0; 2]))));
        }
    }
}

#[test]
fn a_drift_between_sides_that_did_not_take_turns_is_no_change() {
    for machine in [BUSY, VERY_BUSY] {
        let mut simulation = Simulation::new(machine, 20);
        assert_few_false_alarms(&Vec::from_iter((0..2000).map(|_| simulation.diff_apart(0.0))));
    }
    let mut simulation = Simulation::new(QUIET, 20);
    let reports = Vec::from_iter((0..200).map(|_| simulation.diff_apart(0.3)));
    assert!(rate(&reports, is_found) >= 0.95, "{}", rate(&reports, is_found));
}

#[test]
fn a_step_of_the_machines_speed_between_two_sides_is_no_change() {
    let mut simulation = Simulation::new(QUIET, 20);
    let stepped = (0..1000).map(|_| {
        let step = (0.04 * simulation.normal()).exp();
        let [before, after] = [1.0, step]
            .map(|speed| Vec::from_iter((0..5).map(|_| simulation.run_with(|_, share| share * speed))));
        Sides::new([&before, &after]).report().unwrap()
    });
    assert_few_false_alarms(&Vec::from_iter(stepped));
}

#[test]
fn the_unchanged_functions_take_a_very_busy_machine_out_of_the_total() {
    for machine in [VERY_BUSY, BURSTY] {
        let mut simulation = Simulation::new(machine, 200);
        let reports = Vec::from_iter((0..300).map(|_| simulation.diff(5, [0.0, 0.3])));
        assert!(rate(&reports, is_found) >= 0.95, "{}", rate(&reports, is_found));
        assert!(rate(&reports, |report| report.main.reference_share.is_some()) > 0.1);
        let reports = Vec::from_iter((0..100).map(|_| simulation.compare(25, 0.1, None)));
        assert!(rate(&reports, is_found) >= 0.9, "{}", rate(&reports, is_found));
    }
}

#[test]
fn a_change_that_slows_everything_alike_is_still_found() {
    let mut simulation = Simulation::new(BUSY, 200);
    let reports = Vec::from_iter((0..300).map(|_| simulation.diff_with(|_, share| 1.3 * share)));
    let found = rate(&reports, |report| report.main.total.verdict == Verdict::Grown);
    assert!(found >= 0.95, "{found}");
}

#[test]
fn work_that_moves_from_many_callers_into_their_callee_is_no_change_of_the_total() {
    let mut simulation = Simulation::new(VERY_BUSY, 200);
    let is_caller = |index: usize| index % 2 == 1;
    let callers = || simulation.functions.iter().enumerate().filter(|&(index, _)| is_caller(index));
    let moved: f64 = callers().map(|(_, (_, share))| 0.2 * share).sum();
    simulation.calls = callers().map(|(_, (name, _))| (name.clone(), format!("f{CHANGED}").into())).collect();
    let reports = Vec::from_iter((0..300).map(|_| {
        simulation.diff_with(|index, share| match index {
            CHANGED => share + moved,
            _ if is_caller(index) => 0.8 * share,
            _ => share,
        })
    }));
    assert!(rate(&reports, is_explained) >= 0.5, "{}", rate(&reports, is_explained));
    let alarms = rate(&reports, |report| report.main.total.is_significant());
    assert!(alarms <= 0.05, "{alarms}");
}

#[test]
fn thousands_of_functions_raise_no_more_false_alarms() {
    for runs in [1, 5] {
        let mut simulation = Simulation::new(BUSY, 2000);
        assert_few_false_alarms(&Vec::from_iter((0..60).map(|_| simulation.diff(runs, [0.0; 2]))));
    }
}

#[test]
fn five_runs_a_side_find_30_percent_among_thousands_of_functions() {
    let mut simulation = Simulation::new(BUSY, 2000);
    let reports = Vec::from_iter((0..60).map(|_| simulation.diff(5, [0.0, 0.3])));
    assert!(rate(&reports, is_found) >= 0.95, "{}", rate(&reports, is_found));
}

#[test]
fn one_run_a_side_names_the_function_where_the_total_cannot_tell() {
    let mut simulation = Simulation::new(BUSY, 200);
    let reports = Vec::from_iter((0..200).map(|_| simulation.diff(1, [0.0, 0.2])));
    assert!(rate(&reports, is_explained) >= 0.95, "{}", rate(&reports, is_explained));
    assert!(rate(&reports, |report| report.main.total.verdict == Verdict::CannotTell) >= 0.9);
}

#[test]
fn a_large_fix_is_found_with_three_runs_and_no_other_function_is_blamed() {
    for functions in [3, 200] {
        let mut simulation = Simulation::new(VERY_BUSY, functions);
        let reports = Vec::from_iter((0..300).map(|_| simulation.diff(3, [2.0, 0.0])));
        let is_faster =
            |report: &Report| report.main.total.verdict == Verdict::Shrunk && is_explained(report);
        assert!(rate(&reports, is_faster) >= 0.95, "{}", rate(&reports, is_faster));
        assert!(
            rate(&reports, blames_another_function) <= 0.05,
            "{}",
            rate(&reports, blames_another_function)
        );
    }
}

#[test]
fn stopping_when_the_verdict_is_clear_raises_few_false_alarms() {
    for (machine, max_pairs, trials) in
        [(QUIET, 25, 1000), (VERY_BUSY, 25, 1000), (BURSTY, 25, 1000), (BUSY, 150, 200)]
    {
        let mut simulation = Simulation::new(machine, 10);
        assert_few_false_alarms(&Vec::from_iter(
            (0..trials).map(|_| simulation.compare(max_pairs, 0.0, None)),
        ));
    }
}

#[test]
fn compare_finds_10_percent_in_a_minute_with_the_right_function_first() {
    for (machine, max_mean_pairs) in [(QUIET, 12.0), (BUSY, 25.0)] {
        let mut simulation = Simulation::new(machine, 200);
        let reports = Vec::from_iter((0..100).map(|_| simulation.compare(25, 0.1, None)));
        assert!(rate(&reports, is_found) >= 0.9, "{}", rate(&reports, is_found));
        assert!(
            rate(&reports, blames_another_function) <= 0.05,
            "{}",
            rate(&reports, blames_another_function)
        );
        let mean_pairs = reports.iter().map(|report| report.runs[0] as f64).sum::<f64>() / 100.0;
        assert!(mean_pairs < max_mean_pairs, "{mean_pairs}");
    }
}

#[test]
fn a_gate_that_stops_early_passes_what_is_below_its_limit_and_fails_what_is_above() {
    let fails = |report: &Report| report.is_regression(0.05);
    let mut simulation = Simulation::new(QUIET, 10);
    let below = Vec::from_iter((0..300).map(|_| simulation.compare(25, 0.025, Some(0.05))));
    let above = Vec::from_iter((0..300).map(|_| simulation.compare(25, 0.1, Some(0.05))));
    assert!(rate(&below, fails) <= 0.05 && rate(&above, fails) >= 0.95, "{}", rate(&below, fails));
}

#[test]
fn wall_time_that_a_crowded_machine_stretches_does_not_stop_the_runs_before_cpu_time_is_clear() {
    let mut simulation = Simulation::new(BUSY, 10);
    for (stretch, is_enough) in [(3.0, false), (30.0, true)] {
        let mut runs = [0.0, 0.0].map(|gain| Vec::from_iter((0..10).map(|_| simulation.run(gain))));
        let sides = Sides { design: Design::Pairs(SeriesEnd::Early), ..Sides::new([&runs[0], &runs[1]]) };
        let ConfidenceInterval { low, high } = sides.report().unwrap().main.total.interval;
        let longer_ns = (stretch * high.max(-low)) as u64;
        for (side, added_ns) in runs.iter_mut().zip([0, longer_ns]) {
            for run in side {
                run.wall_ns = Some(3_000_000_000 + added_ns);
            }
        }
        assert_eq!(is_clear([&runs[0], &runs[1]], None), is_enough, "{stretch}");
    }
}
