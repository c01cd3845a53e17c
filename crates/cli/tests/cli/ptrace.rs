//! Recording where perf events are refused.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, wait_until};
use nix::sys::signal::Signal;

fn filtered(program: &str) -> Sandbox {
    let sandbox = Sandbox::with(program);
    sandbox.cc("without_perf.c", "without_perf", "");
    sandbox
}

#[test]
fn under_seccomp_a_command_is_still_profiled_and_one_line_says_how() {
    let sandbox = filtered("split");
    let (_, said) = sandbox.run("./without_perf calor record ./split 1500");
    let notices: Vec<_> = said.lines().filter(|line| line.contains("ptrace")).collect();
    assert!(matches!(notices[..], [line] if line.contains("would allow")), "{said}");
    assert_eq!(sandbox.info()["engine"], "ptrace");
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    let weights = sandbox.folded("");
    let share = weights.under("sixty") as f64 / weights.under("round_of_work") as f64;
    assert!((share - 0.6).abs() < 0.12, "{weights}");
    assert!((weights.total() as f64 / 1.5e9 - 1.0).abs() < 0.1, "{weights}");

    assert_one_line_failure(
        &sandbox.output("./without_perf calor record --engine perf true"),
        "perf events are refused",
    );
}

#[test]
fn hard_stacks_threads_and_children_are_whole() {
    let sandbox = filtered("hard");
    sandbox.cc("recursion.c", "recursion", "");
    sandbox.cc("threads.c", "threads", "");
    for (command, path) in [
        ("./hard fork", "main;forked;leaf"),
        ("./hard vfork", "main;vforked;leaf"),
        ("sh -c './hard exec; true'", "main;plain;leaf"),
        ("./hard array-within", "main;array_within;array_leaf"),
        ("./hard alternate-stack", "main;signalled;interrupted;*;handler;leaf"),
        ("./threads workers", "worker;steady"),
        ("./recursion 1000 1000 500", &format!("main;{}leaf", "descend;".repeat(1000))),
    ] {
        sandbox.run(&format!("./without_perf calor record {command}"));
        sandbox.stacks().assert_exact(path);
    }
}

#[test]
fn a_blocked_thread_is_not_woken() {
    let sandbox = filtered("threads");
    let (said, _) = sandbox.run("./without_perf calor record ./threads blocked");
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
    let sandbox = Sandbox::with("threads");
    let process = Running::when_ready(&mut sandbox.sh("./threads serve"));
    let mut calor = sandbox.sh(&format!("calor record --engine ptrace -p {}", process.pid()));
    let _calor = Running(calor.spawn().unwrap());
    sandbox.wait_for_samples();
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

#[test]
fn a_library_that_takes_the_place_of_another_has_its_own_names() {
    let sandbox = Sandbox::with("swap_libraries");
    for name in ["first", "other"] {
        sandbox.cc("swap_libraries.c", &format!("{name}.so"), &format!("-shared -fPIC -DWORK=in_{name}"));
    }
    for (engine, mode) in [("ptrace", ""), ("ptrace", "copy"), ("auto", "copy")] {
        let stacks = sandbox.record(&format!("--engine {engine} ./swap_libraries {mode} 1500"));
        for name in ["first", "other"] {
            let right = stacks.weight(|stack| stack.contains(&format!("call_{name};in_{name}")));
            assert!(right >= 50 && right == stacks.under(&format!("in_{name}")), "{engine} {mode}\n{stacks}");
        }
    }
}
