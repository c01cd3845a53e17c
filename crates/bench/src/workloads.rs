//! The programs that are profiled.

use crate::run::{Bench, words};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PYTHON: &str = "/usr/bin/python3";

pub struct Workload {
    pub name: &'static str,
    pub command: Vec<String>,
}

/// The path of a file in `programs/`.
pub fn source(name: &str) -> String {
    format!("{ROOT}/programs/{name}")
}

/// Builds the C programs in the bench's folder, and lists the six workloads.
pub fn prepare(bench: &Bench) -> Result<Vec<Workload>> {
    copy_inputs(bench)?;
    for name in ["split", "recursion", "turns", "stolen_time", "lines"] {
        bench.output(&words(&[
            "cc",
            "-O2",
            "-fomit-frame-pointer",
            "-o",
            name,
            &source(&format!("{name}.c")),
        ]))?;
    }
    let python = fs::read(PYTHON).context(PYTHON)?;
    fs::write(bench.folder.join("data"), python.iter().cycle().take(6_000_000).copied().collect::<Vec<_>>())?;
    let flags =
        ["--edition=2021", "--crate-type=lib", "-Copt-level=1", "--cap-lints=allow", "--cfg=feature=\"std\""];

    let workload = |name, command: &[&str]| Workload { name, command: words(command) };
    Ok(vec![
        workload("python", &[PYTHON, "programs/json_regex.py"]),
        workload("g++", &["g++", "-O2", "-c", "programs/regex.cpp"]),
        workload("rustc", &[&["rust/bin/rustc"][..], &flags, &["syntax/lib.rs"]].concat()),
        workload("xz", &["xz", "-T2", "--keep", "--force", "data"]),
        workload("node", &["node", "programs/json_zlib.mjs"]),
        workload("recursion", &["./recursion", "500", "256", "2000"]),
    ])
}

/// Copies the Rust toolchain to `rust` in the bench's folder, where an ordinary user can reach it. The same for
/// `programs`, and for `syntax`, the sources of a crate.
fn copy_inputs(bench: &Bench) -> Result<()> {
    let sysroot = bench.output(&words(&["rustc", "--print", "sysroot"]))?;
    let copy = r#"mkdir rust && cp -r "$0/bin" "$0/lib" rust && cp -r "$1" programs && cp -r "$2" syntax &&
        chmod -R a+rX rust programs syntax"#;
    bench.output(&words(&["sh", "-c", copy, sysroot.trim(), &source(""), &regex_syntax()?])).map(drop)
}

/// The sources of the `regex-syntax` crate, at the version in `Cargo.lock`.
fn regex_syntax() -> Result<String> {
    let metadata = Command::new("cargo")
        .args(["metadata", "--format-version=1", "--locked"])
        .current_dir(ROOT)
        .output()?;
    let metadata: serde_json::Value =
        serde_json::from_slice(&metadata.stdout).context("cargo metadata failed")?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "regex-syntax");
    let manifest =
        package.and_then(|package| package["manifest_path"].as_str()).context("no regex-syntax crate")?;
    Ok(Path::new(manifest).with_file_name("src").to_string_lossy().into_owned())
}
