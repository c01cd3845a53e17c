//! `--heap` with the other ways of recording.

use crate::sandbox::{Running, Sandbox, Stacks, text, wait_until};
use crate::{event, weight};
use nix::sys::signal::Signal;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

const STEP: u64 = 3_000_000;

/// `programs/memory/grower.c` under a recorder.
struct Grower {
    sandbox: Sandbox,
    recorder: Running,
}

impl Grower {
    fn start(flags: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.cc("memory/grower.c", "grower", "");
        let mut command = sandbox.sh(&format!("calor record --heap {flags} ./grower 2>said"));
        let recorder = Running::when_ready(command.stdin(Stdio::piped()));
        Self { sandbox, recorder }
    }

    fn grow(&mut self) {
        self.recorder.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let mut line = String::new();
        BufReader::new(self.recorder.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "grown\n");
    }

    /// What `grow` has of an event, or 0 if the file or the event is not there yet.
    fn grown(&self, file: &str, event: &str) -> u64 {
        let output = self.sandbox.output(&format!("calor export --format folded --event {event} {file}"));
        if output.status.success() { weight(&Stacks::parse(&text(&output.stdout)), "main;grow") } else { 0 }
    }

    fn end(&mut self) {
        drop(self.recorder.0.stdin.take());
        assert!(self.recorder.0.wait().unwrap().success());
    }
}

#[test]
fn a_killed_recorder_leaves_what_was_held_and_the_program_runs_on() {
    let mut grower = Grower::start("");
    for steps in 1..=2 {
        grower.grow();
        wait_until("the memory is in the file", || grower.grown("", "live-bytes") == steps * STEP);
    }
    grower.recorder.signal(Signal::SIGKILL);
    grower.grow();
    assert_eq!(["alloc-bytes", "peak-bytes", "live-bytes"].map(|it| grower.grown("", it)), [2 * STEP; 3]);
    assert_eq!(grower.grown("", "leaked-bytes"), 0);
}

#[test]
fn a_program_that_fills_its_ring_outlives_a_killed_recorder() {
    let script = "kill -9 $PPID; n=0; while [ $n -lt 20000 ]; do n=$((n+1)); done; echo done";
    let output = Sandbox::new().output(&format!("calor record --heap --heap-interval 1 bash -c '{script}'"));
    assert_eq!(text(&output.stdout), "done\n");
}

#[test]
fn each_file_of_a_folder_has_its_own_allocations_and_all_that_is_held() {
    let mut grower = Grower::start("--every 1");
    let closed = |sandbox: &Sandbox| {
        let entries = std::fs::read_dir(sandbox.path("profiles")).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path().display().to_string()).collect();
        files.retain(|file| file.ends_with(".calor"));
        files.sort();
        files
    };
    grower.grow();
    wait_until("a file has the first block", || {
        let files = closed(&grower.sandbox);
        files.len() > 1 && grower.grown(&files[files.len() - 2], "live-bytes") == STEP
    });
    grower.grow();
    grower.end();
    let files = closed(&grower.sandbox);
    assert_eq!(files.iter().map(|file| grower.grown(file, "alloc-bytes")).sum::<u64>(), 2 * STEP);
    assert_eq!(grower.grown(files.last().unwrap(), "leaked-bytes"), 2 * STEP);
    let reversed: Vec<_> = files.iter().rev().cloned().collect();
    let apart = [files[files.len() - 1].clone(), files[0].clone()];
    assert_eq!(["peak-bytes", "live-bytes"].map(|it| grower.grown(&apart.join(" "), it)), [2 * STEP, 0]);
    for all in [files.join(" "), reversed.join(" ")] {
        let merged =
            ["alloc-bytes", "peak-bytes", "leaked-bytes", "live-bytes"].map(|it| grower.grown(&all, it));
        assert_eq!(merged, [2 * STEP, 2 * STEP, 2 * STEP, 0]);
    }
}

#[test]
fn merged_files_have_the_peak_of_each_run_of_one_program() {
    let sandbox = Sandbox::new();
    let run = |megabytes| format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1");
    sandbox.run(&format!("calor record --heap --every 1 sh -c '{}; sleep 1.5; {}; true'", run(30), run(10)));
    assert_eq!(sandbox.folded("--event peak-bytes profiles/*.calor").total() >> 20, 40);

    let holder = "dd if=/dev/zero bs=20M count=1 | sleep 2.2";
    sandbox.run(&format!("calor record --heap --every 1 -o other sh -c '{holder}; true'"));
    assert_eq!(sandbox.folded("--event peak-bytes profiles/*.calor other/*.calor").total() >> 20, 60);
}

#[test]
fn a_trigger_records_only_what_is_allocated_between_its_signals() {
    let mut grower = Grower::start("--toggle-signal USR2");
    let has_said = |grower: &Grower, words| {
        let said = || std::fs::read_to_string(grower.sandbox.path("said")).unwrap();
        wait_until(words, || said().contains(words));
    };
    has_said(&grower, "ready.");
    grower.grow();
    grower.recorder.signal(Signal::SIGUSR2);
    has_said(&grower, "calor: recording");
    grower.grow();
    grower.recorder.signal(Signal::SIGUSR2);
    has_said(&grower, "calor: recorded");
    grower.grow();
    grower.end();
    assert_eq!(["alloc-bytes", "live-bytes"].map(|it| grower.grown("profile_1.calor", it)), [STEP; 2]);
}

#[test]
fn a_flight_recorders_window_has_the_memory_that_was_allocated_before_it() {
    let mut grower = Grower::start("--backtrack --backtrack-sec 5 --toggle-signal USR2");
    grower.grow();
    std::thread::sleep(std::time::Duration::from_millis(5500));
    grower.end();
    let figures = ["alloc-bytes", "peak-bytes", "leaked-bytes"].map(|it| grower.grown("profile_1.calor", it));
    assert_eq!(figures, [0, STEP, STEP]);
}

#[test]
fn a_recorder_in_the_background_starts_and_stops_on_order() {
    let sandbox = Sandbox::new();
    sandbox.cc("memory/grower.c", "grower", "");
    if sandbox.lacks_perf_events() {
        return;
    }
    let recorder = Running::when_ready(sandbox.sh("./grower").stdin(Stdio::piped()));
    let mut grower = Grower { sandbox, recorder };
    let pid = grower.recorder.pid();
    let order = |grower: &Grower, words: &str| {
        grower.sandbox.run(&format!("calor record --name heap-{pid} --control {words}"));
    };
    order(&grower, &format!("prepare --heap -p {pid}"));
    for step in ["start", "pause", "stop"] {
        grower.grow();
        order(&grower, step);
    }
    let resident = event(&grower.sandbox, "", "resident-bytes");
    assert!(resident.under("grow").abs_diff(STEP) < STEP / 5, "{resident}");
}

#[test]
fn cpu_time_and_memory_are_recorded_together() {
    let sandbox = Sandbox::with("leaks");
    for engine in ["auto", "ptrace"] {
        sandbox.run(&format!("calor record --heap -e cpu-clock --engine {engine} ./leaks"));
        assert!(event(&sandbox, "", "cpu-clock").under("nest") > 0);
        assert_eq!(weight(&event(&sandbox, "", "leaked-bytes"), "main;others"), 4_000_000);
    }
}
