//! The tables about stacks that the kernel's copy does not hold, and about crowds of threads.

use super::{heading, judged, median, row};
use crate::run::{Bench, SampleCounts, words};
use crate::stacks::Stacks;
use crate::ways::{TITLES, Way, cells};
use crate::workloads::source;
use anyhow::Result;

const SEEDS: u32 = 20;

/// Samples in the last functions of some routes.
#[derive(Default)]
struct RouteCounts {
    whole: u64,
    cut: u64,
    wrong: u64,
}

impl RouteCounts {
    /// Adds the last recording. A route is the true stack from `main`, and ends in a function of its own.
    fn add<'a>(&mut self, bench: &Bench, routes: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let stacks = Stacks::of_calor(bench)?;
        for route in routes {
            let leaf = route.rsplit(';').next().unwrap_or(route);
            // The frames up to the leaf, or none if the stack lacks it.
            let outer = |stack: &str| {
                let frames: Vec<_> = stack.split(';').collect();
                frames.iter().position(|&frame| frame == leaf).map(|end| frames[..=end].join(";"))
            };
            let is_whole = |shown: String| !shown.starts_with("[cut]") && shown.ends_with(route);
            let is_cut = |shown: String| {
                shown
                    .strip_prefix("[cut];")
                    .is_some_and(|rest| route.ends_with(rest) || rest.ends_with(route))
            };
            let whole = stacks.count(|stack| outer(stack).is_some_and(is_whole));
            let cut = stacks.count(|stack| outer(stack).is_some_and(is_cut));
            self.wrong += stacks.count(|stack| outer(stack).is_some()) - whole - cut;
            (self.whole, self.cut) = (self.whole + whole, self.cut + cut);
        }
        Ok(())
    }

    fn cell(&self) -> String {
        let whole = 100.0 * self.whole as f64 / (self.whole + self.cut + self.wrong) as f64;
        judged(format!("{whole:.1}%, {}", self.wrong), whole >= 97.0 && self.wrong == 0)
    }
}

pub fn deep(bench: &Bench) -> Result<()> {
    heading("Deep stacks: whole (97%), and wrong (none)", &[&["Program"], &TITLES[..]].concat());
    let ways = Way::all(bench)?;
    let build = |name: &str, output: &str, flag: &str| {
        bench.output(&words(&["gcc", "-O2", "-pthread", flag, &source(name), "-o", output]))
    };
    build("hard.c", "hard", "-fomit-frame-pointer")?;
    let turns = ["a", "b"].map(|it| format!("main;caller_{it};{}leaf_{it}", "descend;".repeat(500)));
    let turns = turns.each_ref().map(String::as_str);
    let cases: [(&str, &[&str], &[&str]); 4] = [
        ("Two callers above 500 frames, taking turns every 50 µs", &["./turns", "50", "2000"], &turns),
        ("The same every 10 ms", &["./turns", "10000", "2000"], &turns),
        ("Untouched pages", &["./hard", "array-above"], &["main;array_above;leaf"]),
        (
            "An alternate signal stack",
            &["./hard", "alternate-stack"],
            &["main;signalled;interrupted;__restore_rt;handler"],
        ),
    ];
    for (title, command, routes) in cases {
        row(&cells(title, &ways, |way| {
            let mut counts = RouteCounts::default();
            way.record(bench, command)?;
            counts.add(bench, routes.iter().copied())?;
            Ok(counts.cell())
        })?);
    }
    for seed in 0..SEEDS {
        build("known_stacks.c", &format!("known{seed}"), &format!("-DSEED={seed}"))?;
    }
    row(&cells(&format!("{SEEDS} generated programs"), &ways, |way| {
        let mut counts = RouteCounts::default();
        for seed in 0..SEEDS {
            let routes = way.record(bench, &[&format!("./known{seed}"), "500"])?;
            counts.add(bench, routes.lines())?;
        }
        Ok(counts.cell())
    })?);

    bench.output(&words(&["install", "-m", "644", &source("inlined.rs"), "."]))?;
    row(&cells("rustc on a small file, the median of nine", &ways, |way| {
        let mut shares = Vec::new();
        for _ in 0..9 {
            way.record(bench, &["rust/bin/rustc", "-O", "-g", "inlined.rs"])?;
            std::fs::remove_file(bench.folder.join("inlined"))?;
            shares.push(Stacks::of_calor(bench)?.percent(|stack| !stack.starts_with("[cut]")));
        }
        let whole = median(shares);
        Ok(judged(format!("{whole:.1}%"), whole >= 97.0))
    })?);
    deep_cost(bench)
}

/// The peer does what the last release did by default for a stack as steady as this one: after its first 64 samples it
/// copied 8 KB at 4000 Hz. It also read the outer frames from the process, which the peer is spared.
fn deep_cost(bench: &Bench) -> Result<()> {
    heading(
        "Time taken from a deep program",
        &["Live stack", "Unprofiled", "Calor", "An 8 KB copy (no less)"],
    );
    for (bytes, label) in [("131072", "128 KB"), ("1048576", "1 MB")] {
        let program = ["./stolen_time", bytes, "2000"];
        let record = |options: &[&str]| bench.calor(&[&["record"], options, &["--"], &program].concat());
        let commands =
            [words(&program), record(&[]), record(&["-s", "dwarf,8192", "--disable-callstack-expand"])];
        let mut shares = [const { Vec::new() }; 3];
        for _ in 0..5 {
            for (shares, command) in shares.iter_mut().zip(&commands) {
                shares.push(bench.output(command)?.trim().parse()?);
            }
        }
        let [none, ours, short] = shares.map(median);
        row(&[
            label.into(),
            format!("{none:.1}%"),
            judged(format!("{ours:.1}%"), ours <= short),
            format!("{short:.1}%"),
        ]);
    }
    Ok(())
}

pub fn crowd(bench: &Bench) -> Result<()> {
    heading(
        "Busy threads: samples taken, lost (1%), and CPU time covered",
        &[&["Threads"], &TITLES[..]].concat(),
    );
    let ways = Way::all(bench)?;
    bench.output(&words(&["gcc", "-O2", "-pthread", &source("crowd.c"), "-o", "crowd"]))?;
    for threads in ["8", "64", "500"] {
        row(&cells(threads, &ways, |way| {
            way.record(bench, &["./crowd", threads, "16000"])?;
            let SampleCounts { taken, lost } = bench.sample_counts()?;
            let lost = 100.0 * lost as f64 / (taken + lost) as f64;
            let covered = 100.0 * bench.info()?["cpu_time_covered"].as_f64().unwrap_or(0.0);
            Ok(judged(format!("{taken}, {lost:.1}%, {covered:.0}%"), lost < 1.0))
        })?);
    }
    Ok(())
}
