//! Recording at 20,000 Hz on every core, and reading ten million samples.

use super::{heading, judged, row};
use crate::run::{Bench, Cost, SampleCounts, words};
use crate::stacks::Stacks;
use crate::workloads::Workload;
use anyhow::Result;
use std::fs::File;

/// Samples a second.
pub(super) const HIGH_RATE: u32 = 20_000;

/// Python's own frames come from stops, of which there are too few for millions of samples.
pub(super) const WITHOUT_STOPS: &str = "--disable-callstack-expand";

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A copy of the command for each core, again and again for at least this long.
fn on_every_core(command: &[String], seconds: usize) -> Vec<String> {
    let script = format!(
        "for _ in $(seq {}); do (until \"$@\" >/dev/null; [ $SECONDS -ge {seconds} ]; do :; done) & done; wait",
        cores()
    );
    [words(&["bash", "-c", &script, "bash"]), command.into()].concat()
}

/// About this many samples at [`HIGH_RATE`].
pub(super) fn for_samples(command: &[String], samples: usize) -> Vec<String> {
    on_every_core(command, samples / HIGH_RATE as usize / cores())
}

/// The share of the timer's ticks that came too late for a sample of their own, by the samples' whole weight.
fn merged(samples: u64, weight_ns: u64) -> String {
    let ticks = weight_ns as f64 * f64::from(HIGH_RATE) / 1e9;
    format!("{:.1}%", 100.0 * (1.0 - samples as f64 / ticks))
}

pub fn flat_out(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading(
        "20,000 Hz on every core",
        &["", "Samples", "Lost (none)", "Whole stacks", "At 999 Hz", "Ticks merged", "At the floor"],
    );
    for Workload { name, command } in workloads {
        let record = |frequency| -> Result<f64> {
            bench.output(&bench.at(frequency).calor_record(&[], &on_every_core(command, 0)))?;
            Ok(Stacks::of_calor(bench)?.percent_whole())
        };
        let (slow, fast) = (record(999)?, record(HIGH_RATE)?);
        let SampleCounts { taken: samples, lost } = bench.sample_counts()?;
        let recorded = calor_store::read(File::open(bench.folder.join("profile.calor"))?)?;
        let ours = recorded.samples.iter().filter(|sample| !sample.is_gap()).map(|sample| sample.weight);
        bench.output(&bench.at(HIGH_RATE).perf_record(&[], &on_every_core(command, 0)))?;
        let floor = bench.output(&words(&["perf", "script", "-F", "period"]))?;
        let periods: Vec<u64> = floor.split_whitespace().flat_map(str::parse).collect();
        row(&[
            (*name).into(),
            samples.to_string(),
            judged(format!("{lost} ({:.1}%)", 100.0 * lost as f64 / (lost + samples) as f64), lost == 0),
            // A tenth of a point is what two runs at one rate differ by.
            judged(format!("{fast:.2}%"), fast >= slow - 0.1),
            format!("{slow:.2}%"),
            merged(samples, ours.sum()),
            merged(periods.len() as u64, periods.iter().sum()),
        ]);
    }
    Ok(())
}

const PAGE: &str = "report --html -o out.html";
const MAX_PAGE_MB: f64 = 300.0;

fn memory_cell(reader: &str, small_mb: f64, large_mb: f64) -> String {
    let figures = format!("{small_mb:.0} MB, {large_mb:.0} MB");
    if reader == PAGE {
        judged(format!("{figures} ({MAX_PAGE_MB} MB)"), large_mb < MAX_PAGE_MB)
    } else {
        figures
    }
}

pub fn ten_million(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    const READERS: [&str; 3] = ["report", "export --format=pprof -o out.pb.gz", PAGE];
    let Some(workload) = workloads.first() else { return Ok(()) };
    let measure = |samples: usize| -> Result<(f64, Vec<Cost>)> {
        let program = for_samples(&workload.command, samples);
        let recorded = bench.watch(&bench.at(HIGH_RATE).calor_record(&[WITHOUT_STOPS], &program))?;
        let read = |line: &str| bench.time_and_memory(&bench.calor(&line.split(' ').collect::<Vec<_>>()));
        let recorder =
            Cost { seconds: recorded.cpu.as_secs_f64(), megabytes: recorded.heap_bytes as f64 / 1e6 };
        let figures = [Ok(recorder)].into_iter().chain(READERS.map(read)).collect::<Result<_>>()?;
        Ok((bench.sample_counts()?.taken as f64, figures))
    };
    let ((few, small), (many, large)) = (measure(1_000_000)?, measure(10_000_000)?);
    let growth = many / few;
    heading(
        &format!("{:.1} million samples, and {growth:.1} times as many", few / 1e6),
        &["", "Time", &format!("Growth ({growth:.1})"), "Memory", &format!("Growth ({growth:.1})")],
    );
    for ((name, small), large) in ["record"].into_iter().chain(READERS).zip(small).zip(large) {
        let grown = |small: f64, large: f64| judged(format!("{:.1}", large / small), large <= growth * small);
        row(&[
            format!("`{}`", name.split(" -o ").next().unwrap_or(name)),
            format!("{:.2} s, {:.2} s", small.seconds, large.seconds),
            grown(small.seconds, large.seconds),
            memory_cell(name, small.megabytes, large.megabytes),
            grown(small.megabytes, large.megabytes),
        ]);
    }
    Ok(())
}
