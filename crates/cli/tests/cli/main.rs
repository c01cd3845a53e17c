//! Runs the `calor` binary on the small programs in `programs/`, whose right answers are known.
#![cfg(target_os = "linux")]

mod account;
mod annotating;
mod attaching;
mod builds;
mod comparing;
mod control;
mod counting;
mod deep;
mod doctor;
mod dotnet;
mod flags;
mod frames;
mod go;
mod guest;
mod harm;
mod hotspots;
mod java;
mod javascript;
mod launching;
mod limits;
mod modes;
mod names;
mod own_code;
mod perf_data;
mod ptrace;
mod python;
mod reading;
mod remote;
mod sandbox;
mod stacks;
mod survival;
mod time;
mod waiting;
