//! Processes that outlive the command.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, text, wait_until};
use nix::sys::signal::Signal;
use std::io::{Read, Write};
use std::process::Stdio;

/// Waits for the daemon of `programs/clocks.c`, and returns who adopted it.
fn adopter(sandbox: &Sandbox) -> String {
    wait_until("the daemon has served", || sandbox.path("served").exists());
    sandbox.setup("cat served; rm served")
}

#[test]
fn the_summary_tells_of_them_and_wait_all_records_them_unnoticed() {
    let sandbox = Sandbox::with("clocks");
    sandbox.output("./clocks daemon");
    let usual_adopter = adopter(&sandbox);
    for engine in ["auto", "ptrace"] {
        let said = text(&sandbox.output(&format!("calor record --engine {engine} ./clocks daemon")).stderr);
        assert!(said.contains("outlived the command") && said.contains("--wait-all"), "{said}");
        adopter(&sandbox);

        let output = sandbox.output(&format!("calor record --engine {engine} --wait-all ./clocks daemon"));
        assert!(sandbox.path("served").exists());
        assert_eq!((output.status.code(), adopter(&sandbox)), (Some(7), usual_adopter.clone()), "{engine}");
        assert!(!text(&output.stderr).contains("outlived"));
        let stacks = sandbox.folded("");
        assert!(stacks.under("serve") > 250_000_000, "{engine}\n{stacks}");
    }
    assert!(!sandbox.run("calor record sh -c 'true | true'").1.contains("outlived"));
}

#[test]
fn without_perf_events_an_orphan_of_parents_that_were_never_seen_is_told_from_a_stranger() {
    let sandbox = Sandbox::with("clocks");
    // Calor is stopped while the daemons begin, so it sees none of their parents.
    let line = "calor record -q --engine ptrace --wait-all sh -c 'echo ready; read go; cd ours; ../clocks daemon; echo'";
    sandbox.run("mkdir ours");
    let mut calor = Running::when_ready(sandbox.sh(line).stdin(Stdio::piped()));
    calor.signal(Signal::SIGSTOP);
    calor.0.stdin.take().unwrap().write_all(b"go\n").unwrap();
    sandbox.output("cp clocks stranger && ./stranger daemon");
    calor.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    calor.signal(Signal::SIGCONT);
    assert!(calor.0.wait().unwrap().success());
    assert!(sandbox.path("ours/served").exists());
    let stacks = sandbox.folded("--threads");
    assert!(stacks.weight(|stack| stack.starts_with("clocks")) > 250_000_000, "{stacks}");
    assert_eq!(stacks.weight(|stack| stack.starts_with("stranger")), 0, "{stacks}");
    adopter(&sandbox);
}

#[test]
fn a_signal_or_a_duration_ends_the_wait() {
    let sandbox = Sandbox::new();
    // The survivor ends when its standard input does, which is when the test is over.
    let line =
        |flags| format!("calor record --wait-all {flags} sh -c 'exec 3<&0; cat <&3 >/dev/null &' 2>said");
    let said = || std::fs::read_to_string(sandbox.path("said")).unwrap_or_default();
    for flags in ["-d 1", ""] {
        std::fs::remove_file(sandbox.path("said")).ok();
        let mut calor = Running(sandbox.sh(&line(flags)).stdin(Stdio::piped()).spawn().unwrap());
        let _input = calor.0.stdin.take();
        if flags.is_empty() {
            wait_until("it waits", || said().contains("The command has ended"));
            calor.signal(Signal::SIGINT);
        }
        assert!(calor.0.wait().unwrap().success());
        assert!(said().contains("1 process outlived the command"), "{}", said());
    }
}

#[test]
fn wait_all_is_refused_where_descendants_are_not_followed() {
    let sandbox = Sandbox::new();
    for flags in ["--no-inherit true", "--inspect 127.0.0.1:1"] {
        assert_one_line_failure(&sandbox.output(&format!("calor record --wait-all {flags}")), "--wait-all");
    }
}
