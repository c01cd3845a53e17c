//! The functions that a binary's C and C++ sources define, by its DWARF.
//!
//! Symbols know nothing of a function that was inlined wherever it is called, and do not tell a function
//! whose code was folded from an alias. DWARF has an entry for each definition.

use crate::source_paths::{label_among, normalized};
use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, EntriesTreeNode, Section, UnitRef, constants};
use rustc_hash::FxHashMap;

pub(crate) type Slice<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

/// More `.debug_info` than this is not searched, since that would hold up the naming of frames.
const MAX_DEBUG_INFO: usize = 32 << 20;
const MAX_NAMESPACE_DEPTH: usize = 16;

/// The definitions of one name.
#[derive(Default)]
struct Definition {
    /// The files that define a static function of the name.
    static_in: Vec<String>,
    is_also_global: bool,
}

pub(crate) struct Definitions {
    /// By linkage name, or by plain name where there is none.
    by_name: FxHashMap<Box<[u8]>, Definition>,
}

impl Definitions {
    /// `None` if there is too much to read, or if nothing is there, as when the DWARF is split.
    pub fn read(dwarf: &Dwarf<Slice<'_>>) -> Option<Self> {
        if dwarf.debug_info.reader().len() > MAX_DEBUG_INFO {
            return None;
        }
        let mut definitions = Self { by_name: FxHashMap::default() };
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            // A damaged unit only lacks its definitions.
            if let Ok(unit) = dwarf.unit(header)
                && let Ok(mut tree) = unit.entries_tree(None)
                && let Ok(root) = tree.root()
                && is_wanted(root.entry())
            {
                definitions.add_children(unit.unit_ref(dwarf), root, 0).ok();
            }
        }
        (!definitions.by_name.is_empty()).then_some(definitions)
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.by_name.contains_key(name)
    }

    /// As much of the path `file` as tells its static function `name` from the others of that name, if there
    /// are any.
    pub fn label(&self, name: &[u8], file: &str) -> Option<String> {
        let definition = self.by_name.get(name)?;
        if definition.static_in.len() + usize::from(definition.is_also_global) < 2 {
            return None;
        }
        label_among(&normalized(file), &definition.static_in)
    }

    fn add_children<'a>(
        &mut self,
        unit: UnitRef<'_, Slice<'a>>,
        node: EntriesTreeNode<'_, '_, Slice<'a>>,
        depth: usize,
    ) -> gimli::Result<()> {
        let mut children = node.children();
        while let Some(child) = children.next()? {
            match child.entry().tag() {
                constants::DW_TAG_subprogram => self.add(unit, child.entry()),
                constants::DW_TAG_namespace if depth < MAX_NAMESPACE_DEPTH => {
                    self.add_children(unit, child, depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add<'a>(&mut self, unit: UnitRef<'_, Slice<'a>>, entry: &DebuggingInformationEntry<Slice<'a>>) {
        let text = |attribute| unit.attr_string(entry.attr_value(attribute)?).ok();
        let is_global = entry.has_attr(constants::DW_AT_external);
        // gcc declares a function in its namespace, and defines it outside by reference to that.
        if entry.has_attr(constants::DW_AT_declaration) && is_global {
            return;
        }
        let Some(name) = text(constants::DW_AT_linkage_name).or_else(|| text(constants::DW_AT_name)) else {
            return;
        };
        let definition = self.by_name.entry(name.slice().into()).or_default();
        if is_global {
            definition.is_also_global = true;
        } else if let Some(file) = declaring_file(unit, entry)
            && !definition.static_in.contains(&file)
        {
            definition.static_in.push(file);
        }
    }
}

/// Rust's symbols are unique. An assembler describes each of a routine's aliases as a function of its own.
fn is_wanted(unit: &DebuggingInformationEntry<Slice<'_>>) -> bool {
    !matches!(
        unit.attr_value(constants::DW_AT_language),
        Some(AttributeValue::Language(constants::DW_LANG_Rust | constants::DW_LANG_Mips_Assembler))
    )
}

fn declaring_file<'a>(
    unit: UnitRef<'_, Slice<'a>>,
    entry: &DebuggingInformationEntry<Slice<'a>>,
) -> Option<String> {
    let AttributeValue::FileIndex(index) = entry.attr_value(constants::DW_AT_decl_file)? else { return None };
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        folder.and_then(|it| unit.attr_string(it).ok()),
        unit.attr_string(file.path_name()).ok(),
    ];
    let mut path = String::new();
    for part in parts.into_iter().flatten() {
        let part = part.to_string_lossy();
        path = if part.starts_with('/') || path.is_empty() { part.into() } else { format!("{path}/{part}") };
    }
    Some(normalized(&path))
}
