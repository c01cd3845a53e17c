//! The false alarms and the misses of `diff` and `compare`.
//!
//! Hundreds of comparisons would take a day to record. Each program is therefore recorded for a minute or two, and
//! the sides of each comparison are drawn from that pool.

mod pool;
mod trials;

use super::{heading, judged, row};
use crate::run::Bench;
use crate::workloads::Workload;
use anyhow::Result;
use calor_analysis::diff::Sides;
use pool::{CHANGED, Program, Round};
use std::path::{Path, PathBuf};
use std::time::Duration;
use trials::rates;

/// How much goes into the tables of verdicts.
#[derive(clap::Args)]
#[command(next_help_heading = "For the table of verdicts")]
pub struct Effort {
    /// How long to record each program, on the quiet machine and again on the busy one. Ten rounds are the least
    #[arg(long, value_name = "SECONDS", default_value_t = 80)]
    pool_time: u64,
    /// Keep the recordings in this folder, and use those that are there already
    #[arg(long, value_name = "FOLDER")]
    pool: Option<PathBuf>,
    /// How many comparisons to draw for each figure
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    trials: u16,
    /// Also run `calor compare` itself this many times for each row, which takes up to a minute each
    #[arg(long, value_name = "N", default_value_t = 0)]
    live: u32,
}

struct Case {
    name: String,
    pool: Vec<Round>,
    /// In how many live runs of `compare` the total was slower and the right function came first.
    found_live: u32,
}

pub fn verdicts(bench: &Bench, workloads: &[Workload], effort: &Effort) -> Result<()> {
    let folder = std::path::absolute(effort.pool.clone().unwrap_or(bench.folder.join("verdicts")))?;
    let mut cases = Vec::new();
    let is_chosen = |program: &Program| workloads.iter().any(|workload| workload.name == program.name);
    for program in pool::programs(bench)?.into_iter().filter(is_chosen) {
        cases.push(measure(bench, effort, &program, "quiet", &folder)?);
        cases.push(pool::beside_a_busy_neighbour(|| measure(bench, effort, &program, "busy", &folder))?);
    }
    false_alarms(&cases, effort.trials.into())?;
    changes_found(&cases, effort)
}

fn measure(bench: &Bench, effort: &Effort, program: &Program, machine: &str, pools: &Path) -> Result<Case> {
    let folder = pools.join(format!("{}-{machine}", program.name));
    let mut found_live = 0;
    if !folder.exists() || effort.live > 0 {
        let variants = program.variants(bench)?;
        if !folder.exists() {
            pool::record(bench, &variants, &folder, Duration::from_secs(effort.pool_time))?;
        }
        for _ in 0..effort.live {
            found_live += u32::from(is_found_live(bench, &variants[0], &variants[1])?);
        }
    }
    Ok(Case { name: format!("{}, {machine}", program.name), pool: pool::read(&folder)?, found_live })
}

fn is_found_live(bench: &Bench, before: &[String], after: &[String]) -> Result<bool> {
    let line = |words: &[String]| shlex::try_join(words.iter().map(String::as_str));
    let text = bench.output(&bench.calor(&["compare", &line(before)?, &line(after)?]))?;
    let is_slower = text.lines().next().is_some_and(|line| line.ends_with("slower"));
    let first_row = text.lines().skip_while(|line| !line.ends_with("Function")).nth(1);
    Ok(is_slower && first_row.is_some_and(|row| row.ends_with(CHANGED)))
}

fn false_alarms(cases: &[Case], trials: usize) -> Result<()> {
    heading(
        "False alarms of `diff` and `compare`, of the total / of any function (5% each)",
        &[
            "Program",
            "Runs in the pool",
            "Their spread",
            "Functions",
            "One run a side",
            "Five",
            "Five, one side after the other",
            "`compare`",
        ],
    );
    for Case { name, pool, .. } in cases {
        let all: Vec<_> = pool.iter().map(|round| round.unchanged.clone()).collect();
        let functions = Sides::new([&all[..5], &all[5..10]]).report()?.main.functions.len();
        let mut cells = vec![name.clone(), pool.len().to_string(), spread(pool)?, functions.to_string()];
        for found in [
            rates(trials, |random| trials::unchanged(pool, 1, random))?,
            rates(trials, |random| trials::unchanged(pool, 5, random))?,
            rates(trials, |random| trials::unchanged_apart(pool, random))?,
            rates(trials, |random| trials::compare_unchanged(pool, random))?,
        ] {
            let both =
                [found.total, found.any_function].map(|rate| judged(format!("{rate:.1}%"), rate <= 5.001));
            cells.push(both.join(" / "));
        }
        row(&cells);
    }
    Ok(())
}

/// The standard deviation of the unchanged runs' CPU times, as a percentage of their mean.
fn spread(pool: &[Round]) -> Result<String> {
    let mut times = Vec::new();
    for round in pool {
        let alone = std::slice::from_ref(&round.unchanged);
        times.push(Sides::new([alone, alone]).report()?.main.total.before);
    }
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    let variance = times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / (times.len() - 1) as f64;
    Ok(format!("{:.1}% of {:.2} s", 100.0 * variance.sqrt() / mean, mean / 1e9))
}

fn changes_found(cases: &[Case], effort: &Effort) -> Result<()> {
    let mut columns = vec![
        "Program",
        "The changes, as measured",
        "30%, five runs a side: the total (95%)",
        "The right function first (95%)",
        "10%, `compare`: the right function first (90%)",
        "And the total too (90%)",
        "Pairs of runs",
    ];
    if effort.live > 0 {
        columns.push("Both, live");
    }
    heading("Changes that `diff` and `compare` find", &columns);
    let at_least = |rate: f64, target: f64| judged(format!("{rate:.0}%"), rate >= target - 0.001);
    for Case { name, pool, found_live } in cases {
        let large = rates(effort.trials.into(), |random| trials::plus_30(pool, random))?;
        let small = rates(effort.trials.into(), |random| trials::compare_plus_10(pool, random))?;
        let mut cells = vec![
            name.clone(),
            format!("{:+.0}%, {:+.0}%", large.change, small.change),
            at_least(large.total_slower, 95.0),
            at_least(large.right_function, 95.0),
            at_least(small.right_function, 90.0),
            at_least(small.both, 90.0),
            format!("{:.0}", small.runs),
        ];
        if effort.live > 0 {
            cells.push(format!("{found_live} of {}", effort.live));
        }
        row(&cells);
    }
    Ok(())
}
