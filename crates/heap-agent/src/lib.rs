//! The library that `calor record --heap` preloads into a program.
//!
//! ```text
//! malloc ─▶ hook ─▶ countdown ─▶ registers and a copy of the stack ─▶ ring ═▶ the recorder
//! ```
//!
//! The agent only hooks, samples and copies. The recorder unwinds and names its samples like any others.
//!
//! The crate is compiled twice. As a Rust library it gives the recorder [`LIBRARY`] and the formats in [`ring`]
//! and [`protocol`], and it gives the sdk the hooking and the sampling. With `--cfg preload`, from `build.rs`, it is
//! that shared library. It has no dependencies, takes no lock after its start, and never allocates.
#![no_std]
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod address_set;
pub mod elf;
pub mod imports;
#[cfg(any(preload, clippy))]
mod preload;
pub mod protocol;
pub mod ring;
pub mod sampling;
pub mod sys;

/// The shared library.
#[cfg(not(preload))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
