//! Runs the `calor` binary on other tools' files, and other tools on Calor's.
#![cfg(target_os = "linux")]

mod aggregations;
mod corpus;
mod cpuprofile;
mod exports;
mod filters;
mod firefox;
mod fixtures;
mod inputs;
mod kernel_addresses;
mod output_files;
mod perf_script;
mod protobuf;
mod report;
#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod speedscope;
mod tracepoints;
