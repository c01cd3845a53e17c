//! This process's own stacks: finding the code at an address, walking, and naming.

mod image;
mod start;
mod symbols;
mod walker;

pub(crate) use image::Loaded;
pub use start::Boundary;
pub(crate) use start::Start;
pub use symbols::Name;
pub(crate) use symbols::{FileIdentity, Symbols};
pub(crate) use walker::{Frame, Walker};

use calor_unwind::Arch;

pub(crate) const ARCH: Arch = Arch::HOST.expect("the library runs on x86-64 and aarch64");
