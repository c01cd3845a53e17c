//! Processes that outlive the command.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, text, wait_until};
use nix::sys::signal::Signal;

/// Waits for the daemon of `programs/clocks.c`, and returns who adopted it.
fn adopter(sandbox: &Sandbox) -> String {
    wait_until("the daemon has served", || sandbox.path("served").exists());
    sandbox.setup("cat served; rm served")
}

#[test]
fn the_summary_tells_of_them_and_wait_all_records_them() {
    let sandbox = Sandbox::with("clocks");
    sandbox.output("./clocks daemon");
    let usual_adopter = adopter(&sandbox);
    for engine in ["auto", "ptrace"] {
        let said = text(&sandbox.output(&format!("calor record --engine {engine} ./clocks daemon")).stderr);
        assert!(said.contains("outlived the command") && said.contains("--wait-all"), "{said}");
        adopter(&sandbox);

        let output = sandbox.output(&format!("calor record --engine {engine} --wait-all ./clocks daemon"));
        assert!(sandbox.path("served").exists());
        assert_eq!(output.status.code(), Some(7));
        // Without perf events, adopting an orphan is the only way to know it from a stranger.
        assert_eq!(adopter(&sandbox) == usual_adopter, sandbox.info()["engine"] == "perf");
        assert!(!text(&output.stderr).contains("outlived"));
        let stacks = sandbox.folded("");
        assert!(stacks.under("serve") > 250_000_000, "{engine}\n{stacks}");
    }
    assert!(!sandbox.run("calor record sh -c 'true | true'").1.contains("outlived"));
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
        let mut calor =
            Running(sandbox.sh(&line(flags)).stdin(std::process::Stdio::piped()).spawn().unwrap());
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
    for flags in ["--no-inherit true", "--heap true", "--inspect 127.0.0.1:1"] {
        assert_one_line_failure(&sandbox.output(&format!("calor record --wait-all {flags}")), "--wait-all");
    }
}
