//! The shares of functions in Python, Java and Go, against a known split and against each language's own profiler.

use super::python::PY_SPY;
use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::stacks::Stacks;
use crate::workloads::source;
use anyhow::{Result, ensure};
use std::collections::HashMap;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const MAX_POINTS: f64 = 3.0;

/// The weight of the stacks that have each function.
#[derive(Default)]
struct Totals(HashMap<String, f64>);

/// Calor tells a method's overloads apart by their places, as in `generate [JavaCompiler.java:1617]`.
fn without_place(frame: &str) -> &str {
    frame.split_once(" [").filter(|_| frame.contains(".java")).map_or(frame, |(name, _)| name)
}

impl Totals {
    /// Adds the stacks that have the function `base`.
    fn add(&mut self, stacks: &Stacks, base: &str) {
        for (stack, weight) in stacks.iter() {
            let mut frames: Vec<_> = stack.split(';').map(without_place).collect();
            frames.sort_unstable();
            frames.dedup();
            if frames.contains(&base) {
                for frame in frames {
                    *self.0.entry(frame.into()).or_default() += weight as f64;
                }
            }
        }
    }

    fn percent(&self, function: &str, base: &str) -> Result<f64> {
        ensure!(self.0.contains_key(function), "no stack has {function} and {base}");
        Ok(100.0 * self.0[function] / self.0[base])
    }
}

/// By weight, since Calor changes its rate.
fn folded(bench: &Bench, file: &str) -> Result<Stacks> {
    Ok(Stacks::parse(&bench.output(&bench.calor(&["export", "--format=folded", file]))?))
}

fn record(bench: &Bench, command: &[String]) -> Result<Stacks> {
    bench.output(&[bench.calor(&["record", "--"]), command.into()].concat())?;
    folded(bench, "profile.calor")
}

/// Both tools trace the program, so each has a run of its own.
fn with_py_spy(bench: &Bench, command: &[String]) -> Result<[Stacks; 2]> {
    // py-spy may fail as its program ends, when it has written its file.
    let spy = "\"$0\" record -r 500 -f raw -o spy.txt -- \"$@\" || true";
    bench.output(&[words(&["sh", "-c", spy, PY_SPY]), command.into()].concat())?;
    let names = bench.output(&words(&["sed", "-E", r"s/ \([^;]*\)//g", "spy.txt"]))?;
    Ok([record(bench, command)?, Stacks::parse(&names)])
}

/// `prefix` is what the launcher wants before an option of the virtual machine.
fn with_flight_recorder(
    bench: &Bench,
    launcher: &str,
    prefix: &str,
    arguments: &[String],
) -> Result<[Stacks; 2]> {
    let options = [
        "-XX:StartFlightRecording:filename=java.jfr,jdk.ExecutionSample#period=2ms",
        "-XX:FlightRecorderOptions:stackdepth=2048",
    ];
    let command = [&[launcher.into()], &options.map(|it| format!("{prefix}{it}"))[..], arguments].concat();
    let ours = record(bench, &command)?;
    let print = ["jfr", "print", "--events", "jdk.ExecutionSample", "--stack-depth", "2048", "java.jfr"];
    let mut theirs = String::new();
    for event in bench.output(&words(&print))?.split("stackTrace = [").skip(1) {
        let frames = event.lines().take_while(|line| line.trim() != "]");
        let names: Vec<_> = frames.filter_map(|line| Some(line.trim().split_once('(')?.0)).collect();
        theirs.push_str(&format!("{} 1\n", names.join(";")));
    }
    Ok([ours, Stacks::parse(&theirs)])
}

fn with_pprof(bench: &Bench, command: &[String]) -> Result<[Stacks; 2]> {
    Ok([record(bench, command)?, folded(bench, "go.pprof")?])
}

/// Prints each function's share of `base`, over several runs. `truth` is that share, where it is known.
fn compare(
    [title, peer, base]: [&str; 3],
    functions: &[&str],
    truth: Option<f64>,
    runs: usize,
    run: impl Fn() -> Result<[Stacks; 2]>,
) -> Result<()> {
    let mut totals = <[Totals; 2]>::default();
    for _ in 0..runs {
        for (totals, stacks) in totals.iter_mut().zip(run()?) {
            totals.add(&stacks, base);
        }
    }
    for function in functions {
        let [ours, theirs] = [totals[0].percent(function, base)?, totals[1].percent(function, base)?];
        let holds = (ours - truth.unwrap_or(theirs)).abs() <= MAX_POINTS;
        let short_name = function.rsplit('.').next().unwrap_or(function);
        let cells = [title.into(), format!("`{short_name}`"), judged(format!("{ours:.1}%"), holds)];
        row(&[&cells[..], &[format!("{theirs:.1}% ({peer})")]].concat());
    }
    Ok(())
}

pub fn peers(bench: &Bench) -> Result<()> {
    const SPLIT: Option<f64> = Some(75.0);
    heading("Shares in Python, Java and Go", &["Program", "Function", "Calor (3 points)", "The peer"]);
    let python = words(&["/usr/bin/python3", &source("python/split.py"), "4"]);
    compare(["Python, split 75 : 25", "py-spy", "spin"], &["heavy"], SPLIT, 1, || {
        with_py_spy(bench, &python)
    })?;
    let pandas = words(&[&format!("{ROOT}/target/pandas/bin/python"), &source("answers/orders.py")]);
    compare(["pandas", "py-spy", "<module>"], &["add_totals", "_find_and_load"], None, 3, || {
        with_py_spy(bench, &pandas)
    })?;

    let sources = ["Chains", "Native", "Split"].map(|name| source(&format!("java/{name}.java")));
    let javac = [words(&["-d", "classes"]), sources.into()].concat();
    let [compile, phases @ ..] = ["compile", "attribute", "enterTrees", "generate"]
        .map(|phase| format!("com.sun.tools.javac.main.JavaCompiler.{phase}"));
    let phases = phases.each_ref().map(String::as_str);
    compare(["javac", "JFR", &compile], &phases, None, 10, || {
        with_flight_recorder(bench, "javac", "-J", &javac)
    })?;
    let split = words(&["-cp", "classes", "Split", "5"]);
    compare(["Java, split 75 : 25", "JFR", "Split.main"], &["Split.heavy"], SPLIT, 1, || {
        with_flight_recorder(bench, "java", "", &split)
    })?;

    let build = "GOCACHE=$PWD/go-cache go build -o go-stacks \"$0\"";
    bench.output(&words(&["sh", "-c", build, &source("go/stacks.go")]))?;
    let split = words(&["./go-stacks", "split", "8000", "go.pprof"]);
    compare(["Go, split 75 : 25", "pprof", "main.main"], &["main.three"], SPLIT, 1, || {
        with_pprof(bench, &split)
    })?;
    let go_sources =
        format!("{}/src/cmd/compile/internal/ssa", bench.output(&words(&["go", "env", "GOROOT"]))?.trim());
    let gofmt = words(&["gofmt", "-cpuprofile", "go.pprof", "-l", &go_sources]);
    compare(["gofmt", "pprof", "main.processFile"], &["main.parse", "main.format"], None, 4, || {
        with_pprof(bench, &gofmt)
    })
}
