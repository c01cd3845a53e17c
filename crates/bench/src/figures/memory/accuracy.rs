//! How near `record --heap` comes to amounts that are known, at the functions that hold them.

use crate::figures::{heading, judged, row};
use crate::run::{Bench, words};
use crate::workloads::source;
use anyhow::{Context, Result};

/// The errors that are allowed of the hooks, and of page faults.
const MAX_HOOKED_ERROR: f64 = 0.10;
const MAX_RESIDENT_ERROR: f64 = 0.20;

/// Fills a Redis under an attached recorder, whose command is the arguments, and prints by how many KiB it has grown.
const FILL_REDIS: &str = r#"
    ln -sf /usr/bin/redis-check-rdb redis-server
    ./redis-server --port 0 --unixsocket redis.socket --save '' >&2 &
    server=$!
    trap 'kill $server' EXIT
    resident() { awk '/^VmRSS/ { print $2 }' /proc/$server/status; }
    sleep 1
    "$@" -p $server >&2 &
    recorder=$!
    sleep 1
    before=$(resident)
    redis-benchmark -s redis.socket -t set -n 100000 -r 100000000 -d 1000 -P 100 -c 1 -q >&2
    echo $(($(resident) - before))
    kill $recorder
    wait $recorder
"#;

/// How far the last recording's bytes under a function are from the truth. Cut stacks do not count.
fn error_cell(bench: &Bench, event: &str, function: &str, truth: f64, limit: f64) -> Result<String> {
    let folded = bench.output(&bench.calor(&["export", "--format=folded", "--event", event]))?;
    let mut found = 0.0;
    for (stack, bytes) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        if !stack.starts_with("[cut]")
            && stack.split(';').any(|frame| frame.split(' ').next() == Some(function))
        {
            found += bytes.parse::<f64>()?;
        }
    }
    let error = found / truth - 1.0;
    Ok(judged(format!("{:+.1}%", 100.0 * error), error.abs() <= limit))
}

fn record(bench: &Bench, command: &[&str]) -> Result<String> {
    bench.output(&bench.calor(&[&["record", "--heap", "--"], command].concat()))
}

/// Debian's Python is too old to name its functions at a page fault.
fn newer_python() -> Result<String> {
    let folder = std::env::var("CALOR_RUNTIMES").context("CALOR_RUNTIMES is not set; run scripts/bench")?;
    Ok(format!("{folder}/python3"))
}

pub fn by_hooks(bench: &Bench) -> Result<()> {
    heading("Known amounts, by the hooks", &["Program", "Error of the leak (10%)", "Of the peak (10%)"]);
    let add_row = |name: &str, (event, leak), spike| {
        let leak = error_cell(bench, event, "leak", leak, MAX_HOOKED_ERROR)?;
        row(&[name.into(), leak, error_cell(bench, "peak-bytes", "spike", spike, MAX_HOOKED_ERROR)?]);
        anyhow::Ok(())
    };
    bench.output(&words(&["g++", "-O2", "-o", "allocators", &source("memory/allocators.cpp")]))?;
    for (name, library) in [
        ("C++ with glibc", ""),
        ("C++ with jemalloc", "libjemalloc.so.2"),
        ("C++ with mimalloc", "libmimalloc.so.2"),
        ("C++ with tcmalloc", "libtcmalloc_minimal.so.4"),
    ] {
        // The loader would only warn of a library that is missing.
        if !library.is_empty() {
            bench.output(&words(&["sh", "-c", "/sbin/ldconfig -p | grep -F \"$0\"", library]))?;
        }
        record(bench, &["env", &format!("LD_PRELOAD={library}"), "./allocators"])?;
        add_row(name, ("leaked-bytes", 10e6), 50e6)?;
    }
    // Python frees its objects as it ends, so what it keeps shows at the peak.
    record(bench, &["/usr/bin/python3", &source("memory/holder.py")])?;
    add_row("Python", ("peak-bytes", 64e6), 40e6)
}

pub fn by_page_faults(bench: &Bench) -> Result<()> {
    heading("Known amounts, by resident-bytes", &["Program", "Error of the leak (20%)", "Of the peak (20%)"]);
    let cell =
        |function: &str, truth| error_cell(bench, "resident-bytes", function, truth, MAX_RESIDENT_ERROR);
    bench.output(&words(&["rustc", "-O", &source("memory/pool.rs"), "-Clink-arg=-l:libmimalloc.so.2"]))?;
    record(bench, &["./pool"])?;
    row(&["Rust with mimalloc".into(), cell("leak", 61.44e6)?, cell("spike", 40e6)?]);

    bench.output(&words(&["go", "build", "-o", "holder", &source("memory/holder.go")]))?;
    record(bench, &["./holder"])?;
    row(&["Go".into(), cell("main.leak", 61.44e6)?, cell("main.spike", 40e6)?]);

    record(bench, &[&newer_python()?, "-X", "perf", &source("memory/holder.py")])?;
    row(&["Python, with `-X perf`".into(), cell("leak", 64e6)?, cell("spike", 40e6)?]);

    let fill = [words(&["sh", "-c", FILL_REDIS, "sh"]), bench.calor(&["record", "--heap"])].concat();
    let growth = 1024.0 * bench.output(&fill)?.trim().parse::<f64>()?;
    row(&[
        "An attach to a Redis that is being filled".into(),
        cell("readQueryFromClient", growth)?,
        String::new(),
    ]);
    Ok(())
}
