//! Tells apart a module's different functions of one name.
//!
//! Each static one gets its source file after its name, as in `init [parser.c]`. A global function keeps
//! the plain name, and so does a name that only one function has. Copies of one function, such as `.isra.0`,
//! `.cold`, or those that several files make of a header's function, stay one.

use crate::Elf;
use crate::demangle::{is_rust, without_clone_marks};
use crate::dwarf::DebugInfo;
use crate::source_paths::{label_among, normalized};
use crate::symbols::Symbol;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

/// A name with more functions than this is a header's, of which each file has made a copy.
const MAX_NAMESAKES: usize = 200;

/// A function's symbol, and the object file that has it.
struct Occurrence {
    address: u64,
    /// The source of the object file, as far as the symbol table gives it. A global symbol has none.
    unit: Option<Arc<str>>,
    is_clone: bool,
}

#[derive(Default)]
pub(crate) struct Namesakes {
    /// The functions of each name that a local symbol has, and at least one more.
    by_name: OnceCell<FxHashMap<String, Vec<Occurrence>>>,
}

impl Namesakes {
    /// What tells the function of `symbol`, which is in `elf`, from others of its name. `None` if nothing has to.
    pub fn file_of_symbol(
        &self,
        symbol: &Symbol<'_>,
        elf: &Elf,
        dwarf: Option<&DebugInfo>,
    ) -> Option<String> {
        let name = without_clone_marks(str::from_utf8(symbol.name).ok()?);
        if !symbol.is_local || !may_be_static(name) {
            return None;
        }
        // Inlined copies get their names from the definitions, so those come first.
        if let Some(dwarf) = dwarf
            && let Some(definitions) = dwarf.definitions()
            && definitions.has(name.as_bytes())
        {
            return definitions.label(name.as_bytes(), &dwarf.file_at(symbol.address)?);
        }
        let all = self.by_name.get_or_init(|| index(elf)).get(&*key(name))?;
        let files: Vec<_> = all.iter().map(|occurrence| source_of(occurrence, all, dwarf)).collect();
        let own = files[all.iter().position(|occurrence| occurrence.address == symbol.address)?].as_ref()?;
        if files.iter().all(|file| file.as_ref() == Some(own)) {
            return None;
        }
        label_among(own, &files.iter().flatten().cloned().collect::<Vec<_>>())
    }
}

/// The file that defines a static function. `None` for a global function and its clones.
fn source_of(occurrence: &Occurrence, all: &[Occurrence], dwarf: Option<&DebugInfo>) -> Option<String> {
    let unit = occurrence.unit.as_ref()?;
    let has_original = |unit| all.iter().any(|other| !other.is_clone && other.unit.as_ref() == unit);
    if occurrence.is_clone && !has_original(Some(unit)) && has_original(None) {
        return None;
    }
    let in_dwarf = dwarf.and_then(|dwarf| dwarf.file_at(occurrence.address));
    Some(in_dwarf.map_or_else(|| unit.to_string(), |file| normalized(&file)))
}

/// False if the language lets only one function have this symbol.
fn may_be_static(name: &str) -> bool {
    let is_internal = || name.contains("_GLOBAL__N") || internal_mark(name).is_some();
    !is_rust(name) && (!name.starts_with("_Z") || is_internal())
}

/// Where a C++ symbol has the `L` that precedes the name of a static function.
fn internal_mark(name: &str) -> Option<usize> {
    let mut rest = name.strip_prefix("_ZN").or_else(|| name.strip_prefix("_Z"))?;
    // Each namespace is a length and that many letters.
    while !rest.starts_with('L') {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        rest = rest.get(digits..)?.get(rest[..digits].parse().ok()?..)?;
    }
    Some(name.len() - rest.len())
}

/// The same for a static function and a global one that are written alike.
fn key(name: &str) -> Cow<'_, str> {
    match internal_mark(name) {
        Some(at) => format!("{}{}", &name[..at], &name[at + 1..]).into(),
        None => name.into(),
    }
}

/// A symbol table lists the local symbols of each object file after a symbol that names its source.
fn index(elf: &Elf) -> FxHashMap<String, Vec<Occurrence>> {
    let mut by_name = FxHashMap::<String, Vec<Occurrence>>::default();
    let mut units_named = FxHashMap::<&str, u32>::default();
    let mut unit = None;
    for symbol in elf.object().symbols() {
        let Ok(full_name) = symbol.name() else { continue };
        if symbol.kind() == SymbolKind::File {
            // Sources in different folders may have one name, and the table has no folders.
            let count = units_named.entry(full_name).or_default();
            *count += 1;
            unit = match *count {
                _ if full_name.is_empty() => None,
                1 => Some(Arc::from(full_name)),
                count => Some(Arc::from(format!("{full_name} #{count}"))),
            };
        } else if symbol.kind() == SymbolKind::Text && symbol.is_definition() {
            let name = without_clone_marks(full_name);
            // The linker makes hidden symbols local.
            let is_hidden = matches!(symbol.flags(), object::SymbolFlags::Elf { st_other, .. } if st_other.visibility() != object::elf::STV_DEFAULT);
            let is_static = symbol.is_local() && !is_hidden && may_be_static(name);
            let unit = unit.clone().filter(|_| is_static);
            let occurrence = Occurrence { address: symbol.address(), unit, is_clone: name != full_name };
            if symbol.is_local() && may_be_static(name) {
                by_name.entry(key(name).into()).or_default().push(occurrence);
            } else if let Some(namesakes) = by_name.get_mut(name) {
                namesakes.push(occurrence);
            }
        }
    }
    by_name.retain(|_, namesakes| (2..=MAX_NAMESAKES).contains(&namesakes.len()));
    by_name.shrink_to_fit();
    by_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_functions_with_internal_linkage_can_have_namesakes() {
        for name in ["init", "_ZL4initv", "_ZN2nsL4initEv", "_ZN12_GLOBAL__N_14initEv"] {
            assert!(may_be_static(name), "{name}");
        }
        for name in ["_Z4initv", "_ZN4List4LoadEv", "_ZN4core3fmt5write17h0123456789abcdefE"] {
            assert!(!may_be_static(name), "{name}");
        }
        assert_eq!(key("_ZN2nsL4initEv"), "_ZN2ns4initEv");
    }
}
