//! Scripts and generated code, on real runtimes.

mod attaching;
pub mod debuggers;
mod launching;
mod others;
mod tiers;

use crate::sandbox::{Running, Sandbox, Stacks, skipped_unless, wait_until};
use std::collections::HashMap;

/// A program of the folder that `scripts/test` fills from conda-forge.
fn newer(program: &str) -> Option<String> {
    let folder = std::env::var("CALOR_RUNTIMES").ok();
    (!skipped_unless(folder.is_some(), &format!("CALOR_RUNTIMES to name a folder with a new {program}")))
        .then(|| format!("{}/{program}", folder.unwrap()))
}

/// The Node on the path, and the newest.
pub fn nodes() -> impl Iterator<Item = String> {
    ["node".to_owned()].into_iter().chain(newer("node"))
}

/// A sandbox with `programs/js` and its addon.
fn js_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.setup("cp \"$PROGRAMS\"/js/*.cjs .");
    sandbox.cc("js/addon.cpp", "addon.node", "-shared -fPIC");
    sandbox
}

/// The share of the sampled weight that each value of a key has.
fn shares(sandbox: &Sandbox, key: &str, arguments: &str) -> HashMap<String, f64> {
    let table = sandbox.run(&format!("calor report --csv --sort {key} {arguments}")).0;
    let row = |line: &str| {
        let cells: Vec<_> = line.rsplitn(4, ',').collect();
        (cells[3].to_owned(), cells[0].parse::<f64>().unwrap())
    };
    assert_eq!(table.lines().next(), Some(&*format!("{key},event,samples,weight")));
    let rows: Vec<_> = table.lines().skip(1).map(row).filter(|(name, _)| name != "unsampled").collect();
    let total: f64 = rows.iter().map(|(_, weight)| weight).sum();
    rows.into_iter().map(|(name, weight)| (name, weight / total)).collect()
}

/// The weight of the stacks that have these frames in this order, with anything between them.
fn through(stacks: &Stacks, frames: &[&str]) -> u64 {
    stacks.weight(|stack| {
        let mut rest = stack.split(';');
        frames.iter().all(|&wanted| rest.any(|frame| frame.starts_with(wanted)))
    })
}

/// Starts a line of shell with its standard error in a file, and waits for some words there.
fn once_it_says(sandbox: &Sandbox, line: &str, file: &str, words: &str) -> Running {
    std::fs::remove_file(sandbox.path(file)).ok();
    let process = Running(sandbox.sh(&format!("{line} >/dev/null 2>{file}")).spawn().unwrap());
    wait_for_words(sandbox, file, words, 1);
    process
}

fn said(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap_or_default()
}

fn wait_for_words(sandbox: &Sandbox, file: &str, words: &str, times: usize) {
    wait_until(&format!("{file} has {words:?}"), || said(sandbox, file).matches(words).count() >= times);
}

/// Gives Calor two pairs of signals, and returns the stacks of the two profiles.
fn toggle_twice(sandbox: &Sandbox, calor: &Running, signal: &str) -> [Stacks; 2] {
    [1, 2].map(|number| {
        sandbox.setup(&format!("kill -{signal} {}", calor.pid()));
        wait_for_words(sandbox, "said", "calor: recording", number);
        std::thread::sleep(std::time::Duration::from_secs(1));
        sandbox.setup(&format!("kill -{signal} {}", calor.pid()));
        wait_for_words(sandbox, "said", &format!("into profile_{number}.calor"), 1);
        sandbox.folded(&format!("--weight samples profile_{number}.calor"))
    })
}

#[test]
fn optimised_code_has_its_cost_on_the_lines_that_spend_it() {
    let sandbox = js_sandbox();
    for node in nodes() {
        sandbox.record(&format!("{node} lines.cjs"));
        let listing = sandbox.read("annotate twoLoops");
        let share = |text: &str| {
            let line = listing.lines().find(|line| line.contains(text));
            line.and_then(|line| line.split_once('%')?.0.trim().parse::<f64>().ok()).unwrap_or(0.0)
        };
        let (long, short) = (share("step < 3 * steps"), share("step < steps"));
        assert!(long > 2.0 * short && short > 10.0, "{node}\n{listing}");
    }
}
