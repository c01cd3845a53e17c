//! Parses only those compilation units of a binary's DWARF in which an address is looked up.
//!
//! addr2line begins by parsing the header, the abbreviations and the list of files of every unit, and a profile touches
//! few of them. So where `.debug_aranges` tells an address's unit, addr2line is given that unit alone.

use crate::definitions::Slice;
use addr2line::Context;
use gimli::{DebugAranges, DebugInfo, DebugInfoOffset, Dwarf, Section, constants};
use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

struct LazyUnit<'a> {
    offset: DebugInfoOffset,
    /// `None` if it cannot be read apart from the others.
    alone: OnceCell<Option<Box<Context<Slice<'a>>>>>,
}

pub(crate) struct Units<'a> {
    pub dwarf: Arc<Dwarf<Slice<'a>>>,
    units: Vec<LazyUnit<'a>>,
    /// Addresses with the position of their unit, in the order of their starts.
    ranges: Vec<(Range<u64>, usize)>,
    all: OnceCell<Option<Context<Slice<'a>>>>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<Slice<'a>>) -> Self {
        let (mut units, mut ranges) = (Vec::new(), Vec::new());
        let mut headers = dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // Code that the linker has dropped is listed at 0.
                if entry.address() > 0 {
                    ranges.push((entry.range().begin..entry.range().end, units.len()));
                }
            }
            units.push(LazyUnit { offset: header.debug_info_offset(), alone: OnceCell::new() });
        }
        ranges.sort_by_key(|(range, _)| range.start);
        Self { dwarf: Arc::new(dwarf), units, ranges, all: OnceCell::new() }
    }

    /// What to look `address` up in.
    pub fn context_for(&self, address: u64) -> Option<&Context<Slice<'a>>> {
        let after = self.ranges.partition_point(|(range, _)| range.start <= address);
        if self.all.get().is_none()
            && let Some((range, position)) = self.ranges[..after].last()
            && range.contains(&address)
            && let LazyUnit { offset, alone } = &self.units[*position]
            && let Some(context) = alone.get_or_init(|| self.parse_alone(*offset).map(Box::new))
        {
            return Some(context);
        }
        self.all.get_or_init(|| Context::from_arc_dwarf(self.dwarf.clone()).ok()).as_ref()
    }

    fn parse_alone(&self, offset: DebugInfoOffset) -> Option<Context<Slice<'a>>> {
        let whole = &*self.dwarf;
        let header = whole.debug_info.header_from_offset(offset).ok()?;
        if whole.sup.is_some() || self.refers_to_others(&header).unwrap_or(true) {
            return None;
        }
        let section = whole.debug_info.reader();
        let bytes = section.slice().get(offset.0..offset.0.checked_add(header.length_including_self())?)?;
        let slice = |bytes| Slice::new(bytes, gimli::Reader::endian(section));
        Context::from_dwarf(Dwarf {
            debug_info: DebugInfo::from(slice(bytes)),
            debug_aranges: DebugAranges::from(slice(&[])),
            sup: None,
            abbreviations_cache: Default::default(),
            ..*whole
        })
        .ok()
    }

    /// Whether an entry has a reference that counts from the start of the section, as after link-time optimisation.
    fn refers_to_others(&self, header: &gimli::UnitHeader<Slice<'a>>) -> gimli::Result<bool> {
        let abbreviations = self.dwarf.abbreviations(header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let mut forms = abbreviation.attributes().iter().map(|attribute| attribute.form());
            if forms.any(|form| matches!(form, constants::DW_FORM_ref_addr | constants::DW_FORM_indirect)) {
                return Ok(true);
            }
            entries.skip_attributes(abbreviation.attributes())?;
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::{Object, ObjectSection};

    fn frames(context: &Context<Slice<'_>>, address: u64) -> Vec<String> {
        let mut frames = context.find_frames(address).skip_all_loads().unwrap();
        let frames = std::iter::from_fn(|| frames.next().unwrap());
        frames
            .map(|it| {
                format!(
                    "{:?} {:?}",
                    it.function.map(|f| f.name.slice()),
                    it.location.map(|at| (at.file, at.line))
                )
            })
            .collect()
    }

    #[test]
    fn a_unit_alone_gives_the_frames_that_all_of_the_dwarf_gives() {
        let bytes = std::fs::read("/proc/self/exe").unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let section = |id: gimli::SectionId| {
            let data = file.section_by_name(id.name()).map_or(&[][..], |it| it.data().unwrap());
            Ok::<_, ()>(Slice::new(data, gimli::RunTimeEndian::Little))
        };
        let mut units = Units::new(Dwarf::load(section).unwrap());
        let all = Context::from_arc_dwarf(units.dwarf.clone()).unwrap();
        let mut alone = 0;
        for (range, _) in units.ranges.clone().into_iter().step_by(23) {
            let address = range.start.midpoint(range.end);
            assert_eq!(frames(units.context_for(address).unwrap(), address), frames(&all, address));
            alone += u32::from(units.all.take().is_none());
        }
        assert!(alone > 10, "{alone}");
    }
}
