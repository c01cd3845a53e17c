//! Finds Go's `moduledata`, which says what the table's offsets count from. A stripped binary has no symbol for it.

use crate::Elf;
use bytes::Bytes;
use calor_unwind::LinkAddress;

const DATA_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];
const RELOCATION_SECTIONS: [&str; 2] = [".rela", ".rela.dyn"];

pub(super) struct ModuleData<'a> {
    elf: &'a Elf,
    address: u64,
    /// In a position-independent binary, a linker may leave pointers as zeros, and put their values only here.
    relocations: Vec<Bytes>,
}

impl<'a> ModuleData<'a> {
    /// The positions of its fields, in words.
    const NAMES: u64 = 1;
    pub const MAX_PC: u64 = 21;
    pub const TEXT: u64 = 22;

    /// It begins with pointers to the table's header and to its names.
    pub fn find(elf: &'a Elf, header: u64, names: u64) -> Option<Self> {
        let relocations: Vec<_> = RELOCATION_SECTIONS.iter().filter_map(|name| elf.section(name)).collect();
        let module_at = |address| {
            let module = Self { elf, address, relocations: relocations.clone() };
            (module.word(Self::NAMES) == Some(names)).then_some(module)
        };
        for section in DATA_SECTIONS.iter().filter_map(|name| elf.loaded_section(name)) {
            for at in memchr::memmem::find_iter(&section.bytes, &header.to_le_bytes()) {
                if let Some(module) = module_at(section.address.0.wrapping_add(at as u64)) {
                    return Some(module);
                }
            }
        }
        pointers(&relocations).filter(|&(_, value)| value == header).find_map(|(place, _)| module_at(place))
    }

    pub fn word(&self, index: u64) -> Option<u64> {
        let address = self.address.checked_add(8 * index)?;
        match u64::from_le_bytes(*self.elf.loaded(LinkAddress(address))?.first_chunk()?) {
            0 => pointers(&self.relocations).find(|&(place, _)| place == address).map(|(_, value)| value),
            word => Some(word),
        }
    }
}

/// The place and the addend of each `Elf64_Rela`.
fn pointers(sections: &[Bytes]) -> impl Iterator<Item = (u64, u64)> {
    let entries = sections.iter().flat_map(|section| section.as_chunks::<8>().0.as_chunks::<3>().0);
    entries.map(|&[place, _, addend]| (u64::from_le_bytes(place), u64::from_le_bytes(addend)))
}
