//! One function for each table. A figure that misses its target is marked.

use crate::run::{Bench, words};
use crate::stacks::Stacks;
use crate::workloads::Workload;
use anyhow::Result;

const DWARF: [&str; 2] = ["--call-graph", "dwarf,65528"];

fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn judged(figure: String, holds: bool) -> String {
    if holds { figure } else { format!("**{figure} (missed)**") }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// `ours` as a fraction of `theirs`, which should be one `target`th at most.
fn fraction(ours: f64, theirs: f64, target: f64) -> String {
    judged(format!("1/{:.1$}", theirs / ours, usize::from(theirs < 10.0 * ours)), ours * target <= theirs)
}

/// The number of samples in Calor's last recording, and how many it lost.
fn sample_counts(bench: &Bench) -> Result<[u64; 2]> {
    let info = bench.info()?;
    Ok([&info["events"][0]["samples"], &info["lost_samples"]].map(|count| count.as_u64().unwrap_or(0)))
}

/// perf prints what it lost as `PERF_RECORD_LOST lost N`.
fn lost_by_perf(bench: &Bench) -> Result<u64> {
    let text = bench.output(&words(&["perf", "script", "--show-lost-events", "-G", "-F", "tid"]))?;
    Ok(text.lines().filter_map(|line| line.split_once("LOST lost ")?.1.trim().parse::<u64>().ok()).sum())
}

pub fn workloads(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading(
        "Workloads: Calor / perf",
        &[
            "",
            "Whole stacks (99.5%)",
            "Exit to flame graph",
            "(1/10)",
            "File",
            "(1/30)",
            "Samples lost (none)",
        ],
    );
    for Workload { name, command } in workloads {
        bench.output(command)?;
        let our_time =
            bench.watch(&bench.calor_record(&["--html", "page.html"], command))?.after_exit.as_secs_f64();
        let (our_whole, our_size) =
            (Stacks::of_calor(bench)?.percent_whole(), bench.size("profile.calor")? as f64);
        let [_, our_lost] = sample_counts(bench)?;

        let recorded = bench.watch(&bench.perf_record(&DWARF, command))?;
        let (stacks, unwinding) = Stacks::of_perf(bench)?;
        let (their_time, their_lost) =
            ((recorded.after_exit + unwinding).as_secs_f64(), lost_by_perf(bench)?);
        bench.output(&bench.perf_record(&[&DWARF[..], &["-z"]].concat(), command))?;
        let their_size = bench.size("perf.data")? as f64;
        let lost_share = 100.0 * their_lost as f64 / (their_lost + stacks.count(|_| true)) as f64;
        row(&[
            (*name).into(),
            judged(format!("{our_whole:.2}% / {:.2}%", stacks.percent_whole()), our_whole >= 99.5),
            format!("{our_time:.3} s / {their_time:.2} s"),
            fraction(our_time, their_time, 10.0),
            format!("{:.0} KB / {:.0} KB", our_size / 1e3, their_size / 1e3),
            fraction(our_size, their_size, 30.0),
            judged(format!("{our_lost} / {their_lost} ({lost_share:.0}%)"), our_lost == 0),
        ]);
    }
    Ok(())
}

pub fn recorder(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading(
        "The recorder",
        &["", "CPU a sample (10 µs)", "Fixed CPU", "Heap (100 MB)", "Heap, ten times as long"],
    );
    for Workload { name, command } in workloads {
        let repeated = |times: u32| -> Result<_> {
            let script = format!("for _ in $(seq {times}); do \"$@\"; done");
            let watched = bench.watch(
                &bench.calor_record(&[], &[words(&["sh", "-c", &script, "sh"]), command.clone()].concat()),
            )?;
            Ok((
                watched.cpu.as_secs_f64() * 1e6,
                sample_counts(bench)?[0] as f64,
                watched.heap_bytes as f64 / 1e6,
            ))
        };
        let ((cpu, samples, heap), (long_cpu, long_samples, long_heap)) = (repeated(1)?, repeated(10)?);
        let each = (long_cpu - cpu) / (long_samples - samples);
        row(&[
            (*name).into(),
            judged(format!("{each:.1} µs"), each <= 10.0),
            format!("{:.0} ms", (cpu - each * samples) / 1e3),
            judged(format!("{heap:.0} MB"), heap < 100.0),
            judged(format!("{long_heap:.0} MB"), long_heap < 100.0),
        ]);
    }
    Ok(())
}

pub fn stolen_time(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 9;
    heading("Time taken from the program", &["Live stack", "Unprofiled", "Calor", "perf", "Ratio", "Target"]);
    for (bytes, label, peer, target) in
        [("2048", "under 8 KB", &["-g"][..], 1.25), ("65536", "64 KB", &DWARF, 1.1)]
    {
        let program = words(&["./stolen_time", bytes, "1000"]);
        let mut shares = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let commands =
                [program.clone(), bench.calor_record(&[], &program), bench.perf_record(peer, &program)];
            for (shares, command) in shares.iter_mut().zip(commands) {
                shares.push(bench.output(&command)?.trim().parse()?);
            }
        }
        let [none, ours, theirs] = shares.map(median);
        row(&[
            label.into(),
            format!("{none:.2}%"),
            format!("{ours:.2}%"),
            format!("{theirs:.2}% (`{}`)", peer.last().unwrap_or(&"")),
            judged(format!("{:.2}", ours / theirs), ours <= target * theirs),
            format!("{target}"),
        ]);
    }
    Ok(())
}

pub fn split(bench: &Bench) -> Result<()> {
    heading("A known split (within 2 points)", &["Function", "Calor", "perf"]);
    let program = words(&["./split", "2000"]);
    bench.output(&bench.calor_record(&[], &program))?;
    bench.output(&bench.perf_record(&["--call-graph", "dwarf"], &program))?;
    let tools = [Stacks::of_calor(bench)?, Stacks::of_perf(bench)?.0];
    for (name, truth) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        let [ours, theirs] = tools
            .each_ref()
            .map(|stacks| stacks.percent(|stack| stack.split(';').any(|frame| frame == name)));
        row(&[
            format!("`{name}`"),
            judged(format!("{ours:.1}%"), (ours - truth).abs() <= 2.0),
            format!("{theirs:.1}%"),
        ]);
    }
    Ok(())
}

pub fn turns(bench: &Bench) -> Result<()> {
    heading("Two callers taking turns", &["A turn", "Right", "Cut", "Wrong (under 1%)"]);
    for turn_us in [100, 300, 1000, 3000, 10_000, 30_000, 100_000] {
        bench.output(&bench.calor_record(&[], &words(&["./turns", &turn_us.to_string(), "3000"])))?;
        let stacks = Stacks::of_calor(bench)?;
        let in_leaves = stacks.count(|stack| stack.contains(";leaf_")) as f64;
        let percent = |pairs: [(&str, &str); 2]| {
            let has_pair = |stack: &str| {
                pairs.iter().any(|(caller, leaf)| stack.contains(caller) && stack.contains(leaf))
            };
            100.0 * stacks.count(has_pair) as f64 / in_leaves
        };
        let right = percent([("caller_a", "leaf_a"), ("caller_b", "leaf_b")]);
        let cut = percent([("[cut]", "leaf_a"), ("[cut]", "leaf_b")]);
        let wrong = (100.0 - right - cut).max(0.0);
        row(&[
            format!("{} ms", f64::from(turn_us) / 1e3),
            format!("{right:.1}%"),
            format!("{cut:.1}%"),
            judged(format!("{wrong:.2}%"), wrong < 1.0),
        ]);
    }
    Ok(())
}

pub fn start(bench: &Bench) -> Result<()> {
    heading("Recording `true`", &["Calor", "perf", "(1/10)"]);
    // A mean, because Calor takes three times as long if a sample falls in libc and its debug file is read.
    let time = |command: Vec<String>| -> Result<f64> {
        const RUNS: u32 = 20;
        (0..RUNS).map(|_| Ok(bench.timed(&command)?.1.as_secs_f64() * 1e3 / f64::from(RUNS))).sum()
    };
    let (ours, theirs) = (
        time(bench.calor(&["record", "--", "true"]))?,
        time(words(&["perf", "record", "-N", "-o", "perf.data", "true"]))?,
    );
    row(&[format!("{ours:.0} ms"), format!("{theirs:.0} ms"), fraction(ours, theirs, 10.0)]);
    Ok(())
}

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
    const ROUNDS: usize = 5;
    heading("Reporting on a million samples", &["", "Samples", "Time", "Of perf's", "Memory", "Of perf's"]);
    let bench = &Bench { frequency: 20_000, calor: bench.calor.clone(), folder: bench.folder.clone() };
    let Some(workload) = workloads.first() else { return Ok(()) };
    let script = format!("end=$((SECONDS + {SECONDS})); while [ $SECONDS -lt $end ]; do \"$@\"; done");
    let program = [words(&["bash", "-c", &script, "bash"]), workload.command.clone()].concat();
    bench.output(&bench.perf_record(&["-g"], &program))?;
    bench.output(&bench.calor_record(&[], &program))?;

    let measure = |command: Vec<String>| -> Result<[f64; 2]> {
        let command = [words(&["time", "-f", "%M", "-o", "peak"]), command].concat();
        let times: Result<Vec<_>> = (0..ROUNDS).map(|_| Ok(bench.timed(&command)?.1.as_secs_f64())).collect();
        Ok([median(times?), std::fs::read_to_string(bench.folder.join("peak"))?.trim().parse::<f64>()? / 1e3])
    };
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

pub fn alarms(bench: &Bench) -> Result<()> {
    const RUNS: usize = 60;
    const DRAWS: usize = 400;
    heading(
        "False alarms of `diff`",
        &["Program", "One run a side", "Five, taking turns (5%)", "Five, one side after the other"],
    );
    let script =
        "import json; [json.loads(json.dumps([{'a': str(n)} for n in range(999)])) for _ in range(200)]";
    for (name, program) in [
        ("C, 3 functions", words(&["./lines", "200", "100", "100"])),
        ("Python", words(&["python3", "-c", script])),
    ] {
        for run in 0..RUNS {
            bench.output(&bench.calor_record(&["-o", &run.to_string()], &program))?;
        }
        let rate = |sides: Vec<Vec<usize>>| -> Result<f64> {
            let mut alarms = 0.0;
            for runs in &sides {
                let names: Vec<_> = runs.iter().map(usize::to_string).collect();
                let (before, after) = names.split_at(names.len() / 2);
                let command =
                    [&bench.calor(&["diff", "--json", "--before"]), before, &words(&["--after"]), after]
                        .concat();
                alarms += f64::from(bench.output(&command)?.contains("\"significant\": true"));
            }
            Ok(100.0 * alarms / sides.len() as f64)
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut drawn = |count: usize| {
            let mut runs: Vec<_> = (0..RUNS).collect();
            (0..DRAWS).map(|_| (random.shuffle(&mut runs), runs[..2 * count].to_vec()).1).collect()
        };
        let (lone, mixed) = (rate(drawn(1))?, rate(drawn(5))?);
        let in_order = rate((0..=RUNS - 10).map(|first| (first..first + 10).collect()).collect())?;
        row(&[
            name.into(),
            format!("{lone:.1}%"),
            judged(format!("{mixed:.1}%"), mixed < 5.0),
            format!("{in_order:.1}%"),
        ]);
    }
    Ok(())
}
