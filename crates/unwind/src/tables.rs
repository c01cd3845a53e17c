//! Looks instructions up in `.eh_frame` and `.debug_frame`.

use crate::row::{FixedStorage, Row, Slice};
use crate::{Address, Arch, CompactRule, LinkAddress, Memory, Registers, Rule, Stop, full};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, FrameDescriptionEntry, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindSection, Vendor,
};
use std::ops::Range;

type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;

/// Working space for reading tables.
pub struct Scratch(Box<UnwindContext<usize, FixedStorage>>);

impl Default for Scratch {
    fn default() -> Self {
        Self(Box::new(UnwindContext::new_in()))
    }
}

/// A section's bytes and its address.
#[derive(Clone, Debug)]
pub struct Section<B, A = LinkAddress> {
    /// The address of the first byte.
    pub address: A,
    /// The contents.
    pub bytes: B,
}

/// The unwind sections that a binary has.
#[derive(Clone, Debug, Default)]
pub struct Sections<B, A = LinkAddress> {
    /// `.eh_frame`.
    pub eh_frame: Option<Section<B, A>>,
    /// `.eh_frame_hdr`, its sorted index, which static programs lack.
    pub eh_frame_hdr: Option<Section<B, A>>,
    /// `.debug_frame`, uncompressed.
    pub debug_frame: Option<B>,
}

/// Where each entry of a section starts in the code and in the section, by code address.
type EntryIndex = Vec<(u64, usize)>;

/// The unwind tables of one binary. They go by the kind of address that their sections were given.
pub struct Tables<B, A = LinkAddress> {
    arch: Arch,
    sections: Sections<B, A>,
    bases: BaseAddresses,
    eh_index: EntryIndex,
    debug_index: EntryIndex,
}

impl<B: AsRef<[u8]>, A: Address> Tables<B, A> {
    /// Indexes whichever sections bring no index of their own.
    pub fn new(arch: Arch, sections: Sections<B, A>) -> Self {
        let address =
            |section: &Option<Section<B, A>>| section.as_ref().map_or(0, |section| section.address.get());
        let bases = BaseAddresses::default()
            .set_eh_frame(address(&sections.eh_frame))
            .set_eh_frame_hdr(address(&sections.eh_frame_hdr));
        let mut tables = Self { arch, sections, bases, eh_index: Vec::new(), debug_index: Vec::new() };
        if tables
            .sections
            .eh_frame_hdr
            .as_ref()
            .is_none_or(|header| header_rows(header.bytes.as_ref()).is_none())
        {
            tables.eh_index = index(&tables.eh_frame(), &tables.bases);
        }
        tables.debug_index = index(&tables.debug_frame(), &tables.bases);
        tables
    }

    /// The bounds of the function that holds `address`.
    pub fn function_at(&self, address: A) -> Option<Range<A>> {
        let entry = self.eh_entry(address.get()).or_else(|| self.debug_entry(address.get()))?;
        Some(A::new(entry.initial_address())..A::new(entry.end_address()))
    }

    /// The same, if the function is entered at its start. The cold part of another begins inside a frame.
    pub fn entered_function_at(&self, address: A, scratch: &mut Scratch) -> Option<Range<A>> {
        let function = self.function_at(address)?;
        let first_rule = self.rule_at(function.start, scratch)?;
        (first_rule == Rule::Compact(CompactRule::at_entry(self.arch, 0))).then_some(function)
    }

    /// The rule at `address`, or `None` if no table covers it.
    pub fn rule_at(&self, address: A, scratch: &mut Scratch) -> Option<Rule> {
        let (entry, row, _) = self.row(address.get(), scratch)?;
        let return_rule = row.register(entry.cie().return_address_register());
        let rule = if return_rule == Some(RegisterRule::Undefined) {
            Rule::Root
        } else if entry.is_signal_trampoline() {
            Rule::FullSignal
        } else {
            self.compact(row, entry.cie().return_address_register()).map_or(Rule::Full, Rule::Compact)
        };
        Some(rule)
    }

    /// Whether the function at `address` has saved the register in which an exception is passed to its handler. That is the
    /// same one on every processor, and ordinary code never saves it.
    pub fn saves_exception_register(&self, address: A, scratch: &mut Scratch) -> bool {
        self.row(address.get(), scratch).is_some_and(|(_, row, _)| row.register(Register(0)).is_some())
    }

    /// Steps by whatever the tables say at `address`, with all registers and DWARF expressions.
    pub fn step(
        &self,
        address: A,
        registers: &mut Registers,
        memory: &mut impl Memory,
        scratch: &mut Scratch,
    ) -> Result<(), Stop> {
        let (entry, row, section) = self.row(address.get(), scratch).ok_or(Stop::Broken)?;
        full::step(self.arch, entry.cie(), row, section, registers, memory)
    }

    fn compact(&self, row: &Row, return_register: Register) -> Option<CompactRule> {
        let layout = self.arch.layout();
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let slot = |number: u16| match row.register(Register(number)) {
            Some(RegisterRule::Offset(offset)) => Some(Some(offset)),
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(_) => None,
        };
        let return_offset = slot(return_register.0)?;
        let is_general = |number: u16| number < if layout.link.is_some() { 32 } else { 16 };
        let saves_others = row.registers().any(|&(Register(number), _)| {
            is_general(number) && number != return_register.0 && !layout.preserved.contains(&number)
        });
        let usual = layout.preserved.iter().all(|&number| slot(number).is_some())
            && !saves_others
            && return_offset != Some(8)
            && (return_offset.is_some() || layout.link == Some(return_register.0));
        let saved = layout.preserved.iter().map(|&number| slot(number).flatten());
        if !usual {
            return None;
        }
        CompactRule::new((register.0, offset), return_offset, saved)
    }

    /// The entry and the row at `address`, and the section that their expressions lie in.
    fn row<'s>(&self, address: u64, scratch: &'s mut Scratch) -> Option<(Entry<'_>, &'s Row, &[u8])> {
        if let Some(entry) = self.eh_entry(address) {
            let row = entry.unwind_info_for_address(&self.eh_frame(), &self.bases, &mut scratch.0, address);
            return Some((entry, row.ok()?, self.eh_bytes()));
        }
        let entry = self.debug_entry(address)?;
        let row = entry.unwind_info_for_address(&self.debug_frame(), &self.bases, &mut scratch.0, address);
        Some((entry, row.ok()?, self.debug_bytes()))
    }

    fn eh_entry(&self, address: u64) -> Option<Entry<'_>> {
        if !self.eh_index.is_empty() {
            return search(&self.eh_frame(), &self.eh_index, &self.bases, address);
        }
        let (header, section) = (self.sections.eh_frame_hdr.as_ref()?, self.sections.eh_frame.as_ref()?);
        let rows = header_rows(header.bytes.as_ref())?;
        let target =
            |field: [u8; 4]| header.address.get().wrapping_add_signed(i32::from_le_bytes(field).into());
        let &[_, entry] = rows[..rows.partition_point(|&[start, _]| target(start) <= address)].last()?;
        entry_at(
            &self.eh_frame(),
            target(entry).wrapping_sub(section.address.get()) as usize,
            &self.bases,
            address,
        )
    }

    fn debug_entry(&self, address: u64) -> Option<Entry<'_>> {
        search(&self.debug_frame(), &self.debug_index, &self.bases, address)
    }

    fn eh_bytes(&self) -> &[u8] {
        self.sections.eh_frame.as_ref().map_or(&[], |section| section.bytes.as_ref())
    }

    fn debug_bytes(&self) -> &[u8] {
        self.sections.debug_frame.as_ref().map_or(&[], B::as_ref)
    }

    fn vendor(&self) -> Vendor {
        if self.arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(self.eh_bytes(), LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor());
        section
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(self.debug_bytes(), LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor());
        section
    }
}

/// The table of `.eh_frame_hdr` in the encoding that every linker uses: a function's start and its entry,
/// as 32-bit distances from the header. Searching it directly is several times quicker than gimli's way.
fn header_rows(header: &[u8]) -> Option<&[[[u8; 4]; 2]]> {
    let [[1, 0x1b, 0x03, 0x3b], _eh_frame, count, rows @ ..] = header.as_chunks().0 else { return None };
    rows.as_chunks().0.get(..u32::from_le_bytes(*count) as usize)
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> EntryIndex {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // Linkers leave the entries of discarded functions behind, at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn search<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    index: &EntryIndex,
    bases: &BaseAddresses,
    address: u64,
) -> Option<Entry<'a>> {
    let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address)].last()?;
    entry_at(section, offset, bases, address)
}

fn entry_at<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    offset: usize,
    bases: &BaseAddresses,
    address: u64,
) -> Option<Entry<'a>> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    entry.contains(address).then_some(entry)
}
