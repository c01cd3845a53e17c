//! Runs the `calor` binary on the small programs in `programs/`, whose right answers are known.
#![cfg(target_os = "linux")]

mod account;
mod attaching;
mod lab;
mod launching;
mod limits;
mod names;
mod ptrace;
mod reading;
mod stacks;
mod survival;
