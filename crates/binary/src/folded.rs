//! Names code that stands for several functions.
//!
//! A linker or a compiler may keep one copy of functions that have the same instructions. Nothing then tells
//! which of them was called, so the code gets all their names. A function's plain aliases also share an
//! address, and have to be told from that.

use crate::dwarf::DebugInfo;
use crate::symbols::Symbol;
use crate::{Binary, demangle};
use memchr::memmem;

/// More names than this are left out.
const MAX_NAMES: usize = 4;

/// The name for code with these symbols, if they are those of different functions.
pub(crate) fn name(aliases: &[Symbol<'_>], binary: &Binary, dwarf: Option<&DebugInfo>) -> Option<String> {
    let current: Vec<_> = aliases.iter().filter(|symbol| symbol.size > 0 && !symbol.is_outdated).collect();
    if current.len() < 2 {
        return None;
    }
    // The variants of a constructor demangle alike, and C++ and Rust have no other aliases.
    let (mangled, plain): (Vec<_>, Vec<_>) = current
        .into_iter()
        .partition(|symbol| symbol.name.starts_with(b"_Z") || symbol.name.starts_with(b"_R"));
    let in_c = c_functions(plain, binary, dwarf);
    let mut names = distinct(mangled.into_iter().chain(in_c));
    if names.len() < 2 {
        return None;
    }
    if names.len() > MAX_NAMES {
        names.truncate(MAX_NAMES);
        names.push("…".into());
    }
    Some(format!("{} [shared code]", names.join(" | ")))
}

fn distinct<'a>(symbols: impl IntoIterator<Item = &'a Symbol<'a>>) -> Vec<String> {
    let mut names: Vec<_> = symbols.into_iter().map(|symbol| demangle(symbol.name)).collect();
    names.sort();
    names.dedup();
    names
}

/// One symbol for each of the functions that these unmangled ones stand for. They come best known first.
fn c_functions<'a>(
    mut symbols: Vec<&'a Symbol<'a>>,
    binary: &Binary,
    dwarf: Option<&DebugInfo>,
) -> Vec<&'a Symbol<'a>> {
    // gcc itself folds only static functions, whose addresses nobody outside can compare.
    let is_users_static = |symbol: &&Symbol<'_>| symbol.is_local && !symbol.name.starts_with(b"_");
    let linker_folds = linker_can_fold(binary);
    if symbols.is_empty() || !linker_folds && !symbols.iter().any(is_users_static) {
        return Vec::new();
    }
    if let Some(dwarf) = dwarf
        && dwarf.file_at(symbols[0].address).is_some()
        && let Some(definitions) = dwarf.definitions()
    {
        symbols.retain(|symbol| definitions.has(demangle(symbol.name).as_bytes()));
        return symbols;
    }
    // Without DWARF, go by how libraries declare aliases: weak, or as a variation of the name.
    let mut functions: Vec<&Symbol<'_>> = Vec::new();
    for symbol in symbols {
        let may_be_folded = if linker_folds { !symbol.is_weak } else { symbol.is_local };
        if may_be_folded
            && !symbol.name.starts_with(b"_")
            && !functions.iter().any(|other| is_variation(symbol, other))
        {
            functions.push(symbol);
        }
    }
    functions
}

/// As `open64` is of `open`.
fn is_variation(symbol: &Symbol<'_>, other: &Symbol<'_>) -> bool {
    symbol.name.strip_suffix(b"64") == Some(other.name)
}

/// GNU ld cannot, and it alone does not sign its work.
fn linker_can_fold(binary: &Binary) -> bool {
    let elf = binary.symbols_file();
    let comment = elf.section(".comment").unwrap_or_default();
    elf.has_section(".note.gnu.gold-version")
        || [&b"Linker: "[..], b"mold "].iter().any(|signature| memmem::find(&comment, signature).is_some())
}
