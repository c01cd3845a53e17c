//! Processes that outlive the command.

use crate::lab::{Lab, Running, assert_one_line_failure, text, wait_until};
use nix::sys::signal::Signal;

/// Waits for the daemon of `programs/clocks.c`, and returns who adopted it.
fn adopter(lab: &Lab) -> String {
    wait_until("the daemon has served", || lab.path("served").exists());
    lab.setup("cat served; rm served")
}

#[test]
fn the_summary_tells_of_them_and_wait_all_records_them() {
    let lab = Lab::with("clocks");
    lab.output("./clocks daemon");
    let usual_adopter = adopter(&lab);
    for engine in ["auto", "ptrace"] {
        let said = text(&lab.output(&format!("calor record --engine {engine} ./clocks daemon")).stderr);
        assert!(said.contains("outlived the command") && said.contains("--wait-all"), "{said}");
        adopter(&lab);

        let output = lab.output(&format!("calor record --engine {engine} --wait-all ./clocks daemon"));
        assert!(lab.path("served").exists());
        assert_eq!(output.status.code(), Some(7));
        // Without perf events, adopting an orphan is the only way to know it from a stranger.
        assert_eq!(adopter(&lab) == usual_adopter, lab.info()["engine"] == "perf");
        assert!(!text(&output.stderr).contains("outlived"));
        let stacks = lab.folded("");
        assert!(stacks.under("serve") > 250_000_000, "{engine}\n{stacks}");
    }
    assert!(!lab.run("calor record sh -c 'true | true'").1.contains("outlived"));
}

#[test]
fn a_signal_or_a_duration_ends_the_wait() {
    let lab = Lab::new();
    // The survivor ends when its standard input does, which is when the test is over.
    let line =
        |flags| format!("calor record --wait-all {flags} sh -c 'exec 3<&0; cat <&3 >/dev/null &' 2>said");
    let said = || std::fs::read_to_string(lab.path("said")).unwrap_or_default();
    for flags in ["-d 1", ""] {
        std::fs::remove_file(lab.path("said")).ok();
        let mut calor = Running(lab.sh(&line(flags)).stdin(std::process::Stdio::piped()).spawn().unwrap());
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
    let lab = Lab::new();
    for flags in ["--no-inherit true", "--heap true", "--inspect 127.0.0.1:1"] {
        assert_one_line_failure(&lab.output(&format!("calor record --wait-all {flags}")), "--wait-all");
    }
}
