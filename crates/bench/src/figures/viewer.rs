//! The table about the viewer. `crates/viewer/web/tools/measure.js` drives the browser.

use super::scale::WITHOUT_STOPS;
use super::{fraction, heading, judged, row};
use crate::run::{Bench, words};
use crate::workloads::Workload;
use anyhow::{Context, Result};
use serde_json::Value;

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../viewer/web/tools/measure.js");
const SAMPLES: u64 = 1_000_000;
/// Few distinct stacks, and very many.
const WORKLOADS: [&str; 2] = ["python", "rustc"];

/// Runs a workload often enough for a million samples. Returns how many there are.
fn record(bench: &Bench, workload: &Workload) -> Result<u64> {
    let (mut runs, mut samples) = (0, 0);
    while samples < SAMPLES {
        runs = if samples == 0 { runs + 1 } else { (runs * SAMPLES).div_ceil(samples) };
        let script = format!("for run in $(seq {runs}); do \"$@\"; done");
        let program = [words(&["bash", "-c", &script, "bash"]), workload.command.clone()].concat();
        bench.output(&bench.calor_record(&[WITHOUT_STOPS], &program))?;
        samples =
            bench.info()?["events"][0]["samples"].as_u64().filter(|&it| it > 0).context("no samples")?;
    }
    Ok(samples)
}

/// The worst of some figures by view, with its view.
fn worst(by_view: &Value, badness: fn(f64) -> f64) -> Result<(f64, &str)> {
    let figures =
        by_view.as_object().into_iter().flatten().filter_map(|(view, it)| Some((it.as_f64()?, &**view)));
    figures.max_by(|a, b| badness(a.0).total_cmp(&badness(b.0))).context("the driver gave no figures")
}

pub fn viewer(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading(
        "Viewing a million samples",
        &[
            "Workload",
            "Samples",
            "Page (10 MB)",
            "First flame graph",
            "speedscope",
            "Of speedscope's (1/5)",
            "Range, slowest view (100 ms)",
            "Zoom, slowest view (60 a second)",
        ],
    );
    let bench = &bench.at(20_000);
    for workload in workloads.iter().filter(|workload| WORKLOADS.contains(&workload.name)) {
        let samples = record(bench, workload)?;
        bench.output(&bench.calor(&["report", "--html", "-o", "page.html"]))?;
        bench.output(&bench.calor(&["export", "--format", "speedscope", "-o", "speedscope.json"]))?;
        let figures: Value = serde_json::from_str(&bench.output(&words(&[
            "node",
            DRIVER,
            "page.html",
            "speedscope.json",
        ]))?)?;
        let megabytes = bench.size("page.html")? as f64 / 1e6;
        let [ours, theirs] =
            ["calor", "speedscope"].map(|tool| figures["firstMs"][tool].as_f64().unwrap_or(f64::NAN));
        let (range, range_view) = worst(&figures["rangeMs"], |time| time)?;
        let (rate, zoom_view) = worst(&figures["framesPerSecond"], |rate| -rate)?;
        row(&[
            workload.name.into(),
            samples.to_string(),
            judged(format!("{megabytes:.1} MB"), megabytes < 10.0),
            format!("{ours:.0} ms"),
            format!("{theirs:.0} ms"),
            fraction(ours, theirs, 5.0),
            judged(format!("{range:.0} ms, {range_view}"), range <= 100.0),
            judged(format!("{rate:.0}, {zoom_view}"), rate.round() >= 60.0),
        ]);
    }
    Ok(())
}
