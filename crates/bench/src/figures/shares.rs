//! The table of threads' shares against their own CPU clocks.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::ways::{TITLES, Way, cells};
use crate::workloads::source;
use anyhow::{Context, Result};
use std::collections::HashMap;

const ROUNDS: usize = 3;

/// The cases of `programs/clocks.c`, each with its title and the command that it runs under.
const CASES: [(&str, &str, &[&str]); 5] = [
    ("threads", "Four threads of one name, mostly in the kernel", &[]),
    ("backends", "The same as processes", &[]),
    ("spawner", "A thread that starts threads of 200 µs", &[]),
    ("slow-spawner", "The same with 3 ms, on one CPU", &["taskset", "-c", "0"]),
    ("build", "200 processes of 1 ms beside a long one", &[]),
];

/// How far a profile is from the clocks that its program printed, in points.
struct Errors {
    worst_thread: f64,
    /// The share of the threads that could not be told apart.
    unknown_threads: f64,
}

fn errors(printed: &str, folded: &str) -> Result<Errors> {
    let (mut weights, mut total) = (HashMap::<&str, f64>::new(), 0.0);
    for line in folded.lines() {
        let tid =
            line.split_once("(tid ").and_then(|(_, rest)| rest.split(')').next()).context("no thread")?;
        let weight: f64 = line.rsplit(' ').next().context("no weight")?.parse()?;
        *weights.entry(tid).or_default() += weight;
        total += weight;
    }
    let lines: Vec<Vec<&str>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    let (all, threads) = lines.split_last().context("the program printed nothing")?;
    let share = |tid: &str| weights.get(tid).unwrap_or(&0.0) / total;
    let mut worst = 0.0f64;
    for thread in threads {
        let truth = thread[2].parse::<f64>()? / all[2].parse::<f64>()?;
        worst = worst.max((share(thread[1]) - truth).abs());
    }
    Ok(Errors { worst_thread: 100.0 * worst, unknown_threads: 100.0 * share("0") })
}

pub fn shares(bench: &Bench) -> Result<()> {
    heading(
        "Shares against threads' own clocks: the worst error of three runs in points (3), and the share of unknown threads",
        &[&["Program"], &TITLES[..]].concat(),
    );
    bench.output(&words(&["gcc", "-O2", "-pthread", &source("clocks.c"), "-o", "clocks"]))?;
    let ways = Way::all(bench)?;
    for (case, title, wrapper) in CASES {
        row(&cells(title, &ways, |way| {
            let (mut worst, mut max_unknown) = (0.0f64, 0.0f64);
            for _ in 0..ROUNDS {
                let printed = way.record(bench, &[wrapper, &["./clocks", case]].concat())?;
                let folded = bench.output(&bench.calor(&["export", "--format", "folded", "--threads"]))?;
                let errors = errors(&printed, &folded)?;
                worst = worst.max(errors.worst_thread);
                max_unknown = max_unknown.max(errors.unknown_threads);
            }
            Ok(judged(format!("{worst:.1}, {max_unknown:.0}%"), worst <= 3.0))
        })?);
    }
    Ok(())
}
