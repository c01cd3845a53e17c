//! Java, Python and Go on aarch64, in a boot of their own.

use super::{Guest, cross_compile, run_qemu, without_process};
use crate::sandbox::{Sandbox, Stacks, skipped_unless};
use crate::{java, python};
use std::path::Path;

/// `scripts/test` unpacks Debian's packages here.
const RUNTIMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/arm-runtimes/root");

fn boot(calor: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.setup(&format!(
        r#"cp -a '{RUNTIMES}' root && mkdir -m 777 root/sandbox && rm -r root/usr/share
        javac --release 11 -d root/sandbox "$PROGRAMS/java/Chains.java"
        cp "$PROGRAMS/python/chains.py" root/sandbox
        GOCACHE="$PWD/cache" GOARCH=arm64 go build -ldflags='-s -w' -o root/sandbox/go-stacks "$PROGRAMS/go/stacks.go""#
    ));
    cross_compile(&sandbox, "as_nobody", "root/sandbox/as_nobody", "");
    cross_compile(&sandbox, "recursion", "root/sandbox/recursion", "");
    run_qemu(&sandbox, calor, "languages.sh", 2)
}

fn stacks_of(step: &str) -> Option<Stacks> {
    stacks_of_process(step, "")
}

fn stacks_of_process(step: &str, name: &str) -> Option<Stacks> {
    let guest = if Path::new(RUNTIMES).exists() { Guest::booted("languages", boot) } else { None };
    skipped_unless(guest.is_some(), "the runtimes and the build for aarch64 that scripts/test makes");
    let mut stacks = guest?.stacks(step);
    stacks.0.retain(|(stack, _)| stack.starts_with(name));
    Some(without_process(stacks))
}

#[test]
fn javas_chains_give_no_impossible_stack() {
    let Some((compiled, interpreted)) = stacks_of("java").zip(stacks_of("java-interpreted")) else { return };
    // On Arm, JDK 17's optimising compiler gives the call in an inlined `b3` the scope of `b2`, as
    // `-XX:CompileCommand=print` shows.
    java::assert_chains_reach(&compiled, "compiled", ["Chains.b2", "Chains.c3"]);
    java::assert_only_possible_chains(&stacks_of("java-not-inlined").unwrap(), "not inlined");
    java::assert_only_possible_chains(&interpreted, "interpreted");
}

#[test]
fn pythons_chains_give_no_impossible_stack() {
    let Some(stacks) = stacks_of("python") else { return };
    python::assert_only_possible_chains(&stacks);
}

#[test]
fn a_recording_of_the_whole_system_has_pythons_frames_and_deep_stacks_by_bpf() {
    let Some(stacks) = stacks_of_process("python-everyone", "python") else { return };
    python::assert_only_possible_chains(&stacks);
    let Some(stacks) = stacks_of_process("deep-everyone", "recursion") else { return };
    let route = format!("main;{}leaf", "descend;".repeat(500));
    assert!(2 * stacks.weight(|stack| stack.contains(&route)) > stacks.total(), "{stacks}");
}

#[test]
fn a_stripped_go_program_has_its_callers_and_its_inlined_calls() {
    let Some(stacks) = stacks_of("go") else { return };
    let whole = stacks.weight(|stack| stack.starts_with("runtime.goexit;runtime.main;main.main;main.three"));
    // The emulator is so slow that a sample often falls into the delivery of Go's own signals, where it is cut.
    let cut = stacks.weight(|stack| stack.starts_with("[cut];") && stack.contains("main.three"));
    assert!(whole >= 20 && whole + cut == stacks.under("main.three") && 50 * cut <= whole, "{stacks}");
    assert!(2 * stacks.weight(|stack| stack.contains("main.three;main.mix")) > whole, "{stacks}");
}
