//! Language runtimes: how to walk their frames, and what to call them.
//!
//! The walker in `calor-resolve` knows no runtime's name. It meets each one at three levels:
//!
//! | Level | Made | Asked |
//! |---|---|---|
//! | [`Detector`] | It is listed in [`DETECTORS`]. | Once for each binary: is the runtime in it? |
//! | [`RuntimeBinary`] | By the detector | Once for each address: does the runtime [claim](Claim) it? |
//! | [`Instance`] | For each process that maps the binary | For each frame in claimed or generated code |
//!
//! To add a runtime, write a module with those three, and add its detector to the list.
//!
//! Runtimes that log their generated code, in a perf map or a jitdump, get their names from [`jit`] instead.

mod clock;
mod cpython;
mod dotnet;
mod frame;
mod go;
pub mod jit;
mod jvm;
mod memory;
mod seam;
mod stop;
mod v8;
mod warning;

pub use frame::{
    Claim, CodeKind, Crossing, Expanded, NativeFrame, SourceFrame, SourceFunction, StackSwitch, WalkContext,
};
pub use memory::{LiveMemory, LoadBias, MemoryRegion, Regions, RuntimeFlag};
pub use seam::{AttachError, Detector, Instance, RuntimeBinary};
pub use stop::{StopReader, StopReaders};
pub use warning::RuntimeWarning;

/// The runtimes that Calor knows.
pub const DETECTORS: &[Detector] = &[v8::detect, go::detect, cpython::detect, jvm::detect, dotnet::detect];

/// Whether a mapped file is no binary, but holds code that a runtime logs as it does the code that it generates.
pub fn is_logged_code_file(path: &std::path::Path) -> bool {
    dotnet::is_precompiled_assembly(path)
}
