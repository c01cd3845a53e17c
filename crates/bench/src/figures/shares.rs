//! The table of threads' shares against their own CPU clocks.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../programs");
const ROUNDS: usize = 3;

/// The cases of `programs/clocks.c`, each with its title and the command that it runs under.
const CASES: [(&str, &str, &[&str]); 5] = [
    ("threads", "Four threads of one name, mostly in the kernel", &[]),
    ("backends", "The same as processes", &[]),
    ("spawner", "A thread that starts threads of 200 µs", &[]),
    ("slow-spawner", "The same with 3 ms, on one CPU", &["taskset", "-c", "0"]),
    ("build", "200 processes of 1 ms beside a long one", &[]),
];

/// The largest error of any one thread, and the share of threads that could not be told apart, in points.
fn errors(printed: &str, folded: &str) -> Result<[f64; 2]> {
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
    Ok([100.0 * worst, 100.0 * share("0")])
}

pub fn shares(bench: &Bench) -> Result<()> {
    heading(
        "Shares against threads' own clocks: the worst error of three runs in points (3), and the share of unknown threads",
        &["Program", "Root", "An ordinary user", "Without perf events"],
    );
    for name in ["clocks", "as_nobody", "without_perf"] {
        bench.output(&words(&["gcc", "-O2", "-pthread", &format!("{PROGRAMS}/{name}.c"), "-o", name]))?;
    }
    // An ordinary user may not be able to reach the build folder.
    std::fs::copy(&bench.calor, bench.folder.join("calor"))?;
    std::fs::set_permissions(&bench.folder, std::fs::Permissions::from_mode(0o777))?;
    let is_root = nix::unistd::geteuid().is_root();
    let user: &[&str] = if is_root { &["./as_nobody"] } else { &[] };
    let ways = [is_root.then(Vec::new), Some(user.to_vec()), Some([user, &["./without_perf"]].concat())];

    for (case, title, wrapper) in CASES {
        let mut cells = vec![title.to_owned()];
        for way in &ways {
            let Some(way) = way else {
                cells.push("needs root".into());
                continue;
            };
            let record =
                [way, &["./calor", "record", "-o", "shares.calor", "--"][..], wrapper, &["./clocks", case]];
            let (mut worst, mut most_unknown) = (0.0f64, 0.0f64);
            for _ in 0..ROUNDS {
                let printed = bench.output(&words(&record.concat()))?;
                let folded = bench.output(&bench.calor(&[
                    "export",
                    "--format",
                    "folded",
                    "--threads",
                    "shares.calor",
                ]))?;
                let [error, unknown] = errors(&printed, &folded)?;
                (worst, most_unknown) = (worst.max(error), most_unknown.max(unknown));
                std::fs::remove_file(bench.folder.join("shares.calor"))?;
            }
            cells.push(judged(format!("{worst:.1}, {most_unknown:.0}%"), worst <= 3.0));
        }
        row(&cells);
    }
    Ok(())
}
