//! Small limits are worked within, or named.

use crate::lab::{Lab, Running, assert_one_line_failure};

#[test]
fn a_small_limit_on_locked_memory_is_worked_within_or_named() {
    let lab = Lab::with("recursion");
    for limit in [64, 0] {
        // The kernel's own allowance is shared with this user's other recordings.
        let output =
            lab.output(&format!("ulimit -l {limit} && calor record -f 1000 ./recursion 100 1000 1200"));
        if output.status.success() {
            lab.stacks().assert_exact(&format!("main;{}leaf", "descend;".repeat(100)));
        } else {
            assert_one_line_failure(&output, "ulimit -l");
        }
    }
    lab.run("ulimit -l 2048 && calor record -f 1000 ./recursion 100 1000 1200");
    lab.stacks().assert_exact(&format!("main;{}leaf", "descend;".repeat(100)));
}

#[test]
fn six_hundred_threads_need_only_the_hard_limit_on_descriptors() {
    let lab = Lab::with("threads");
    lab.run("ulimit -n 64 && calor record -d 1 ./threads many");
    lab.stacks().assert_exact("main;steady");

    let process = Running::when_ready(&mut lab.sh("./threads many"));
    let attach = format!("calor record -d 2 -p {}", process.pid());
    lab.run(&format!("ulimit -Sn 256 && {attach}"));
    lab.stacks().assert_exact("main;steady");
    lab.run(&format!("ulimit -n 256 && {attach} --engine ptrace"));
    lab.stacks().assert_exact("main;steady");
    if !lab.lacks_perf_events() {
        assert_one_line_failure(&lab.output(&format!("ulimit -n 256 && {attach}")), "the hard limit is 256");
    }
}
