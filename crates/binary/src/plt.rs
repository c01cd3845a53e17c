//! Names PLT stubs, which have no symbols.
//!
//! Linkers lay stubs out differently, but every stub jumps through a slot of the GOT, and the slot's
//! relocation says what it will point to.

use crate::Elf;
use calor_unwind::{Arch, LinkAddress};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

/// What a stub leads to.
#[derive(Clone)]
pub(crate) enum Target {
    Symbol(Vec<u8>),
    /// Whatever the resolver function at this address picks.
    ChosenBy(u64),
}

pub(crate) struct Plt {
    slots: FxHashMap<u64, Target>,
}

impl Plt {
    pub fn new(elf: &Elf) -> Self {
        let file = elf.object();
        let target = |relocation: object::Relocation| match relocation.target() {
            RelocationTarget::Symbol(index) => {
                let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                Some(Target::Symbol(symbol.name_bytes().ok()?.into()))
            }
            _ => {
                let object::RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
                let indirect = [object::elf::R_X86_64_IRELATIVE, object::elf::R_AARCH64_IRELATIVE];
                indirect.contains(&r_type).then(|| Target::ChosenBy(relocation.addend() as u64))
            }
        };
        let relocations = file.dynamic_relocations().into_iter().flatten();
        Self {
            slots: relocations.filter_map(|(slot, relocation)| Some((slot, target(relocation)?))).collect(),
        }
    }

    /// The symbol that a slot of the GOT will point to.
    pub fn symbol_in(&self, slot: u64) -> Option<&[u8]> {
        match self.slots.get(&slot)? {
            Target::Symbol(symbol) => Some(symbol),
            Target::ChosenBy(_) => None,
        }
    }

    /// The target of the stub that holds `address`, in the section that starts at `section`.
    pub fn target(&self, elf: &Elf, section: u64, address: u64) -> Option<&Target> {
        // Stubs take 16 bytes, or 8 where they need no lazy binding. The nearest jump is this stub's own.
        [8, 16].into_iter().find_map(|size: u64| {
            let start = address - (address - section) % size;
            let code = elf.loaded(LinkAddress(start))?;
            let code = &code[..code.len().min(size as usize)];
            match elf.arch()? {
                Arch::X86_64 => x86_slots(start, code).find_map(|slot| self.slots.get(&slot)),
                Arch::Aarch64 => self.slots.get(&arm_slot(start, code)?),
            }
        })
    }
}

/// The operand of each `jmp *slot(%rip)`.
fn x86_slots(start: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    code.windows(6).zip(6..).filter_map(move |(bytes, end)| {
        let &[0xff, 0x25, a, b, c, d] = bytes else { return None };
        Some(start.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
    })
}

/// The operand of `adrp x16, page; ldr x17, [x16, offset]`.
fn arm_slot(start: u64, code: &[u8]) -> Option<u64> {
    let words: Vec<u32> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let at = words
        .windows(2)
        .position(|w| w[0] & 0x9f00_001f == 0x9000_0010 && w[1] & 0xffc0_03ff == 0xf940_0211)?;
    let (adrp, ldr) = (words[at], words[at + 1]);
    let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
    let page = (start.wrapping_add(4 * at as u64) & !0xfff).wrapping_add_signed(pages << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}
