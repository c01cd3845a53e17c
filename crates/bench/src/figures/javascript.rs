//! The table about Node.

use super::{heading, judged, median, row};
use crate::run::{Bench, words};
use anyhow::Result;
use std::collections::HashMap;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../programs");
const ROUNDS: usize = 5;

/// For each script's function, the percentage of the main thread's scripts' time in which it was innermost.
fn shares(bench: &Bench, file: &str) -> Result<HashMap<String, f64>> {
    let mut weights = HashMap::<String, f64>::new();
    let scripts = bench.output(&bench.calor(&["report", "--csv", "--sort", "dso,func", file]))?;
    let own: Vec<_> =
        scripts.lines().filter_map(|line| line.split_once("js,")?.1.split(',').next()).collect();
    for line in bench.output(&bench.calor(&["export", "--format", "folded", file]))?.lines() {
        let Some((stack, weight)) = line.rsplit_once(' ') else { continue };
        // V8 shows the collector apart from the function that needed it.
        if let Some(function) = stack
            .rsplit(';')
            .find(|frame| own.contains(frame))
            .filter(|_| !stack.contains("Heap::CollectGarbage"))
        {
            *weights.entry(function.into()).or_default() += weight.parse::<f64>()?;
        }
    }
    let total: f64 = weights.values().sum();
    Ok(weights.into_iter().map(|(function, weight)| (function, 100.0 * weight / total)).collect())
}

pub fn javascript(bench: &Bench) -> Result<()> {
    heading(
        "JavaScript",
        &["Node", "Program", "Alone", "With `--cpu-prof`", "With Calor", "Shares apart (3 points)"],
    );
    let bench = &bench.at(1000);
    let newest = std::env::var("CALOR_RUNTIMES").map(|folder| format!("{folder}/node"));
    for node in ["node".to_owned()].into_iter().chain(newest) {
        for (script, size) in [("shares.cjs", "200000"), ("words.cjs", "40")] {
            let path = format!("{PROGRAMS}/js/{script}");
            let alone = words(&[&node, &path, size]);
            let theirs = words(&[&node, "--cpu-prof", "--cpu-prof-name=v8.cpuprofile", &path, size]);
            let commands = [alone.clone(), theirs, bench.calor_record(&[], &alone)];
            let (mut times, mut gaps) = ([const { Vec::new() }; 3], HashMap::<String, f64>::new());
            for _ in 0..ROUNDS {
                for (times, command) in times.iter_mut().zip(&commands) {
                    times.push(bench.timed(command)?.1.as_secs_f64());
                }
                for (file, sign) in [("profile.calor", 1.0), ("v8.cpuprofile", -1.0)] {
                    for (function, share) in shares(bench, file)? {
                        *gaps.entry(function).or_default() += sign * share / ROUNDS as f64;
                    }
                }
            }
            let [alone, theirs, ours] = times.map(median);
            let slowdown = |time: f64| format!("{:+.1}%", 100.0 * (time / alone - 1.0));
            let gap = gaps.into_values().map(f64::abs).fold(0.0, f64::max);
            row(&[
                bench.output(&words(&[&node, "--version"]))?.trim().into(),
                script.into(),
                format!("{alone:.2} s"),
                slowdown(theirs),
                slowdown(ours),
                judged(format!("{gap:.1}"), gap <= 3.0),
            ]);
        }
    }
    Ok(())
}
