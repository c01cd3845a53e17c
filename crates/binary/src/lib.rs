//! What the code at an address is called, and where its unwind tables are.
//!
//! An [`Elf`] is one file. A [`Locator`] adds its separate debug files to make a [`Binary`], which is
//! cheap. A [`Symbolizer`] reads the symbols and DWARF of a binary, which is not.

mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod kallsyms;
mod locator;
mod mapped;
mod plt;
mod symbolizer;
mod symbols;

pub use debuginfod::Debuginfod;
pub use demangle::demangle;
pub use elf::{Elf, Error};
pub use kallsyms::KernelSymbols;
pub use locator::{Binary, Locator};
pub use symbolizer::{Named, Symbolizer};
