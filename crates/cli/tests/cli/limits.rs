//! Small limits are worked within, or named.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure};

#[test]
fn a_small_limit_on_locked_memory_is_worked_within_or_named() {
    let sandbox = Sandbox::with("recursion");
    for limit in [64, 0] {
        // The kernel's own allowance is shared with this user's other recordings.
        let output =
            sandbox.output(&format!("ulimit -l {limit} && calor record -f 1000 ./recursion 100 1000 1200"));
        if output.status.success() {
            sandbox.stacks().assert_deep_exact(&format!("main;{}leaf", "descend;".repeat(100)));
        } else {
            assert_one_line_failure(&output, "ulimit -l");
        }
    }
    sandbox.run("ulimit -l 2048 && calor record -f 1000 ./recursion 100 1000 1200");
    sandbox.stacks().assert_deep_exact(&format!("main;{}leaf", "descend;".repeat(100)));
}

#[test]
fn a_limit_on_address_space_is_not_used_up_by_the_recorders_threads() {
    let sandbox = Sandbox::with("recursion");
    for kilobytes in [800_000, 900_000, 1_000_000] {
        sandbox.run(&format!("ulimit -v {kilobytes} && calor record --heap -f 1000 ./recursion 10 10 200"));
        assert!(sandbox.stacks().under("leaf") > 0);
    }
    assert_one_line_failure(&sandbox.output("ulimit -v 200000 && calor record touch ran"), "ulimit -v");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn six_hundred_threads_need_only_the_hard_limit_on_descriptors() {
    let sandbox = Sandbox::with("threads");
    sandbox.run("ulimit -n 64 && calor record -d 1 ./threads many");
    sandbox.stacks().assert_exact("main;steady");

    let process = Running::when_ready(&mut sandbox.sh("./threads many"));
    let attach = format!("calor record -d 2 -p {}", process.pid());
    sandbox.run(&format!("ulimit -Sn 256 && {attach}"));
    sandbox.stacks().assert_exact("main;steady");
    sandbox.run(&format!("ulimit -n 256 && {attach} --engine ptrace"));
    sandbox.stacks().assert_exact("main;steady");
    if !sandbox.lacks_perf_events() {
        assert_one_line_failure(
            &sandbox.output(&format!("ulimit -n 256 && {attach}")),
            "the hard limit is 256",
        );
    }
}

#[test]
fn an_attach_makes_do_with_two_descriptors_for_each_thread_and_cpu_and_one_more() {
    let sandbox = Sandbox::with("threads");
    if sandbox.lacks_perf_events() {
        return;
    }
    let process = Running::when_ready(&mut sandbox.sh("./threads many"));
    let limit = "$((601 * (2 * $(getconf _NPROCESSORS_ONLN) + 1) + 100))";
    sandbox.run(&format!("ulimit -n {limit} && calor record --engine perf -d 2 -p {}", process.pid()));
    sandbox.stacks().assert_exact("main;steady");
    assert!(sandbox.info()["cpu_time_covered"].as_f64() > Some(0.9), "{}", sandbox.info());
}

#[test]
fn without_perf_events_a_thread_that_naps_is_not_lost_among_many_that_sleep() {
    let sandbox = Sandbox::with("threads");
    let process = Running::when_ready(&mut sandbox.sh("./threads napping"));
    sandbox.record(&format!("--engine ptrace -d 4 -p {}", process.pid())).assert_exact("main;steady");
    assert!(sandbox.info()["cpu_time_covered"].as_f64() > Some(0.5), "{}", sandbox.info());
}
