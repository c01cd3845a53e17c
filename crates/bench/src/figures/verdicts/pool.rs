//! Recordings of real programs, as they are and made slower by a known amount.

use super::super::median;
use crate::run::{Bench, words};
use anyhow::{Context, Result};
use calor_analysis::diff::RunSummary;
use calor_profile::Detail;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../programs");
/// The function that is made slower.
pub const CHANGED: &str = "added_work";
/// Its share of the program before the change.
const BASE_SHARE: f64 = 0.1;
/// The changes, in percent of the whole program.
const CHANGES: [u32; 3] = [0, 10, 30];
/// Five runs a side of an unchanged program take ten.
const MIN_ROUNDS: usize = 10;
/// The steps of added work that are timed to learn their speed.
const TRIAL_STEPS: f64 = 5e8;

/// A program that runs for about a second.
pub struct Program {
    pub name: &'static str,
    command: Vec<String>,
}

/// Builds the library that slows the programs down, and lists them.
pub fn programs(bench: &Bench) -> Result<Vec<Program>> {
    let source = |name: &str| format!("{PROGRAMS}/{name}");
    bench.output(&words(&[
        "cc",
        "-O2",
        "-shared",
        "-fPIC",
        "-o",
        "added_work.so",
        &source("added_work.c"),
    ]))?;
    let program = |name, command: &[&str]| Program { name, command: words(command) };
    Ok(vec![
        program("g++", &["g++", "-fsyntax-only", &source("regex.cpp")]),
        program("python", &["/usr/bin/python3", &source("json_regex.py"), "30"]),
        program("node", &["node", &source("json_zlib.mjs"), "40"]),
    ])
}

impl Program {
    /// The program's command for each of the changes.
    pub fn variants(&self, bench: &Bench) -> Result<[Vec<String>; 3]> {
        let with_steps = |steps: f64, command: &[String]| {
            let preload = format!("LD_PRELOAD={}", bench.folder.join("added_work.so").display());
            [&words(&["env", &preload, &format!("ADDED_WORK_STEPS={steps:.0}")]), command].concat()
        };
        let cpu_time = |command: Vec<String>| {
            bench.output(&[bench.calor(&["record", "--"]), command].concat())?;
            bench.info()?["cpu_time_ns"].as_f64().context("no CPU time")
        };
        // How many steps take as long as the program.
        let mut steps = Vec::new();
        for _ in 0..3 {
            let step_ns = cpu_time(with_steps(TRIAL_STEPS, &words(&["true"])))? / TRIAL_STEPS;
            steps.push(cpu_time(self.command.clone())? / step_ns);
        }
        let whole = median(steps) / (1.0 - BASE_SHARE);
        Ok(CHANGES
            .map(|percent| with_steps(whole * (BASE_SHARE + f64::from(percent) / 100.0), &self.command)))
    }
}

/// Runs that were made next to each other.
pub struct Round {
    pub unchanged: RunSummary,
    pub plus_10: RunSummary,
    /// Every other round has one.
    pub plus_30: Option<RunSummary>,
}

fn file(folder: &Path, round: usize, percent: u32) -> std::path::PathBuf {
    folder.join(format!("{round}-{percent}.calor"))
}

/// Records rounds into a new folder for about so long, with Calor's defaults.
pub fn record(bench: &Bench, variants: &[Vec<String>; 3], folder: &Path, time: Duration) -> Result<()> {
    fs::create_dir_all(folder)?;
    let (start, mut round) = (Instant::now(), 0);
    while round < MIN_ROUNDS || start.elapsed() < time {
        let mut order = vec![0, 1];
        fastrand::shuffle(&mut order);
        if round % 2 == 0 {
            // Next to the unchanged run, as if those two alone took turns.
            order.insert(if order[0] == 0 { 0 } else { 2 }, 2);
        }
        for variant in order {
            let path = file(folder, round, CHANGES[variant]);
            let record = bench.calor(&["record", "-o", &path.to_string_lossy(), "--"]);
            bench.output(&[record, variants[variant].clone()].concat())?;
        }
        round += 1;
    }
    Ok(())
}

/// Reads the rounds in a folder, as `calor compare` reads its runs.
pub fn read(folder: &Path) -> Result<Vec<Round>> {
    let run = |round, percent| -> Result<Option<RunSummary>> {
        let path = file(folder, round, percent);
        if !path.exists() {
            return Ok(None);
        }
        let profile = calor_store::Reader::new(fs::File::open(&path)?)?.read_all(Detail::Totals)?;
        let mut run = RunSummary::of(&path.to_string_lossy(), &profile, false);
        run.wall_ns = Some(profile.run.duration_ns);
        Ok(Some(run))
    };
    let mut rounds = Vec::new();
    while let (Some(unchanged), Some(plus_10)) = (run(rounds.len(), 0)?, run(rounds.len(), 10)?) {
        rounds.push(Round { unchanged, plus_10, plus_30: run(rounds.len(), 30)? });
    }
    anyhow::ensure!(rounds.len() >= MIN_ROUNDS, "{} has too few runs; remove it", folder.display());
    Ok(rounds)
}

/// Does `work` while another thread, in bursts of random length, takes a CPU and sweeps the caches.
pub fn beside_a_busy_neighbour<T>(work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut memory = vec![0u8; 64 << 20];
            while !is_over.load(Ordering::Relaxed) {
                let end = Instant::now() + Duration::from_millis(fastrand::u64(200..3000));
                while Instant::now() < end {
                    std::hint::black_box(&mut memory).fill(fastrand::u8(..));
                }
                std::thread::sleep(Duration::from_millis(fastrand::u64(100..1500)));
            }
        });
        let result = work();
        is_over.store(true, Ordering::Relaxed);
        result
    })
}
