//! The table about Node.

use super::{heading, judged, median, row};
use crate::run::{Bench, words};
use crate::workloads::source;
use anyhow::Result;
use std::collections::HashMap;

const ROUNDS: usize = 5;

/// The shares of its time that `shares.cjs` is written to give its functions.
const SPLIT: [(&str, f64); 3] = [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)];

/// One function's percentage of the time, as each profiler has it.
#[derive(Default)]
struct Shares {
    calor: f64,
    v8: f64,
}

/// Each function's percentage of a script's time. A sample counts for the innermost of the script's own functions.
fn shares(bench: &Bench, file: &str, script: &str) -> Result<HashMap<String, f64>> {
    let mut weights = HashMap::<String, f64>::new();
    let text = std::fs::read_to_string(source(&format!("js/{script}")))?;
    let is_own = |frame: &&str| frame.contains(script) || text.contains(&format!("function {frame}("));
    for line in bench.output(&bench.calor(&["export", "--format", "folded", file]))?.lines() {
        let Some((stack, weight)) = line.rsplit_once(' ') else { continue };
        // V8 shows the collector apart from the function that needed it.
        if let Some(function) =
            stack.rsplit(';').find(is_own).filter(|_| !stack.contains("Heap::CollectGarbage"))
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
        &[
            "Node",
            "Program",
            "Alone",
            "With `--cpu-prof`",
            "With Calor",
            "Shares apart (3 points)",
            "From the known split: Calor / V8",
        ],
    );
    let bench = &bench.at(1000);
    let newest = std::env::var("CALOR_RUNTIMES").map(|folder| format!("{folder}/node"));
    for node in ["node".to_owned()].into_iter().chain(newest) {
        for (script, size) in [("shares.cjs", "200000"), ("words.cjs", "40")] {
            let path = source(&format!("js/{script}"));
            let alone = words(&[&node, &path, size]);
            let theirs = words(&[&node, "--cpu-prof", "--cpu-prof-name=v8.cpuprofile", &path, size]);
            let commands = [alone.clone(), theirs, bench.calor_record(&[], &alone)];
            let mut times = [const { Vec::new() }; 3];
            let mut means = HashMap::<String, Shares>::new();
            for _ in 0..ROUNDS {
                for (times, command) in times.iter_mut().zip(&commands) {
                    times.push(bench.timed(command)?.1.as_secs_f64());
                }
                for (function, share) in shares(bench, "profile.calor", script)? {
                    means.entry(function).or_default().calor += share / ROUNDS as f64;
                }
                for (function, share) in shares(bench, "v8.cpuprofile", script)? {
                    means.entry(function).or_default().v8 += share / ROUNDS as f64;
                }
            }
            let [alone, theirs, ours] = times.map(median);
            let slowdown = |time: f64| format!("{:+.1}%", 100.0 * (time / alone - 1.0));
            let gap = means.values().map(|it| (it.calor - it.v8).abs()).fold(0.0, f64::max);
            let error = |tool: fn(&Shares) -> f64| {
                let off = |(name, truth): (&str, f64)| (means.get(name).map_or(0.0, tool) - truth).abs();
                SPLIT.map(off).into_iter().fold(0.0, f64::max)
            };
            row(&[
                bench.output(&words(&[&node, "--version"]))?.trim().into(),
                script.into(),
                format!("{alone:.2} s"),
                slowdown(theirs),
                slowdown(ours),
                judged(format!("{gap:.1}"), gap <= 3.0),
                if script == "shares.cjs" {
                    format!("{:.1} / {:.1}", error(|it| it.calor), error(|it| it.v8))
                } else {
                    String::new()
                },
            ]);
        }
    }
    Ok(())
}
