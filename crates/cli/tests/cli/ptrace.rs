//! Recording where perf events are refused.

use crate::lab::{Lab, Running, assert_one_line_failure, skipped_unless, wait_until};
use nix::sys::signal::Signal;

fn filtered(program: &str) -> Lab {
    let lab = Lab::with(program);
    lab.cc("without_perf.c", "without_perf", "");
    lab
}

#[test]
fn under_seccomp_a_command_is_still_profiled_and_one_line_says_how() {
    let lab = filtered("split");
    let (_, said) = lab.run("./without_perf calor record ./split 1500");
    let notices: Vec<_> = said.lines().filter(|line| line.contains("ptrace")).collect();
    assert!(matches!(notices[..], [line] if line.contains("would allow")), "{said}");
    assert_eq!(lab.info()["engine"], "ptrace");
    lab.stacks().assert_exact("main;round_of_work;sixty");
    let weights = lab.folded("");
    let share = weights.under("sixty") as f64 / weights.under("round_of_work") as f64;
    assert!((share - 0.6).abs() < 0.12, "{weights}");
    assert!((weights.total() as f64 / 1.5e9 - 1.0).abs() < 0.1, "{weights}");

    assert_one_line_failure(
        &lab.output("./without_perf calor record --engine perf true"),
        "perf events are refused",
    );
}

#[test]
fn hard_stacks_threads_and_children_are_whole() {
    let lab = filtered("hard");
    lab.cc("recursion.c", "recursion", "");
    lab.cc("threads.c", "threads", "");
    for (command, path) in [
        ("./hard fork", "main;forked;leaf"),
        ("./hard vfork", "main;vforked;leaf"),
        ("sh -c './hard exec; true'", "main;plain;leaf"),
        ("./hard array-within", "main;array_within;array_leaf"),
        ("./hard alternate-stack", "main;signalled;interrupted;*;handler;leaf"),
        ("./threads workers", "worker;steady"),
        ("./recursion 1000 1000 500", &format!("main;{}leaf", "descend;".repeat(1000))),
    ] {
        lab.run(&format!("./without_perf calor record {command}"));
        lab.stacks().assert_exact(path);
    }
}

#[test]
fn a_blocked_thread_is_not_woken() {
    let lab = filtered("threads");
    let (said, _) = lab.run("./without_perf calor record ./threads blocked");
    let (result, switches) = said.trim().split_once(' ').unwrap();
    // Being sampled would switch it out hundreds of times.
    assert!(result == "0" && switches.parse::<u32>().unwrap() <= 10, "{said}");
}

#[test]
fn a_thread_that_is_about_to_block_sees_no_eintr() {
    if !skipped_unless(cfg!(target_arch = "x86_64"), "x86-64") {
        assert!(
            filtered("threads")
                .output("./without_perf calor record -f 10000 ./threads polling")
                .status
                .success()
        );
    }
}

#[test]
fn job_control_still_stops_and_continues_the_process() {
    let lab = Lab::with("threads");
    let process = Running::when_ready(&mut lab.sh("./threads serve"));
    let mut calor = lab.sh(&format!("calor record --engine ptrace -p {}", process.pid()));
    let _calor = Running(calor.spawn().unwrap());
    lab.wait_for_samples();
    let cpu_time = || std::fs::read_to_string(format!("/proc/{}/schedstat", process.pid())).unwrap();
    let is_still = || {
        let before = cpu_time();
        std::thread::sleep(std::time::Duration::from_millis(300));
        cpu_time() == before
    };
    process.signal(Signal::SIGSTOP);
    wait_until("it stops", is_still);
    process.signal(Signal::SIGCONT);
    wait_until("it goes on", || !is_still());
}
