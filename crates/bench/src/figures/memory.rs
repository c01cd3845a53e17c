//! What `record --heap` costs, beside heaptrack and memray, and how right it is.

mod accuracy;

use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, words};
use anyhow::{Context, Result};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const ROUNDS: usize = 7;
/// The other tools take several times as long.
const RIVAL_ROUNDS: usize = 3;
const MAX_SLOWDOWN: f64 = 0.10;
/// Calor's slowdown should be this many times smaller than a rival's.
const MIN_ADVANTAGE: f64 = 5.0;

struct Workload {
    name: &'static str,
    /// What goes before the tool, to set the environment.
    setting: Vec<String>,
    program: Vec<String>,
    /// The same program under memray, which runs only Python.
    under_memray: Option<Vec<String>>,
}

/// One way of running a workload, and the seconds that it took in each round.
struct Runs {
    command: Option<Vec<String>>,
    seconds: Vec<f64>,
}

impl Runs {
    fn new(workload: &Workload, command: Option<Vec<String>>) -> Self {
        Self {
            command: command.map(|command| [workload.setting.clone(), command].concat()),
            seconds: Vec::new(),
        }
    }

    fn run(&mut self, bench: &Bench) -> Result<()> {
        if let Some(command) = &self.command {
            self.seconds.push(bench.timed(command)?.1.as_secs_f64());
        }
        Ok(())
    }

    /// Each run is held against the plain one of its round, which met the same machine.
    fn slowdown(&self, alone: &Self) -> f64 {
        median(self.seconds.iter().zip(&alone.seconds).map(|(with, alone)| with / alone - 1.0).collect())
    }

    /// A rival's slowdown, and Calor's as a fraction of it.
    fn cells(&self, alone: &Self, ours: f64) -> [String; 2] {
        if self.seconds.is_empty() {
            return [if self.command.is_some() { "fails".into() } else { String::new() }, String::new()];
        }
        let theirs = self.slowdown(alone);
        let part = if ours > 0.0 { fraction(ours, theirs, MIN_ADVANTAGE) } else { "below the noise".into() };
        [format!("{:.0}%", 100.0 * theirs), part]
    }
}

fn workloads(bench: &Bench) -> Result<[Workload; 2]> {
    let script = format!("{ROOT}/programs/allocations.py");
    let memray = format!("{ROOT}/target/memray/bin/memray");
    let compiler = bench.output(&words(&["g++", "-print-prog-name=cc1plus"]))?;
    bench.output(&words(&["g++", "-E", &format!("{ROOT}/programs/regex.cpp"), "-o", "regex.ii"]))?;
    // heaptrack follows neither exec nor fork, so it is given the program itself.
    Ok([
        Workload {
            name: "Python, every object from `malloc`",
            setting: words(&["env", "PYTHONMALLOC=malloc"]),
            program: words(&["/usr/bin/python3", &script]),
            under_memray: Some(words(&[&memray, "run", "--native", "-q", "-f", "-o", "memray.bin", &script])),
        },
        Workload {
            name: "g++",
            setting: Vec::new(),
            program: words(&[compiler.trim(), "-quiet", "-O2", "regex.ii"]),
            under_memray: None,
        },
    ])
}

/// The number of blocks in the last recording.
fn allocations(bench: &Bench) -> Result<f64> {
    let info = bench.info()?;
    let event = info["events"].as_array().into_iter().flatten().find(|it| it["name"] == "alloc-count");
    event.and_then(|event| event["weight"].as_f64()).context("the profile has no alloc-count")
}

fn measure(bench: &Bench, workload: &Workload) -> Result<()> {
    let under = |tool: Vec<String>| Runs::new(workload, Some([tool, workload.program.clone()].concat()));
    let mut alone = under(Vec::new());
    let mut calor = under(bench.calor(&["record", "--heap", "--"]));
    let mut rivals =
        [under(words(&["heaptrack", "-o", "heaptrack"])), Runs::new(workload, workload.under_memray.clone())];
    for round in 0..ROUNDS {
        alone.run(bench)?;
        calor.run(bench)?;
        // heaptrack 1.4 dies on some programs. A rival that has failed is not tried again.
        for rival in rivals.iter_mut().filter(|rival| round < RIVAL_ROUNDS && rival.seconds.len() == round) {
            if let Err(cause) = rival.run(bench) {
                eprintln!("{cause}");
            }
        }
    }
    let (ours, seconds) = (calor.slowdown(&alone), median(alone.seconds.clone()));
    let mut cells = vec![
        workload.name.into(),
        format!("{:.1} million", allocations(bench)? / seconds / 1e6),
        format!("{seconds:.1} s"),
        judged(format!("{:.1}%", 100.0 * ours), ours <= MAX_SLOWDOWN),
    ];
    cells.extend(rivals.iter().flat_map(|rival| rival.cells(&alone, ours)));
    row(&cells);
    Ok(())
}

/// Whole runs by the clock, so each tool's start and its work at the end count too.
pub fn heap(bench: &Bench) -> Result<()> {
    heading(
        "Heap profiling",
        &[
            "Program",
            "Allocations a second",
            "Alone",
            "`--heap` adds (10%)",
            "heaptrack adds",
            "Of heaptrack's (1/5)",
            "`memray --native` adds",
            "Of memray's (1/5)",
        ],
    );
    for workload in workloads(bench)? {
        measure(bench, &workload)?;
    }
    accuracy::by_hooks(bench)?;
    accuracy::by_page_faults(bench)
}
