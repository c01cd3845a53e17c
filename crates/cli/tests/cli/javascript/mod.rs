//! Scripts and generated code, on real runtimes.

mod attaching;
pub mod debuggers;
mod launching;
mod others;

use crate::lab::{Lab, Running, Stacks, skipped_unless, wait_until};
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

/// A lab with `programs/js` and its addon.
fn js_lab() -> Lab {
    let lab = Lab::new();
    lab.setup("cp \"$PROGRAMS\"/js/*.cjs .");
    lab.cc("js/addon.cpp", "addon.node", "-shared -fPIC");
    lab
}

/// The share of the sampled weight that each value of a key has.
fn shares(lab: &Lab, key: &str, arguments: &str) -> HashMap<String, f64> {
    let table = lab.run(&format!("calor report --csv --sort {key} {arguments}")).0;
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
fn once_it_says(lab: &Lab, line: &str, file: &str, words: &str) -> Running {
    std::fs::remove_file(lab.path(file)).ok();
    let process = Running(lab.sh(&format!("{line} >/dev/null 2>{file}")).spawn().unwrap());
    wait_for_words(lab, file, words, 1);
    process
}

fn said(lab: &Lab, file: &str) -> String {
    std::fs::read_to_string(lab.path(file)).unwrap_or_default()
}

fn wait_for_words(lab: &Lab, file: &str, words: &str, times: usize) {
    wait_until(&format!("{file} has {words:?}"), || said(lab, file).matches(words).count() >= times);
}

/// Gives Calor two pairs of signals, and returns the stacks of the two profiles.
fn toggle_twice(lab: &Lab, calor: &Running, signal: &str) -> [Stacks; 2] {
    [1, 2].map(|number| {
        lab.setup(&format!("kill -{signal} {}", calor.pid()));
        wait_for_words(lab, "said", "calor: recording", number);
        std::thread::sleep(std::time::Duration::from_secs(1));
        lab.setup(&format!("kill -{signal} {}", calor.pid()));
        wait_for_words(lab, "said", &format!("into profile_{number}.calor"), 1);
        lab.folded(&format!("--weight samples profile_{number}.calor"))
    })
}
