//! Records continuously, pushes to real ClickHouse servers on loopback, and reads back.
#![cfg(target_os = "linux")]

mod access;
mod cluster;
mod exactness;
mod failover;
mod kit;
#[allow(dead_code)]
#[path = "../cli/lab.rs"]
mod lab;
mod recording;
mod selecting;
mod server;
mod version_1;
