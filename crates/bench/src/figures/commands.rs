//! The tables about `stat` and `report`.

use super::scale::{HIGH_RATE, WITHOUT_STOPS, for_samples};
use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, Cost, words};
use crate::workloads::{Workload, source};
use anyhow::Result;
use std::fs;
use std::path::Path;

pub fn stat(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 101;
    heading("Counting", &["", "Calor", "perf", "Target"]);
    let tools = |arguments: &[&str]| [bench.calor(arguments), words(&[&["perf"], arguments].concat())];
    let mut times = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        for (times, command) in times.iter_mut().zip(tools(&["stat", "true"])) {
            times.push(bench.timed(&command)?.1.as_secs_f64() * 1e3);
        }
    }
    let [ours, theirs] = times.map(median);
    let ratio = format!("{} (1/3)", fraction(ours, theirs, 3.0));
    row(&["`stat true`".into(), format!("{ours:.1} ms"), format!("{theirs:.1} ms"), ratio]);

    let faults = |command: Vec<String>| -> Result<f64> {
        bench.output(&command)?;
        let text = fs::read_to_string(bench.folder.join("counts"))?;
        Ok(text.lines().last().and_then(|line| line.split(',').next()).unwrap_or_default().parse()?)
    };
    let [ours, theirs] =
        tools(&["stat", "-x,", "-o", "counts", "-e", "page-faults", "python3", "-c", "import json"])
            .map(faults);
    let (ours, theirs) = (ours?, theirs?);
    let apart = 100.0 * (ours / theirs - 1.0).abs();
    row(&[
        "Page faults of starting Python".into(),
        ours.to_string(),
        theirs.to_string(),
        judged(format!("{apart:.1}% apart (2%)"), apart <= 2.0),
    ]);
    Ok(())
}

/// Reads a million samples of Python, and of many short Node processes, which have far more distinct stacks. The
/// recordings take 50 s of CPU time each. With `kept`, they stay in that folder and are used again.
pub fn report(bench: &Bench, workloads: &[Workload], kept: Option<&Path>) -> Result<()> {
    heading(
        "Reporting on a million samples",
        &["", "", "Samples", "Time", "Of perf's", "Memory", "Of perf's"],
    );
    let folder = std::path::absolute(kept.unwrap_or(&bench.folder))?;
    fs::create_dir_all(&folder)?;
    for workload in workloads {
        let command = match workload.name {
            "python" => workload.command.clone(),
            "node" => words(&["node", &source("js/short.cjs")]),
            _ => continue,
        };
        let (fast, program) = (bench.at(HIGH_RATE), for_samples(&command, 1_000_000));
        // A recording gets its name only once it is whole.
        let recording = |extension: &str, command: &[String], written: &str| -> Result<String> {
            let path = folder.join(workload.name).with_extension(extension);
            if !path.exists() {
                bench.output(command)?;
                let draft = path.with_extension("draft");
                fs::copy(bench.folder.join(written), &draft)?;
                fs::rename(draft, &path)?;
            }
            Ok(path.to_string_lossy().into_owned())
        };
        let perfs = recording("data", &fast.perf_record(&["-g"], &program), "perf.data")?;
        let ours = recording("calor", &fast.calor_record(&[WITHOUT_STOPS], &program), "profile.calor")?;
        report_rows(bench, workload.name, &perfs, &ours)?;
    }
    Ok(())
}

fn report_rows(bench: &Bench, workload: &str, perfs_file: &str, our_file: &str) -> Result<()> {
    let samples = |file| -> Result<String> {
        let info: serde_json::Value =
            serde_json::from_str(&bench.output(&bench.calor(&["info", "--json", file]))?)?;
        Ok(info["events"][0]["samples"].to_string())
    };
    let perf_report = words(&["perf", "report", "--stdio", "--no-children", "-g", "none", "-i", perfs_file]);
    let Cost { seconds: their_time, megabytes: their_memory } = bench.time_and_memory(&perf_report)?;
    row(&[
        workload.into(),
        "`perf report`".into(),
        samples(perfs_file)?,
        format!("{their_time:.2} s"),
        String::new(),
        format!("{their_memory:.0} MB"),
        String::new(),
    ]);
    let cases = [("perf.data", perfs_file, 5.0, Some(3.0)), ("profile.calor", our_file, 50.0, None)];
    for (name, file, time_target, memory_target) in cases {
        let Cost { seconds: time, megabytes: memory } =
            bench.time_and_memory(&bench.calor(&["report", file]))?;
        let memory_ratio = memory_target.map(|it| format!("{} (1/{it})", fraction(memory, their_memory, it)));
        row(&[
            workload.into(),
            format!("`calor report {name}`"),
            samples(file)?,
            format!("{time:.3} s"),
            format!("{} (1/{time_target})", fraction(time, their_time, time_target)),
            format!("{memory:.0} MB"),
            memory_ratio.unwrap_or_default(),
        ]);
    }
    Ok(())
}
