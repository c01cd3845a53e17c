//! Python frames, on real interpreters.

use crate::sandbox::{Running, Sandbox, Stacks, skipped_unless};

/// Debian's is stripped, and its evaluator has a cold part.
const DEBIANS: &str = "/usr/bin/python3";
const GIL_WAIT: &str = "[waiting for the GIL]";

/// An interpreter that `scripts/test` has installed from conda-forge into this folder.
pub fn installed(folder: &str) -> Option<String> {
    let first = std::env::var("CALOR_RUNTIMES").ok();
    if skipped_unless(first.is_some(), "CALOR_RUNTIMES to name a folder of new runtimes") {
        return None;
    }
    Some(format!("{}/../../{folder}/bin/python3", first?))
}

/// The oldest, the newest, and Debian's, which is between them.
pub fn pythons() -> Vec<String> {
    [installed("python3.9"), Some(DEBIANS.into()), installed("python3.15")].into_iter().flatten().collect()
}

pub fn python_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.setup("cp \"$PROGRAMS\"/python/*.py .");
    sandbox
}

fn notes(sandbox: &Sandbox) -> Vec<String> {
    let info = sandbox.read("info");
    info.lines().filter(|line| line.contains("Python")).map(String::from).collect()
}

/// Every path of calls in `chains.py`, from `main`.
const CHAINS: [&str; 9] = [
    "main;a1;a2;a3",
    "main;b1;b2;b3",
    "main;c1;c2;c3",
    "main;d1;__init__;d2",
    "main;é1;qsort;é2",
    "main;f1;fresh",
    "main;f1;f2",
    "main;g1;fresh",
    "main;g1;g2",
];

/// Those frames of a stack that are in [`CHAINS`], from `main` on.
fn chain_of(stack: &str) -> Vec<&str> {
    let frames = stack.split(';').skip_while(|&frame| frame != "<module>");
    let frames =
        frames.map(|frame| if frame.contains("qsort") { "qsort" } else { frame.trim_start_matches("Made.") });
    let is_listed = |frame: &&str| CHAINS.iter().any(|chain| chain.split(';').any(|name| name == *frame));
    // Imports have their own `__init__` and `main`.
    let mut chain: Vec<_> = frames.take_while(|&frame| frame != "_find_and_load").filter(is_listed).collect();
    chain.dedup_by(|frame, caller| *frame == "qsort" && *caller == "qsort");
    if chain.iter().all(|&frame| frame == "__init__") { Vec::new() } else { chain }
}

#[track_caller]
pub fn assert_only_possible_chains(stacks: &Stacks) {
    for (stack, _) in stacks.0.iter().filter(|(stack, _)| !stack.starts_with("[cut]")) {
        let chain = chain_of(stack);
        let is_possible = CHAINS.iter().any(|whole| whole.split(';').collect::<Vec<_>>().starts_with(&chain));
        assert!(is_possible && !stack.contains("_PyEval_EvalFrameDefault"), "{stack}");
    }
    for (stack, _) in stacks.0.iter().filter(|(stack, _)| stack.starts_with("[cut]")) {
        let rooted = format!("<module>;{stack}");
        let chain = chain_of(&rooted);
        let is_part =
            |whole: &&str| Vec::from_iter(whole.split(';')).windows(chain.len()).any(|it| it == chain);
        assert!(chain.is_empty() || CHAINS.iter().any(is_part), "{stack}");
    }
    assert!(stacks.weight(|stack| !chain_of(stack).is_empty()) * 2 > stacks.total(), "{stacks}");
    for function in ["b2", "c2", "d1", "é1"] {
        assert!(stacks.under(function) > 0, "{function}\n{stacks}");
    }
}

#[test]
fn chains_that_alternate_and_code_that_is_freed_give_no_impossible_stack() {
    let sandbox = python_sandbox();
    for python in pythons().into_iter().chain(installed("env")) {
        assert_only_possible_chains(
            &sandbox.record(&format!("--engine ptrace -f 4000 {python} chains.py 0.4")),
        );
    }
    assert_only_possible_chains(&sandbox.record(&format!("{DEBIANS} chains.py 0.5")));
}

#[test]
fn an_attach_gives_true_shares_lines_and_categories() {
    let sandbox = python_sandbox();
    let python = Running::when_ready(&mut sandbox.sh(&format!("{DEBIANS} split.py 30")));
    let stacks = sandbox.record(&format!("-d 1 -p {}", python.pid()));
    let (heavy, light) = (stacks.under("heavy") as f64, stacks.under("light") as f64);
    // Four standard errors of the share among 150 stops.
    assert!((heavy / (heavy + light) - 0.75).abs() < 0.14, "{stacks}");
    stacks.assert_exact("<module>;main;heavy");
    assert!(stacks.share_under("spin") > 0.8, "{stacks}");

    let top =
        |key: &str| sandbox.read(&format!("report --csv --sort {key}")).lines().nth(1).map(String::from);
    assert!(top("srcline").is_some_and(|row| row.contains("/split.py:13,") || row.contains("/split.py:12,")));
    assert!(top("category").is_some_and(|row| row.starts_with("interpreted,")));
}

#[test]
fn threads_that_live_for_milliseconds_have_their_python_frames() {
    let sandbox = python_sandbox();
    sandbox.record(&format!("{DEBIANS} brief_threads.py"));
    let later = sandbox.folded("--weight samples --time 0.4,");
    assert!(later.share_under("handle") > 0.8 && later.share_under("[cut]") < 0.05, "{later}");
}

#[test]
fn threads_have_their_python_names_and_their_waits_and_a_fork_has_its_frames() {
    let sandbox = python_sandbox();
    for python in pythons() {
        sandbox.run(&format!("calor record --offcpu {python} workers.py 0.1"));
        let (running, waiting) = (sandbox.folded("--weight samples"), sandbox.folded("--event off-cpu"));
        assert!(
            running.weight(|stack| stack.contains("<module>;main;child;spin")) > 0,
            "{python}\n{running}"
        );
        let is_spinner_at_gil = |stack: &str| stack.contains("run;spin;") && stack.contains(GIL_WAIT);
        assert!(
            waiting.weight(is_spinner_at_gil) > 0 && waiting.under("nap") > 150_000_000,
            "{python}\n{waiting}"
        );
        let threads = sandbox.read("report --csv --sort comm");
        for name in ["a spinner with a long name,", "spinner ж,", "sleeper,"] {
            assert!(threads.lines().any(|row| row.starts_with(name)), "{python}\n{threads}");
        }
    }
}

#[test]
fn a_wait_that_began_before_the_attach_has_its_frames_in_either_engine() {
    let sandbox = Sandbox::new();
    let script = "import time\ndef nap():\n print(flush=True); time.sleep(60)\nnap()";
    let python = Running::when_ready(&mut sandbox.sh(&format!("{DEBIANS} -c '{script}'")));
    for engine in ["auto", "ptrace"] {
        sandbox.run(&format!("calor record --engine {engine} --offcpu -d 0.4 -p {}", python.pid()));
        let waits = sandbox.folded("--event off-cpu");
        assert!(
            waits.weight(|stack| stack.contains("<module>;nap;")) * 10 > waits.total() * 9,
            "{engine}\n{waits}"
        );
    }
}

#[test]
fn without_stops_the_stacks_are_native_and_one_note_says_why() {
    let sandbox = python_sandbox();
    if sandbox.lacks_perf_events() {
        return;
    }
    let has_one_note =
        || matches!(&notes(&sandbox)[..], [note] if note.contains("Some Python stacks show the interpreter"));
    let stacks = sandbox.record(&format!("--disable-callstack-expand {DEBIANS} split.py 0.4"));
    assert!(
        stacks.share_under("_PyEval_EvalFrameDefault") > 0.9 && stacks.share_under("_start") > 0.9,
        "{stacks}"
    );
    assert!(has_one_note());
    sandbox.record(&format!("--disable-callstack-expand -f 99 {DEBIANS} split.py 0.8"));
    assert!(has_one_note());
}

#[test]
fn under_x_perf_a_function_shows_once_with_stops_and_without() {
    let (sandbox, Some(python)) = (python_sandbox(), installed("env")) else { return };
    for flags in ["", "--disable-callstack-expand"] {
        let line =
            format!("calor record {flags} sh -c 'echo $$; exec {python} -X perf split.py 0.3 >/dev/null'");
        let pid = sandbox.run(&line).0;
        std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).ok();
        let stacks = sandbox.stacks();
        let has_one = |stack: &str| stack.split(';').filter(|&frame| frame == "spin").count() == 1;
        assert!(
            stacks.share_under("spin") > 0.5 && stacks.weight(has_one) == stacks.under("spin"),
            "{stacks}"
        );
        assert!(notes(&sandbox).is_empty(), "{flags}");
    }
}

#[test]
fn a_version_that_is_not_known_has_native_stacks_and_one_note() {
    let sandbox = Sandbox::new();
    sandbox.cc("python/old.c", "python2", "-fno-inline");
    let stacks = sandbox.record("./python2");
    assert!(stacks.share_under("PyEval_EvalFrameEx") > 0.8 && stacks.share_under("_start") > 0.8, "{stacks}");
    assert!(matches!(&notes(&sandbox)[..], [note] if note.contains("older than 3.9")));
}
