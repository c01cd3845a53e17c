//! Records continuously, pushes to real ClickHouse servers on loopback, and reads back.
#![cfg(target_os = "linux")]

mod access;
mod cluster;
mod exactness;
mod failover;
mod recording;
#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod selecting;
mod server;
mod support;
mod version_1;
