//! What the code at an address is called, and where its unwind tables are.
//!
//! An [`Elf`] is one file. A [`Locator`] adds its separate debug files to make a [`Binary`], which is
//! cheap. A [`BinarySymbolizer`] reads the symbols and DWARF of a binary, which is not.

mod bounded;
mod cache;
mod definitions;
mod demangle;
mod downloads;
mod dwarf;
mod elf;
mod folded;
mod function_starts;
mod go;
mod kallsyms;
mod kernel;
mod locator;
mod mapped;
mod named;
mod namer;
mod namesakes;
mod plt;
mod source_paths;
mod symbolizer;
mod symbols;
mod units;
mod vdso;
mod warning;

pub use bounded::BoundedCache;
pub use cache::{Absence, BinaryCache, CacheEntry, CacheError, FetchFile, Origin};
pub use calor_unwind::{FileOffset, LinkAddress};
pub use demangle::demangle;
pub use downloads::{DebugFileSource, DownloadCache};
pub use elf::{Elf, Error};
pub use function_starts::FunctionStarts;
pub use go::{GoFunction, GoTable, GoTableError, KNOWN_GO_VERSIONS};
pub use kallsyms::KernelSymbols;
pub use kernel::RunningKernel;
pub use locator::{Binary, Locator, build_id_spellings};
pub use mapped::{leave_signals_alone, map_file};
pub use named::Named;
pub use namer::{ModuleNamer, intern_locations};
pub use symbolizer::BinarySymbolizer;
pub use vdso::own_vdso;
pub use warning::BinaryWarning;

/// The folder for this user's caches.
pub fn user_cache() -> Option<std::path::PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    chosen.map(Into::into).or_else(|| Some(std::env::home_dir()?.join(".cache")))
}
