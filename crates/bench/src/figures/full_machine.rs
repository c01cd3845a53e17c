//! How much longer a program takes that keeps every core busy, beside `perf record -g`.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::stacks::Stacks;
use crate::ways::{TITLES, Way};
use anyhow::Result;
use std::time::{Duration, Instant};

const MIN_ROUNDS: usize = 5;
/// In points, as are the targets.
const WANTED_MARGIN: f64 = 2.0;
const MAX_SLOWDOWN: f64 = 5.0;
const MAX_OVER_PERF: f64 = 2.0;
const MAX_WITHOUT_PERF_EVENTS: f64 = 10.0;

/// Runs its second argument in a new folder, and prints the seconds that it took. A profiler's start and end are left out.
const TIMED: &str = r#"TIMEFORMAT=%R; folder=$(mktemp -d -p .); cd "$folder"; export HOME=$PWD
{ time eval "$1" >/dev/null 2>&1; } 2>&1; status=$?; cd ..; rm -r "$folder"; exit $status"#;

/// The slowdowns of one tool, each against the unprofiled runs before and after its round.
#[derive(Default)]
struct Slowdowns(Vec<f64>);

impl Slowdowns {
    fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// Two standard errors.
    fn margin(&self) -> f64 {
        let (mean, count) = (self.mean(), self.0.len() as f64);
        2.0 * (self.0.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt()
    }

    fn text(&self) -> String {
        format!("{:.1}% ± {:.1}", self.mean(), self.margin())
    }
}

/// Each program's name and script. All that they read is in the bench's folder, which an ordinary user can reach.
fn programs(bench: &Bench) -> Result<Vec<(&'static str, String)>> {
    let go_sources = format!("{}/src/cmd/compile/", bench.output(&words(&["go", "env", "GOROOT"]))?.trim());
    let on_each_core = |command: &str| format!("seq $(nproc) | xargs -P 0 -I % {command}");
    let rustc =
        "../rust/bin/rustc --edition=2021 --crate-type=lib -Copt-level=1 --cap-lints=allow ../syntax/lib.rs";
    let objects = "$(cd ../programs && ls *.c | sed s/c$/o/)";
    Ok(vec![
        ("rustc", rustc.into()),
        ("`make -j`", format!("make -j$(nproc) VPATH=../programs CFLAGS='-O2 -g -DSEED=1' {objects} -i")),
        ("Node", on_each_core("node ../programs/json_zlib.mjs")),
        ("javac", on_each_core("javac -d % ../programs/java/{Chains,Native,Split}.java")),
        ("gofmt", format!("gofmt -l {go_sources}internal/ssa")),
    ])
}

fn measure(
    bench: &Bench,
    ways: &[Option<Way>; 3],
    name: &str,
    script: &str,
    allowed: Duration,
) -> Result<()> {
    let program = ["bash", "-c", TIMED, "bash", script];
    let seconds = |printed: String| printed.trim().parse::<f64>();
    let (mut ours, mut perf) = (<[Slowdowns; 3]>::default(), Slowdowns::default());
    bench.output(&words(&program))?;
    let (start, mut alone, mut least_whole) =
        (Instant::now(), vec![seconds(bench.output(&words(&program))?)?], 100.0f64);
    let is_unsure = |all: &[Slowdowns]| all.iter().any(|it| !it.0.is_empty() && it.margin() >= WANTED_MARGIN);
    while perf.0.len() < MIN_ROUNDS || start.elapsed() < allowed && is_unsure(&ours) {
        let mut times = [None; 3];
        for (time, way) in times.iter_mut().zip(ways) {
            let Some(way) = way else { continue };
            *time = Some(seconds(way.record(bench, &program)?)?);
            if perf.0.is_empty() {
                least_whole =
                    least_whole.min(Stacks::of_calor(bench)?.percent(|it| !it.starts_with("[cut]")));
            }
        }
        let under_perf = seconds(bench.output(&bench.perf_record(&["-g"], &words(&program)))?)?;
        let (before, after) = (alone[alone.len() - 1], seconds(bench.output(&words(&program))?)?);
        alone.push(after);
        let slowdown = |time: f64| 100.0 * (2.0 * time / (before + after) - 1.0);
        perf.0.push(slowdown(under_perf));
        for (slowdowns, time) in ours.iter_mut().zip(times) {
            slowdowns.0.extend(time.map(slowdown));
        }
    }
    let with_events = MAX_SLOWDOWN.max(perf.mean() + MAX_OVER_PERF);
    let mut cells =
        vec![name.into(), format!("{:.1} s", super::median(alone)), perf.0.len().to_string(), perf.text()];
    for (slowdowns, most) in ours.iter().zip([with_events, with_events, MAX_WITHOUT_PERF_EVENTS]) {
        cells.push(if slowdowns.0.is_empty() {
            "needs root".into()
        } else {
            judged(slowdowns.text(), slowdowns.mean() <= most)
        });
    }
    cells.push(judged(format!("{least_whole:.1}%"), least_whole >= 99.5));
    row(&cells);
    Ok(())
}

/// Each program takes turns until the margins are small enough, or for `allowed`.
pub fn full_machine(bench: &Bench, allowed: Duration) -> Result<()> {
    let columns =
        [&["Program", "Alone", "Rounds", "`perf record -g`"], &TITLES[..], &["Whole stacks (99.5%)"]]
            .concat();
    heading("A full machine: slowdown (5%, or 2 points over perf; 10% without perf events)", &columns);
    let ways = Way::all(bench)?;
    for (name, script) in programs(bench)? {
        measure(bench, &ways, name, &script, allowed)?;
    }
    Ok(())
}
