//! What Python's frames cost, beside py-spy.

use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, words};
use crate::stacks::Stacks;
use anyhow::{Context, Result};

pub(super) const PY_SPY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/py-spy/bin/py-spy");
const ROUNDS: usize = 7;

/// What `cost.py` says of itself.
struct Run {
    seconds: f64,
    stops: f64,
}

fn run(bench: &Bench, command: &[String]) -> Result<Run> {
    let output = bench.output(command)?;
    let figures = output.lines().find_map(|line| line.strip_prefix("cost ")?.split_once(' '));
    let (seconds, stops) = figures.context("cost.py printed no figures")?;
    Ok(Run { seconds: seconds.parse()?, stops: stops.parse()? })
}

pub fn python(bench: &Bench) -> Result<()> {
    std::fs::copy(PY_SPY, bench.folder.join("py-spy"))?;
    let bench = &bench.for_ordinary_user()?;
    heading(
        "Python, under the defaults, as an ordinary user",
        &[
            "Callers",
            "Slowdown (10%)",
            "`py-spy --native`",
            "(1/4)",
            "Stacks a second (500)",
            "Whole stacks (99%)",
        ],
    );
    for depth in ["3", "30", "60"] {
        let program = words(&["/usr/bin/python3", "programs/python/cost.py", depth]);
        let calor = [bench.calor(&["record", "--"]), program.clone()].concat();
        // py-spy may fail as its program ends, when the figures are out already.
        let spy = "./py-spy record --native -f raw -o spy.txt -- \"$@\" || true";
        let py_spy = [words(&["sh", "-c", spy, "sh"]), program.clone()].concat();
        let (mut ours, mut theirs, mut rates) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (alone, recorded) = (run(bench, &program)?.seconds, run(bench, &calor)?);
            ours.push(100.0 * (recorded.seconds / alone - 1.0));
            rates.push(recorded.stops / recorded.seconds);
            theirs.push(100.0 * (run(bench, &py_spy)?.seconds / alone - 1.0));
        }
        let (ours, theirs, rate) = (median(ours), median(theirs), median(rates));
        let whole = Stacks::of_calor(bench)?.percent_whole();
        row(&[
            depth.into(),
            judged(format!("{ours:.1}%"), ours <= 10.0),
            format!("{theirs:.1}%"),
            fraction(ours, theirs, 4.0),
            judged(format!("{rate:.0}"), rate >= 500.0),
            judged(format!("{whole:.2}%"), whole >= 99.0),
        ]);
    }
    Ok(())
}
