//! The table about the in-process library.

use super::{heading, judged, median, row};
use crate::run::{Bench, words};
use anyhow::{Context, Result};
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// `calor` is the binary in the build folder, which has the library too.
pub fn markers(bench: &Bench, calor: &Path) -> Result<()> {
    const ROUNDS: usize = 5;
    heading("A trace marker, called from C", &["While no capture runs (5 ns)", "During a capture"]);
    let calor = calor.canonicalize()?;
    let folder = calor.parent().context("calor is in no folder")?.display();
    bench.output(&words(&[
        "cc",
        "-O2",
        "-o",
        "markers",
        &format!("{ROOT}/programs/markers.c"),
        &format!("-I{ROOT}/crates/hidebug/include"),
        &format!("-L{folder}"),
        &format!("-Wl,-rpath,{folder}"),
        "-lohhidebug",
    ]))?;
    let mut costs = [const { Vec::new() }; 2];
    for _ in 0..ROUNDS {
        let printed = bench.output(&words(&["env", "CALOR_OUTPUT_DIR=.", "./markers"]))?;
        for (costs, line) in costs.iter_mut().zip(printed.lines()) {
            costs.push(line.parse()?);
        }
    }
    let [idle, busy] = costs.map(median);
    row(&[judged(format!("{idle:.1} ns"), idle < 5.0), format!("{:.1} µs", busy / 1e3)]);
    Ok(())
}
