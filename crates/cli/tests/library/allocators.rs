//! `calor record --heap` under each allocator that it hooks.

use crate::sandbox::Sandbox;
use crate::{assert_within_a_tenth, event, weight};

fn with_allocators(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("memory/allocators.cpp", "allocators", flags);
    sandbox
}

/// Each of these sizes has a stratum of its own, so its figure is within one interval of 128 KB.
#[track_caller]
fn assert_known_amounts(sandbox: &Sandbox) {
    let [bytes, count, peak, leaked, short_lived] =
        ["alloc-bytes", "alloc-count", "peak-bytes", "leaked-bytes", "short-lived-count"]
            .map(|name| event(sandbox, "", name));
    assert_within_a_tenth(&leaked, "main;leak", 10_000_000);
    assert_within_a_tenth(&peak, "main;spike", 50_000_000);
    assert_within_a_tenth(&bytes, "main;churn", 200_000_000);
    assert_within_a_tenth(&count, "main;churn", 1_000_000);
    assert_within_a_tenth(&short_lived, "main;churn", 1_000_000);
    assert_eq!([leaked.under("churn"), leaked.under("spike"), short_lived.under("leak")], [0; 3]);
    assert_eq!([&bytes, &leaked].map(|it| weight(it, "main;own_calls")), [3_000_000, 1_000_000]);
    assert_eq!([&bytes, &leaked].map(|it| weight(it, "main;mapped")), [4 << 20, 3 << 20]);
    assert!(leaked.total() < 15_500_000, "an allocator's own mappings are counted\n{leaked}");
}

#[test]
fn a_known_leak_and_a_known_peak_are_at_their_stacks_under_each_allocator() {
    let sandbox = with_allocators("");
    for library in ["", "libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        println!("with {library:?}");
        let said = sandbox.run(&format!("calor record --heap env LD_PRELOAD={library} ./allocators")).1;
        assert!(!said.contains("ld.so") && !said.contains("no hook saw"), "{said}");
        assert_known_amounts(&sandbox);
    }
}

#[test]
fn the_same_holds_without_perf_events_and_an_exception_passes_the_hook() {
    let sandbox = with_allocators("-Wl,--no-as-needed -l:libjemalloc.so.2");
    assert_eq!(sandbox.run("calor record --heap --engine ptrace ./allocators throw").0, "refused\n");
    assert_known_amounts(&sandbox);
}

#[test]
fn the_frames_of_allocators_are_shown_on_request() {
    let sandbox = with_allocators("");
    sandbox.run("calor record --heap --show-allocators ./allocators");
    let leaked = event(&sandbox, "", "leaked-bytes");
    assert!(leaked.weight(|stack| stack.contains(";leak;operator new")) > 9_000_000, "{leaked}");
}

#[test]
fn javascript_functions_are_in_the_stacks_of_their_allocations() {
    let sandbox = Sandbox::new();
    sandbox.setup("cp \"$PROGRAMS/memory/holder.cjs\" .");
    sandbox.run("calor record --heap node holder.cjs");
    let peak = event(&sandbox, "", "peak-bytes");
    let under_leak =
        peak.weight(|stack| stack.split(';').any(|frame| frame.split(' ').next() == Some("leak")));
    assert!(under_leak.abs_diff(40_000_000) < 4_000_000, "{under_leak}\n{peak}");
}
