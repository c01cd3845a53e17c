//! Tells cheaply which addresses have the same names, for a report that needs no lines.

use crate::dwarf::DebugInfo;
use crate::{Binary, LinkAddress};
use object::{Object, ObjectSection};
use std::sync::Arc;

/// More DWARF than this takes too long to index.
const MAX_DEBUG_INFO: u64 = 4 << 20;
/// With at least this many bytes of code for each of DWARF, most of the code has none. Node is such a binary.
const MIN_CODE_PER_DEBUG_BYTE: u64 = 8;

/// The functions of a binary that only a symbol names, so that all their addresses get one name.
pub struct FunctionStarts {
    binary: Arc<Binary>,
    dwarf: Option<DebugInfo>,
}

impl FunctionStarts {
    /// `None` if DWARF describes much of the binary, where any address may have inlined calls of its own.
    pub fn new(binary: Arc<Binary>) -> Option<Self> {
        let debug_info = binary.dwarf_file().and_then(|elf| elf.object().section_by_name(".debug_info"));
        let debug_size = debug_info.map_or(0, |section| section.size());
        let code_size = binary.elf.code_segments().iter().map(|it| it.size).fold(0, u64::saturating_add);
        if debug_size > MAX_DEBUG_INFO.min(code_size / MIN_CODE_PER_DEBUG_BYTE) {
            return None;
        }
        Some(Self { dwarf: DebugInfo::load(&binary), binary })
    }

    /// The start of the function that holds `address`, if a [`BinarySymbolizer`](crate::BinarySymbolizer) names both alike.
    pub fn start_of(&self, LinkAddress(address): LinkAddress) -> Option<LinkAddress> {
        let start = self.binary.symbols().start_of(address)?;
        (self.has_only_symbol(address) && self.has_only_symbol(start)).then_some(LinkAddress(start))
    }

    fn has_only_symbol(&self, address: u64) -> bool {
        let mut is_in_dwarf = false;
        if let Some(dwarf) = &self.dwarf {
            dwarf.frames(address, |_| is_in_dwarf = true);
        }
        !is_in_dwarf && self.binary.elf.plt_around(address).is_none()
    }
}
