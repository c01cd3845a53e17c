//! Runs the `calor` binary on other tools' files, and other tools on Calor's.
#![cfg(target_os = "linux")]

mod aggregations;
mod corpus;
mod cpuprofile;
mod desk;
mod exports;
mod filters;
mod firefox;
mod inputs;
mod kernel_addresses;
#[allow(dead_code)]
#[path = "../cli/lab.rs"]
mod lab;
mod perf_script;
mod protobuf;
mod report;
mod speedscope;
mod tracepoints;
