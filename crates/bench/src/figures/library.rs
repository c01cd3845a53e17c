//! The tables about the in-process library.

use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, words};
use anyhow::{Context, Result};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Whole runs by the clock, so each tool's start and its work at the end count too.
pub fn heap(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 7;
    const HEAPTRACK_ROUNDS: usize = 3;
    heading(
        "Heap profiling",
        &[
            "Program",
            "Allocations a second",
            "Alone",
            "`--heap` adds (10%)",
            "heaptrack adds",
            "Of heaptrack's (1/5)",
        ],
    );
    let source = |name: &str| format!("{ROOT}/programs/{name}");
    let python = ["env", "PYTHONMALLOC=malloc", "/usr/bin/python3", &source("allocations.py")];
    let compiler = bench.output(&words(&["g++", "-print-prog-name=cc1plus"]))?;
    bench.output(&words(&["g++", "-E", &source("regex.cpp"), "-o", "regex.ii"]))?;
    // heaptrack follows neither exec nor fork, so it is given the program itself.
    for (name, setting, program) in [
        ("Python, every object from `malloc`", &python[..2], &python[2..]),
        ("g++", &[], &[compiler.trim(), "-quiet", "-O2", "regex.ii"]),
    ] {
        let tools =
            [Vec::new(), bench.calor(&["record", "--heap", "--"]), words(&["heaptrack", "-o", "heaptrack"])];
        let mut times = [const { Vec::new() }; 3];
        for round in 0..ROUNDS {
            let time = |tool: usize| {
                let line = [words(setting), tools[tool].clone(), words(program)].concat();
                bench.timed(&line).map(|(_, time)| time.as_secs_f64())
            };
            times[0].push(time(0)?);
            times[1].push(time(1)?);
            // heaptrack 1.4 dies on some programs.
            if round < HEAPTRACK_ROUNDS && times[2].len() == round {
                times[2].extend(time(2).inspect_err(|cause| eprintln!("{cause}")));
            }
        }
        // Each run is held against the plain one of its round, which met the same machine.
        let added = |tool: usize| {
            median(times[tool].iter().zip(&times[0]).map(|(with, alone)| with / alone - 1.0).collect())
        };
        let (ours, theirs, alone) =
            (added(1), (!times[2].is_empty()).then(|| added(2)), median(times[0].clone()));
        let info = bench.info()?;
        let count = info["events"].as_array().into_iter().flatten().find(|it| it["name"] == "alloc-count");
        let count =
            count.and_then(|event| event["weight"].as_f64()).context("the profile has no alloc-count")?;
        row(&[
            name.into(),
            format!("{:.1} million", count / alone / 1e6),
            format!("{alone:.1} s"),
            judged(format!("{:.1}%", 100.0 * ours), ours <= 0.10),
            theirs.map_or("fails".into(), |theirs| format!("{:.0}%", 100.0 * theirs)),
            theirs.map_or_else(String::new, |theirs| {
                if ours > 0.0 { fraction(ours, theirs, 5.0) } else { "below the noise".into() }
            }),
        ]);
    }
    Ok(())
}

pub fn markers(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 5;
    heading("A trace marker, called from C", &["While no capture runs (5 ns)", "During a capture"]);
    let folder = bench.calor.parent().context("calor is in no folder")?.display();
    bench.output(&words(&[
        "cc",
        "-O2",
        "-o",
        "markers",
        &format!("{ROOT}/programs/markers.c"),
        &format!("-I{ROOT}/crates/hidebug/include"),
        &format!("-L{folder}"),
        &format!("-Wl,-rpath,{folder}"),
        "-lohhidebug",
    ]))?;
    let mut costs = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        let printed = bench.output(&words(&["env", "CALOR_OUTPUT_DIR=.", "./markers"]))?;
        for (costs, line) in costs.iter_mut().zip(printed.lines()) {
            costs.push(line.parse()?);
        }
    }
    let [idle, busy] = costs.map(median);
    row(&[judged(format!("{idle:.1} ns"), idle < 5.0), format!("{:.1} µs", busy / 1e3)]);
    Ok(())
}
