//! Stacks that the kernel's copy does not hold. They are cut until the recorder has seen the first, so the share of
//! whole ones depends on how soon it gets a CPU.

use crate::sandbox::Sandbox;

fn recursion(frames: usize) -> String {
    format!("main;{}leaf", "descend;".repeat(frames))
}

#[test]
fn thousands_of_frames_and_a_megabyte_of_stack_are_whole() {
    let sandbox = Sandbox::with("recursion");
    for (frames, bytes) in [(1500, 8), (5000, 16), (100, 1000), (1000, 1000), (4, 256_000)] {
        sandbox
            .record(&format!("-f 1000 ./recursion {frames} {bytes} 1200"))
            .assert_deep_exact(&recursion(frames));
    }
}

#[test]
fn a_recursion_that_is_rebuilt_every_millisecond_is_not_taken_for_changing_callers() {
    Sandbox::with("recursion")
        .record("-f 1000 ./recursion 200 2000 2000 1000")
        .assert_deep_exact(&recursion(200));
}

#[test]
fn a_stack_past_the_limit_is_cut_and_says_why() {
    let sandbox = Sandbox::with("recursion");
    let stacks = sandbox.record("-f 200 ./recursion 70000 1 400 200000");
    assert!(
        stacks.weight(|stack| stack.starts_with("[cut];descend") && stack.contains("leaf")) * 10
            >= stacks.under("leaf") * 9
    );
    assert!(sandbox.info()["cut_stacks"]["too-deep"].as_u64().unwrap() * 2 > stacks.total());
}

#[test]
fn untouched_arrays_and_an_alternate_signal_stack_are_whole() {
    let sandbox = Sandbox::new();
    sandbox.cc("hard.c", "hard", "-DWORK_US=1500000");
    for (case, path) in [
        ("array-above", "main;array_above;leaf"),
        ("array-within", "main;array_within;array_leaf"),
        ("alternate-stack", "main;signalled;interrupted;*;handler;leaf"),
    ] {
        sandbox.run(&format!("calor record ./hard {case}"));
        // Shares are of time, since the default rate falls once the stacks have turned out to be deep.
        sandbox.folded("").assert_deep_exact(path);
    }
}
