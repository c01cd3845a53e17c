//! Whole stacks and names in real programs of Python, Java, Go and JavaScript, with no flags.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::workloads::source;
use anyhow::Result;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const MIN_PERCENT: f64 = 99.0;

/// Weights of the last recording, without its unsampled time.
#[derive(Default)]
struct Weights {
    stacks: f64,
    whole_stacks: f64,
    frames: f64,
    named_frames: f64,
}

fn weigh(bench: &Bench) -> Result<Weights> {
    let mut weights = Weights::default();
    let is_named =
        |frame: &&str| !frame.contains("+0x") && !["[anonymous code]", "[interpreted JS]"].contains(frame);
    for line in bench.output(&bench.calor(&["export", "--format=folded"]))?.lines() {
        let Some((stack, weight)) = line.rsplit_once(' ').filter(|_| !line.starts_with("[unsampled")) else {
            continue;
        };
        let weight: f64 = weight.parse()?;
        weights.stacks += weight;
        if !stack.starts_with("[cut]") {
            weights.whole_stacks += weight;
        }
        weights.frames += weight * stack.split(';').count() as f64;
        weights.named_frames += weight * stack.split(';').filter(is_named).count() as f64;
    }
    Ok(weights)
}

pub fn runtimes(bench: &Bench) -> Result<()> {
    let pandas = words(&[&format!("{ROOT}/target/pandas/bin/python"), &source("answers/orders.py")]);
    let java = ["Chains", "Native", "Split"].map(|name| source(&format!("java/{name}.java")));
    let go_sources = format!("{}/src/net/", bench.output(&words(&["go", "env", "GOROOT"]))?.trim());
    let tsc = format!("{ROOT}/crates/viewer/web/node_modules/typescript/bin/tsc");
    std::fs::write(bench.folder.join("page.ts"), "document.title = '';")?;

    heading("Language runtimes", &["Program", "Whole stacks (99%)", "Frames with names (99%)"]);
    for (name, command) in [
        ("pandas", pandas),
        ("Python's web server", words(&["/usr/bin/python3", &source("python/serve.py")])),
        ("javac", [words(&["javac", "-d", "classes"]), java.into()].concat()),
        ("gofmt", words(&["gofmt", "-l", &go_sources])),
        ("tsc", words(&["node", &tsc, "--noEmit", "--lib", "es2022,dom", "page.ts"])),
    ] {
        // The first run fills the caches of compiled modules.
        bench.output(&command)?;
        bench.output(&[bench.calor(&["record", "--"]), command].concat())?;
        let Weights { stacks, whole_stacks, frames, named_frames } = weigh(bench)?;
        let cell = |part: f64| judged(format!("{:.1}%", 100.0 * part), 100.0 * part >= MIN_PERCENT);
        row(&[name.into(), cell(whole_stacks / stacks), cell(named_frames / frames)]);
    }
    Ok(())
}
