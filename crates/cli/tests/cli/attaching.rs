//! Processes that were running already.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, is_root, skipped_unless};
use nix::sys::signal::Signal;
use std::process::Stdio;

#[test]
fn attached_processes_are_recorded_and_go_on_running() {
    let sandbox = Sandbox::with("threads");
    sandbox.cc("recursion.c", "recursion", "");
    let mut first = Running::when_ready(&mut sandbox.sh("./threads serve"));
    let mut second = Running(sandbox.sh("./recursion 200 1000 60000").spawn().unwrap());
    for engine in ["auto", "ptrace"] {
        let stacks =
            sandbox.record(&format!("--engine {engine} -f 1000 -d 2 -p {},{}", first.pid(), second.pid()));
        stacks.assert_exact("main;steady");
        stacks.assert_deep_exact(&format!("main;{}leaf", "descend;".repeat(200)));
        assert_eq!(sandbox.info()["processes"], 2);
        // Only the time since the attach counts.
        assert!(
            sandbox.info()["cpu_time_ns"].as_f64()
                < sandbox.info()["duration_ns"].as_f64().map(|time| 2.2 * time)
        );
    }
    for process in [&mut first, &mut second] {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        assert!(status.contains("State:\tR") && status.contains("TracerPid:\t0"), "{status}");
    }
}

#[test]
fn an_attach_ends_on_a_signal_or_with_the_process() {
    for signal_calor in [true, false] {
        let sandbox = Sandbox::with("threads");
        let mut process = Running::when_ready(&mut sandbox.sh("./threads serve"));
        let mut calor = Running(
            sandbox.sh(&format!("calor record -p {}", process.pid())).stderr(Stdio::null()).spawn().unwrap(),
        );
        sandbox.wait_for_samples();
        if signal_calor { &calor } else { &process }.signal(Signal::SIGTERM);
        assert!(calor.0.wait().unwrap().success());
        assert_eq!(process.0.try_wait().unwrap().is_none(), signal_calor);
        assert_eq!(sandbox.info()["finished"], true);
    }
}

#[test]
fn threads_may_come_and_go_during_the_attach() {
    let sandbox = Sandbox::with("threads");
    let process = Running::when_ready(&mut sandbox.sh("./threads churn"));
    for engine in ["auto", "auto", "auto", "auto", "auto", "ptrace"] {
        let stacks = sandbox.record(&format!("--engine {engine} -d 0.4 -p {}", process.pid()));
        assert!(stacks.under("steady") > 0, "{stacks}");
        assert!(sandbox.folded("").under("brief") > 0);
    }
}

#[test]
fn another_users_process_is_refused() {
    if skipped_unless(is_root(), "two users") {
        return;
    }
    let sandbox = Sandbox::with("threads");
    let process = Running::when_ready(&mut sandbox.as_anyone("./threads serve"));
    assert_one_line_failure(
        &sandbox.output(&format!("calor record -p {}", process.pid())),
        "not allowed to attach",
    );
    assert!(!sandbox.path("profile.calor").exists());
}
