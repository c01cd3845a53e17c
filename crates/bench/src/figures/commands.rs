//! The tables about `stat` and `report`.

use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, words};
use crate::workloads::Workload;
use anyhow::Result;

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
        let text = std::fs::read_to_string(bench.folder.join("counts"))?;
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

pub fn report(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    const SECONDS: &str = "50";
    heading("Reporting on a million samples", &["", "Samples", "Time", "Of perf's", "Memory", "Of perf's"]);
    let bench = &bench.at(20_000);
    let Some(workload) = workloads.first() else { return Ok(()) };
    let script = format!("end=$((SECONDS + {SECONDS})); while [ $SECONDS -lt $end ]; do \"$@\"; done");
    let program = [words(&["bash", "-c", &script, "bash"]), workload.command.clone()].concat();
    bench.output(&bench.perf_record(&["-g"], &program))?;
    bench.output(&bench.calor_record(&[], &program))?;

    let measure = |command: Vec<String>| bench.time_and_memory(&command);
    let samples = |file| -> Result<String> {
        let info: serde_json::Value =
            serde_json::from_str(&bench.output(&bench.calor(&["info", "--json", file]))?)?;
        Ok(info["events"][0]["samples"].to_string())
    };
    let [their_time, their_memory] =
        measure(words(&["perf", "report", "--stdio", "--no-children", "-g", "none"]))?;
    row(&[
        "`perf report`".into(),
        samples("perf.data")?,
        format!("{their_time:.2} s"),
        String::new(),
        format!("{their_memory:.0} MB"),
        String::new(),
    ]);
    for (file, time_target, memory_target) in [("perf.data", 5.0, Some(3.0)), ("profile.calor", 30.0, None)] {
        let [time, memory] = measure(bench.calor(&["report", file]))?;
        row(&[
            format!("`calor report {file}`"),
            samples(file)?,
            format!("{time:.3} s"),
            format!("{} (1/{time_target})", fraction(time, their_time, time_target)),
            format!("{memory:.0} MB"),
            memory_target
                .map(|target| format!("{} (1/{target})", fraction(memory, their_memory, target)))
                .unwrap_or_default(),
        ]);
    }
    Ok(())
}
