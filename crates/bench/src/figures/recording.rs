//! The tables about `record`.

use super::{fraction, heading, judged, median, row};
use crate::run::{Bench, words};
use crate::stacks::Stacks;
use crate::workloads::Workload;
use anyhow::Result;

const DWARF: [&str; 2] = ["--call-graph", "dwarf,65528"];

/// perf prints what it lost as `PERF_RECORD_LOST lost N`.
fn lost_by_perf(bench: &Bench) -> Result<u64> {
    let text = bench.output(&words(&["perf", "script", "--show-lost-events", "-G", "-F", "tid"]))?;
    Ok(text.lines().filter_map(|line| line.split_once("LOST lost ")?.1.trim().parse::<u64>().ok()).sum())
}

pub fn workloads(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    workloads_as("an ordinary user", &bench.for_ordinary_user()?, workloads)?;
    if nix::unistd::geteuid().is_root() {
        workloads_as("root", bench, workloads)?;
    }
    Ok(())
}

fn workloads_as(user: &str, bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading(
        &format!("Workloads, as {user}: Calor / perf"),
        &[
            "",
            "Whole stacks (99.5%)",
            "Exit to flame graph",
            "(1/20)",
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
        let our_lost = bench.sample_counts()?.lost;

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
            fraction(our_time, their_time, 20.0),
            format!("{:.0} KB / {:.0} KB", our_size / 1e3, their_size / 1e3),
            fraction(our_size, their_size, 30.0),
            judged(format!("{our_lost} / {their_lost} ({lost_share:.0}%)"), our_lost == 0),
        ]);
    }
    Ok(())
}

pub fn recorder(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    let bench = &bench.for_ordinary_user()?;
    heading(
        "The recorder, as an ordinary user",
        &[
            "",
            "CPU a sample (10 µs; 5 for python and xz)",
            "Fixed CPU",
            "Heap (100 MB)",
            "Heap, ten times as long",
        ],
    );
    for Workload { name, command } in workloads {
        let repeated = |times: u32| -> Result<_> {
            let script = format!("for _ in $(seq {times}); do \"$@\"; done");
            let watched = bench.watch(
                &bench.calor_record(&[], &[words(&["sh", "-c", &script, "sh"]), command.clone()].concat()),
            )?;
            Ok((
                watched.cpu.as_secs_f64() * 1e6,
                bench.sample_counts()?.taken as f64,
                watched.heap_bytes as f64 / 1e6,
            ))
        };
        let ((cpu, samples, heap), (long_cpu, long_samples, long_heap)) = (repeated(1)?, repeated(10)?);
        let each = (long_cpu - cpu) / (long_samples - samples);
        row(&[
            (*name).into(),
            judged(format!("{each:.1} µs"), each <= if ["python", "xz"].contains(name) { 5.0 } else { 10.0 }),
            format!("{:.0} ms", (cpu - each * samples) / 1e3),
            judged(format!("{heap:.0} MB"), heap < 100.0),
            judged(format!("{long_heap:.0} MB"), long_heap < 100.0),
        ]);
    }
    Ok(())
}

pub fn stolen_time(bench: &Bench) -> Result<()> {
    const ROUNDS: usize = 9;
    heading(
        "Time taken from the program",
        &[
            "Live stack",
            "Unprofiled",
            "Calor",
            "perf",
            "Ratio",
            "Target",
            "The floor",
            "Calor's cost over the floor's",
        ],
    );
    for (bytes, label, peer, target) in
        [("2048", "under 8 KB", &["-g"][..], 1.25), ("65536", "64 KB", &DWARF, 1.1)]
    {
        let program = words(&["./stolen_time", bytes, "1000"]);
        let mut shares = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            let commands = [
                program.clone(),
                bench.calor_record(&[], &program),
                bench.perf_record(peer, &program),
                bench.perf_record(&[], &program),
            ];
            for (shares, command) in shares.iter_mut().zip(commands) {
                shares.push(bench.output(&command)?.trim().parse()?);
            }
        }
        let [none, ours, theirs, floor] = shares.map(median);
        row(&[
            label.into(),
            format!("{none:.2}%"),
            format!("{ours:.2}%"),
            format!("{theirs:.2}% (`{}`)", peer.last().unwrap_or(&"")),
            judged(format!("{:.2}", ours / theirs), ours <= target * theirs),
            format!("{target}"),
            format!("{floor:.2}%"),
            format!("{:.2}", (ours - none) / (floor - none)),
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
