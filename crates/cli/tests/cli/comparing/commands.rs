//! `calor compare`

use super::{diff, significant};
use crate::sandbox::{Running, Sandbox, text, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::fs;

fn compare(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("calor compare --json {arguments}")).0).unwrap()
}

fn lines(sandbox: &Sandbox, file: &str) -> Vec<String> {
    fs::read_to_string(sandbox.path(file)).unwrap_or_default().lines().map(String::from).collect()
}

/// A command that burns so much CPU time in `added_work`, however busy the machine is.
fn burning(milliseconds: u32) -> String {
    format!("'LD_PRELOAD=./added_work.so ADDED_WORK_US={milliseconds}000 /bin/true'")
}

#[test]
fn a_clear_regression_stops_the_runs_fails_the_gate_and_names_its_function() {
    let sandbox = Sandbox::new();
    sandbox.cc("added_work.c", "added_work.so", "-shared -fPIC");
    let (before, after) = (burning(40), burning(160));
    let output =
        sandbox.output(&format!("calor compare --max-time 600 --fail-above 5 -o kept {before} {after}"));
    let said = text(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{said}{}", text(&output.stderr));
    let lines: Vec<_> = said.lines().collect();
    assert!(lines[0].starts_with("CPU time:") && lines[0].ends_with("slower"), "{said}");
    assert!(lines[1].starts_with("wall time:") && lines[2].starts_with("peak memory:"), "{said}");
    assert!(lines[5].ends_with("added_work") && said.contains("stopped early"), "{said}");

    let kept = diff(&sandbox, "kept/before kept/after");
    let runs = kept["runs"]["before"].as_u64().unwrap();
    assert!(said.contains(&format!("Runs: {runs} before, {runs} after")), "{said}");
    assert!((kept["total"]["change"].as_f64().unwrap() / 120e6 - 1.0).abs() < 0.25, "{kept}");
    assert_eq!(sandbox.setup("ls -A kept"), "after\nbefore\n");

    let again = sandbox.output("calor compare -o kept 'touch ran' true");
    assert!(
        again.status.code() == Some(2)
            && text(&again.stderr).contains("not empty")
            && !sandbox.path("ran").exists()
    );
}

#[test]
fn the_sides_warm_up_and_take_turns_in_a_balanced_order_each_after_its_preparation() {
    let sandbox = Sandbox::new();
    let (out, said) = sandbox.run(
        "calor compare --runs 6 --prepare 'echo p >>log; echo noise' 'echo a >>log; echo noise' 'echo b >>log; echo noise >&2'",
    );
    assert!(
        out.contains("Runs: 6 before, 6 after") && !said.contains("noise\n") && !out.contains("\nnoise"),
        "{out}{said}"
    );
    let log = lines(&sandbox, "log").concat();
    assert_eq!((log.len(), &log[..4]), (28, "papb"));
    assert!(log.as_bytes()[4..].chunks(8).all(|block| block == b"papbpbpa" || block == b"pbpapapb"), "{log}");
}

#[test]
fn the_time_limit_ends_the_runs_after_one_pair_at_least() {
    let found = compare(&Sandbox::new(), "--max-time 0.01 true true");
    assert!(found["runs"]["after"] == 1 && found["peak_memory"]["verdict"] == "cannot tell", "{found}");
}

#[test]
fn a_failure_shows_the_output_and_gives_no_verdict() {
    let sandbox = Sandbox::new();
    for (arguments, shown, cause) in [
        (
            "true 'echo broken; exit 3'",
            "broken",
            "command after is no evidence: its command exited with status 3",
        ),
        ("'echo broken; exit 1' true", "broken", "command before is no evidence"),
        ("true 'echo dying; kill -9 $$'", "dying", "signal 9"),
        ("'true | cat' 'sh -c \"echo dying >&2; kill -9 \\$\\$\" | cat'", "dying", "signal 9"),
        ("'missing | cat' true", "not found", "could not be found"),
        ("--prepare 'false | cat' true true", "", "--prepare failed"),
        ("missing missing", "not found", "could not be found"),
        ("true 'mkdir once'", "exists", "run 1 of the command after"),
        ("--prepare 'echo unready; false' true true", "unready", "--prepare failed"),
        ("true ' '", "", "empty"),
    ] {
        let output = sandbox.output(&format!("calor compare {arguments}"));
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{arguments}: {said}");
        assert!(said.contains(shown) && said.contains(cause), "{arguments}: {said}");
    }
    let (out, said) = sandbox.run("calor compare --runs 2 'echo finding; exit 1' 'exit 1'");
    assert!(
        out.contains("Runs: 2 before") && said.contains("finding") && said.contains("status 1"),
        "{said}"
    );
}

#[test]
fn an_added_sleep_fails_the_gate_even_into_a_closed_pipe_and_offcpu_says_where() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let line = "calor compare --max-time 600 --offcpu --fail-above 50 -o kept 'sleep 0.01' 'sleep 0.5'";
    let output = sandbox.sh(line).stdout(writer).output().unwrap();
    let said = text(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("wall time has grown"), "{said}");
    let found = diff(&sandbox, "kept/before kept/after");
    let waits = significant(&found["waits"]["functions"]);
    assert!(waits.first().is_some_and(|name| name.contains("sleep")), "{found}");
}

#[test]
fn peak_memory_is_the_commands_own_and_heap_compares_allocations() {
    let sandbox = Sandbox::new();
    let reading = |megabytes| format!("'dd if=/dev/zero of=/dev/null count=1 bs={megabytes}MB'");
    let found = compare(&sandbox, &format!("--heap --runs 2 {} {}", reading(10), reading(50)));
    for figure in ["total", "peak_memory"] {
        let change = &found[figure];
        assert!((change["change"].as_f64().unwrap() / 40e6 - 1.0).abs() < 0.05, "{found}");
        assert!(change["verdict"] == "more" && change["before"].as_f64() < Some(20e6), "{found}");
    }
    assert!(found["event"] == "alloc-bytes" && found["cpu_time"]["after"].as_f64() > Some(0.0), "{found}");
}

#[test]
fn every_output_of_diff_is_there() {
    let sandbox = Sandbox::new();
    for (form, start) in [("--markdown", "`CPU time`: **"), ("--svg", "<svg"), ("--html", "<!doctype html")] {
        let out = sandbox.run(&format!("calor compare --runs 1 {form} true true")).0;
        assert!(out.to_lowercase().starts_with(&start.to_lowercase()), "{out:.100}");
    }
}

#[test]
fn a_signal_ends_the_command_and_leaves_no_files() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 scratch");
    let line = "env TMPDIR=scratch calor compare 'echo $$ >pid; exec sleep 600' true";
    let mut running = Running(sandbox.sh(line).spawn().unwrap());
    wait_until("the command runs", || !lines(&sandbox, "pid").is_empty());
    running.signal(Signal::SIGTERM);
    assert_eq!(running.0.wait().unwrap().code(), Some(143));
    assert!(!std::path::Path::new("/proc").join(&lines(&sandbox, "pid")[0]).exists());
    assert_eq!(sandbox.setup("ls -A scratch"), "");
}

#[test]
fn a_shell_runs_both_sides_or_neither() {
    let sandbox = Sandbox::new();
    for (folder, after, expected) in [("neither", "true", "true"), ("both", "'true; true'", "/bin/sh")] {
        sandbox.run(&format!("calor compare --runs 1 -o {folder} true {after}"));
        let said = sandbox.run(&format!("calor info --json {folder}/before/0001.calor")).0;
        let found: Value = serde_json::from_str(&said).unwrap();
        assert_eq!(found["command"][0], expected, "{found}");
    }
}

#[test]
fn a_change_that_cpu_time_does_not_explain_points_to_offcpu() {
    let said = Sandbox::new().run("calor compare --max-time 600 'sleep 0.01' 'sleep 0.5'").0;
    assert!(said.contains("--offcpu shows the waits"), "{said}");
}

#[test]
fn wall_time_and_peak_memory_are_the_commands_own_and_not_the_recorders() {
    let sandbox = Sandbox::new();
    let found = compare(&sandbox, "--runs 1 -o kept 'sleep 0.1' true");
    let [wall, peak] = ["wall_time", "peak_memory"].map(|figure| found[figure]["before"].as_f64().unwrap());
    assert!((1e5..10e6).contains(&peak), "{peak}");
    let recorded = calor_store::Reader::new(fs::File::open(sandbox.path("kept/before/0001.calor")).unwrap());
    let duration = recorded.unwrap().read_all(calor_profile::Detail::Functions).unwrap().run.duration_ns;
    assert!((100e6..duration as f64).contains(&wall), "{wall} of {duration}");
}

#[test]
fn a_pipeline_that_head_ends_has_not_failed_and_its_line_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.run("calor compare --runs 1 'yes | head -1' 'yes | head -1 &&touch went-on'");
    assert!(sandbox.path("went-on").exists());
}

#[test]
fn a_signal_ends_what_the_shell_has_started_and_a_command_that_ignores_it() {
    for (start, options) in [("", ""), ("", "true --prepare"), ("trap \"\" TERM;", "")] {
        let sandbox = Sandbox::new();
        let line = format!("calor compare {options} '{start} sleep 600 & echo $! >pid; wait' true");
        let mut running = Running(sandbox.sh(&line).spawn().unwrap());
        wait_until("the command runs", || !lines(&sandbox, "pid").is_empty());
        running.signal(Signal::SIGTERM);
        assert_eq!(running.0.wait().unwrap().code(), Some(143));
        // A zombie has no command line.
        let command_line = format!("/proc/{}/cmdline", lines(&sandbox, "pid")[0]);
        wait_until("the sleep has ended", || fs::read(&command_line).unwrap_or_default().is_empty());
    }
}

#[test]
fn work_that_outlives_a_command_gives_no_verdict_unless_it_is_counted() {
    let sandbox = Sandbox::new();
    let output = sandbox.output("calor compare --runs 1 true 'sleep 3 &'");
    let said = text(&output.stderr);
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{said}");
    assert!(
        said.contains("run 1 of the command after is no evidence: 1 of its processes outlived"),
        "{said}"
    );

    sandbox.cc("added_work.c", "added_work.so", "-shared -fPIC");
    let found = compare(
        &sandbox,
        "--runs 1 --wait-all true 'LD_PRELOAD=./added_work.so ADDED_WORK_US=300000 /bin/true &'",
    );
    assert!(
        found["total"]["after"].as_f64() > Some(290e6) && found["wall_time"]["after"].as_f64() > Some(290e6),
        "{found}"
    );

    // Only the first run starts this server.
    sandbox.run("calor compare --runs 1 true 'if mkdir started; then sleep 3 & fi'");
}

#[test]
fn own_code_comes_first_where_the_change_is_in_a_library_that_it_calls() {
    let sandbox = Sandbox::new();
    sandbox.cc("distinct.c", "slow", "");
    sandbox.cc("distinct.c", "fixed", "-DFIXED");
    sandbox.setup("seq -f 'word%06g' 30000 >words");
    let said = sandbox.run("calor compare --runs 5 './slow words' './fixed words'").0;
    let lines: Vec<_> = said.lines().collect();
    assert!(lines[4].starts_with("Own code") && lines[6].ends_with("faster   insert"), "{said}");
    assert!(lines.contains(&"Self:"), "{said}");
}

#[test]
fn commands_start_with_the_signals_that_calor_was_started_with() {
    let sandbox = Sandbox::new();
    let show = "grep -E 'Sig(Ign|Blk)' /proc/self/status";
    for state in ["--default-signal", "--ignore-signal=PIPE,CHLD,HUP --block-signal=USR1"] {
        let expected = sandbox.run(&format!("env {state} {show}")).0.replace('\t', "    ");
        // A plain command has no shell to change them, and one that fails has its output shown.
        let plain = "'grep -h -e SigIgn -e SigBlk /proc/self/status missing'";
        for arguments in [format!("{plain} true"), format!("--prepare {plain} true true")] {
            let said = text(&sandbox.output(&format!("env {state} calor compare {arguments}")).stderr);
            assert!(said.contains(&expected), "{said} lacks {expected}");
        }
    }
}
