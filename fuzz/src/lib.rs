//! The fuzz targets. `scripts/fuzz` runs them under libFuzzer, and the tests run them briefly without it.

mod file;
mod readers;
mod record;
mod seeds;
mod unwind;

/// A function that must not panic, whatever its input.
pub struct Target {
    /// The name that `scripts/fuzz` takes.
    pub name: &'static str,
    /// Runs it on one input.
    pub run: fn(&[u8]),
    /// The inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All targets. `scripts/fuzz` reads the names from these lines.
pub const TARGETS: &[Target] = &[
    Target { name: "file", run: file::run, seeds: seeds::file },
    Target { name: "record", run: record::run, seeds: seeds::random },
    Target { name: "unwind", run: unwind::run, seeds: seeds::random },
    Target { name: "input", run: readers::any, seeds: seeds::any },
    Target { name: "folded", run: readers::folded, seeds: || seeds::fixtures("folded") },
    Target { name: "perf_script", run: readers::perf_script, seeds: || seeds::fixtures("perf-script") },
    Target { name: "json", run: readers::json, seeds: seeds::json },
    Target { name: "pprof", run: readers::pprof, seeds: seeds::pprof },
    Target { name: "hiperf_proto", run: readers::hiperf_proto, seeds: seeds::hiperf_proto },
    Target { name: "perf_data", run: readers::perf_data, seeds: seeds::perf_data },
    Target { name: "package", run: readers::package, seeds: seeds::package },
    Target { name: "ftrace", run: readers::ftrace, seeds: || seeds::fixtures("ftrace") },
    Target { name: "dtrace", run: readers::dtrace, seeds: || seeds::fixtures("dtrace") },
    Target { name: "bpftrace", run: readers::bpftrace, seeds: || seeds::fixtures("bpftrace") },
    Target { name: "tracepoint", run: readers::tracepoint, seeds: seeds::tracepoint },
];
