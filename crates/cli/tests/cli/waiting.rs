//! `--offcpu`. A loaded machine adds time under `[waiting for a CPU]`, which the tests leave aside.

use crate::flags::sandbox_with;
use crate::sandbox::{Running, Sandbox, is_root, skipped_unless, succeed};
use std::process::Command;

mod untimed;

/// `programs/waits.c` computes for 300 ms and sleeps for 900.
pub fn check_quarter(command: impl Fn(&Sandbox, &str) -> Command, engine: &str) {
    let Some(sandbox) = sandbox_with(&["waits"]) else { return };
    succeed(&mut command(&sandbox, &format!("calor record --engine {engine} --offcpu ./waits quarter")));
    let info = sandbox.info();
    assert_eq!([&info["events"][1]["name"], &info["events"][1]["unit"]], ["off-cpu", "nanoseconds"]);
    let (running, waiting, wall) = (
        sandbox.folded("--event cpu-clock"),
        sandbox.folded("--event off-cpu"),
        sandbox.folded("--event wall"),
    );
    let napping = waiting.weight(|stack| {
        stack.starts_with("_start;") && stack.contains(";main;nap;") && !stack.ends_with("CPU]")
    });
    assert!((2.3..4.5).contains(&(napping as f64 / running.under("compute") as f64)), "{running}\n{waiting}");
    assert_eq!(wall.total(), running.total() + waiting.total());
    // ptrace does not see a thread wait for a CPU.
    assert!(
        engine == "ptrace"
            || (wall.total() as f64 / info["duration_ns"].as_f64().unwrap() - 1.0).abs() < 0.25,
        "{wall}"
    );
}

#[test]
fn ptrace_sees_waits_too() {
    check_quarter(|sandbox, line| sandbox.sh(line), "ptrace");
}

#[test]
fn root_gets_the_stack_of_every_wait_however_brief() {
    if skipped_unless(is_root(), "root") {
        return;
    }
    check_quarter(|sandbox, line| sandbox.as_anyone(line), "perf");
    let sandbox = Sandbox::with("waits");
    succeed(&mut sandbox.as_anyone("calor record --offcpu ./waits naps"));
    let stacks = sandbox.folded("--event off-cpu --weight samples");
    stacks.assert_exact("main;nap");
    assert!(
        stacks.under("nap") >= 190 && stacks.weight(|stack| stack.contains("do_nanosleep")) >= 190,
        "{stacks}"
    );
}

#[test]
fn brief_waits_have_their_true_length_and_say_why_they_are_cut() {
    let Some(sandbox) = sandbox_with(&["waits"]) else { return };
    let truth: f64 = sandbox.run("calor record --offcpu ./waits brief").0.trim().parse().unwrap();
    let stacks = sandbox.folded("--event off-cpu --threads");
    let first_thread = stacks
        .0
        .iter()
        .map(|(stack, _)| stack.split(';').next().unwrap())
        .min_by_key(|name| (name.len(), *name))
        .unwrap();
    let waited = stacks.weight(|stack| stack.starts_with(first_thread)) as f64;
    assert!((waited / truth - 1.0).abs() < 0.25, "{waited} for {truth}");
    // A stack is never that of another wait.
    assert_eq!(
        stacks.weight(|stack| stack.contains(";nap;")
            && !stack.contains("nanosleep")
            && !stack.ends_with("CPU]")),
        0,
        "{stacks}"
    );
    let info = sandbox.info();
    assert!(info["kernel_frames"] == true || info["cut_stacks"]["brief-wait"].as_u64() > Some(100), "{info}");
}

#[test]
fn threads_that_were_blocked_already_have_whole_stacks_with_or_without_frame_pointers() {
    let Some(sandbox) = sandbox_with(&["waits"]) else { return };
    sandbox.cc("waits.c", "framed", "-fno-omit-frame-pointer");
    sandbox.cc("waits.c", "plain", "-O0 -fno-omit-frame-pointer");
    for program in ["waits", "framed", "plain"] {
        let process = Running::when_ready(&mut sandbox.sh(&format!("./{program} parked")));
        sandbox.run(&format!("calor record --offcpu -d 1.2 -p {}", process.pid()));
        let (stacks, duration) =
            (sandbox.folded("--event off-cpu"), sandbox.info()["duration_ns"].as_f64().unwrap());
        for path in ["main;nap", "parked;receive"] {
            stacks.assert_exact(path);
            assert!(
                (stacks.weight(|stack| stack.contains(path)) as f64 / duration - 1.0).abs() < 0.25,
                "{program}\n{stacks}"
            );
        }
    }
}

#[test]
fn without_perf_events_a_wait_of_a_few_ticks_keeps_its_own_time() {
    let sandbox = Sandbox::with("waits");
    let said = sandbox.run("calor record --engine ptrace --offcpu ./waits alternating").0;
    let waits = sandbox.folded("--event off-cpu");
    let (brief, longer) = (waits.under("nap_briefly") as f64, waits.under("nap_longer") as f64);
    assert!((brief / (brief + longer) - said.trim().parse::<f64>().unwrap()).abs() < 0.05, "{said}{waits}");
}
