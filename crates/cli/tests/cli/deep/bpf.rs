//! Where BPF is allowed, deep stacks and Python's frames need no tracing.

use super::unnoticed::is_traced;
use crate::python;
use crate::sandbox::{Running, Sandbox, Stacks, is_root, skipped_unless, succeed, wait_until};
use std::path::Path;

fn lacks_bpf(sandbox: &Sandbox) -> bool {
    // `bpf_loop` is the newest of the kernel's functions that the program calls.
    let has_helpers = std::fs::read_to_string("/proc/kallsyms").is_ok_and(|it| it.contains(" bpf_loop\n"));
    let has_types = Path::new("/sys/kernel/btf/vmlinux").exists();
    sandbox.lacks_perf_events() || skipped_unless(is_root() && has_helpers && has_types, "root, and BPF")
}

/// Records in a way that never traces.
fn record_untraced(sandbox: &Sandbox, command: &str) -> Stacks {
    sandbox.setup("rm -rf profiles");
    succeed(&mut sandbox.as_anyone(&format!("calor record --every 60 -f 1000 -o profiles {command}")));
    sandbox.setup("cp profiles/*.calor profile.calor && chmod a+r profile.calor");
    sandbox.stacks()
}

#[test]
fn an_attach_to_a_deep_thread_has_its_whole_stacks_and_never_traces_it() {
    let sandbox = Sandbox::with("unaware");
    if lacks_bpf(&sandbox) {
        return;
    }
    let program = Running::when_ready(&mut sandbox.sh("./unaware serving"));
    let line = format!("calor record -q -d 1 -p {}", program.pid());
    let mut calor = Running(sandbox.as_anyone(&line).spawn().unwrap());
    wait_until("it ends", || {
        assert!(!is_traced(&program.pid()));
        calor.0.try_wait().unwrap().inspect(|status| assert!(status.success())).is_some()
    });
    let stacks = sandbox.stacks();
    assert!(stacks.share_under("main") > 0.97 && stacks.share_under("serving") > 0.97, "{stacks}");
}

#[test]
fn a_recording_that_is_left_on_has_deep_stacks_with_their_true_callers() {
    let sandbox = Sandbox::with("turns");
    if lacks_bpf(&sandbox) {
        return;
    }
    let stacks = record_untraced(&sandbox, "./turns 50 2000");
    for turn in ["a", "b"] {
        stacks.assert_deep_exact(&format!("main;caller_{turn};{}leaf_{turn}", "descend;".repeat(500)));
    }
}

#[test]
fn pythons_chains_and_freed_code_give_no_impossible_stack() {
    let sandbox = python::python_sandbox();
    if lacks_bpf(&sandbox) {
        return;
    }
    for python in python::pythons().into_iter().chain(python::installed("env")) {
        let stacks = record_untraced(&sandbox, &format!("{python} chains.py 1.5"));
        python::assert_only_possible_chains(&stacks);
        assert!(stacks.share_under("[cut]") < 0.1, "{python}\n{stacks}");
    }
}

#[test]
fn pythons_threads_have_their_names_and_a_fork_has_its_frames() {
    let sandbox = python::python_sandbox();
    if lacks_bpf(&sandbox) {
        return;
    }
    for python in python::pythons() {
        let stacks = record_untraced(&sandbox, &format!("{python} workers.py 0.4"));
        assert!(stacks.weight(|stack| stack.contains("<module>;main;child;spin")) > 0, "{python}\n{stacks}");
        let threads = sandbox.read("report --csv --sort comm");
        assert!(threads.contains("\na spinner with a long name,"), "{python}\n{threads}");
    }
}
