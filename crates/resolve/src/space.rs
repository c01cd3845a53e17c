//! Which code is where in a process.

use crate::module::{ModuleKey, ModuleOffset};
use calor_unwind::ProcessAddress;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Addresses of a process that hold consecutive bytes of one module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CodeRange {
    pub start: u64,
    pub end: u64,
    /// The offset of `start` in `module`.
    pub offset: u64,
    pub module: ModuleKey,
}

/// The executable ranges of a process. The kernel reports no unmapping, so a range lasts until another is
/// mapped over it.
#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    ranges: CodeRanges,
    /// The same, as if no anonymous memory had been mapped over them.
    files: CodeRanges,
    /// What the anonymous pages that have been looked at turned out to hold, by their starts.
    examined: RefCell<BTreeMap<u64, CodeRange>>,
}

impl AddressSpace {
    pub fn map(&mut self, mut new: CodeRange) {
        if new.start >= new.end {
            return;
        }
        if new.module == ModuleKey::ANONYMOUS {
            new.offset = new.start;
        } else {
            self.files.insert(new);
        }
        self.ranges.insert(new);
        self.examined.get_mut().extract_if(new.start..new.end, |_, _| true).count();
    }

    #[inline]
    pub fn range_of(&self, ProcessAddress(address): ProcessAddress) -> Option<CodeRange> {
        self.ranges.from(address).filter(|range| range.start <= address)
    }

    pub fn offset_of(&self, address: ProcessAddress) -> Option<ModuleOffset> {
        let range = self.range_of(address)?;
        let examined = if range.module == ModuleKey::ANONYMOUS { self.examined(address) } else { None };
        Some(examined.unwrap_or(range).offset_of(address))
    }

    /// The mapping of a file that once covered `address` or else is the next, and the one before that.
    pub fn files_near(&self, ProcessAddress(address): ProcessAddress) -> impl Iterator<Item = CodeRange> {
        let earlier = self.files.0.partition_point(|range| range.end <= address).checked_sub(1);
        self.files.from(address).into_iter().chain(earlier.map(|index| self.files.0[index]))
    }

    /// What has been noted of the anonymous page that holds `address`, since it was last mapped.
    pub fn examined(&self, ProcessAddress(address): ProcessAddress) -> Option<CodeRange> {
        let examined = self.examined.borrow();
        examined.range(..=address).next_back().map(|(_, &page)| page).filter(|page| address < page.end)
    }

    pub fn note_examined(&self, page: CodeRange) {
        self.examined.borrow_mut().insert(page.start, page);
    }

    pub fn modules(&self) -> impl Iterator<Item = ModuleKey> + '_ {
        self.ranges.0.iter().chain(self.files.0.iter()).map(|range| range.module)
    }
}

/// CodeRanges by address. A forked process shares its parent's list until one of them changes it.
#[derive(Clone, Default)]
struct CodeRanges(Arc<Vec<CodeRange>>);

impl CodeRanges {
    /// The first range that ends after `address`.
    #[inline]
    fn from(&self, address: u64) -> Option<CodeRange> {
        self.0.get(self.0.partition_point(|range| range.end <= address)).copied()
    }

    fn insert(&mut self, new: CodeRange) {
        let first = self.0.partition_point(|range| range.end <= new.start);
        let past = self.0.partition_point(|range| range.start < new.end).max(first);
        let covered = &self.0[first..past];
        let before = covered
            .first()
            .filter(|old| old.start < new.start)
            .map(|old| CodeRange { end: new.start, ..*old });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| CodeRange {
            start: new.end,
            offset: old.offset.wrapping_add(new.end - old.start),
            ..*old
        });
        // A JIT that changes the protection of its pages reports them over and over.
        let same = |old: &CodeRange| {
            old.module == new.module && old.offset_of(ProcessAddress(new.start)).offset == new.offset
        };
        if matches!(covered, [old] if old.start <= new.start && new.end <= old.end && same(old)) {
            return;
        }
        Arc::make_mut(&mut self.0).splice(first..past, [before, Some(new), after].into_iter().flatten());
    }
}

impl CodeRange {
    pub const EMPTY: Self = Self { start: 0, end: 0, offset: 0, module: ModuleKey::UNMAPPED };

    #[inline]
    pub fn contains(&self, address: ProcessAddress) -> bool {
        (self.start..self.end).contains(&address.0)
    }

    #[inline]
    pub fn offset_of(&self, ProcessAddress(address): ProcessAddress) -> ModuleOffset {
        ModuleOffset {
            module: self.module,
            offset: self.offset.wrapping_add(address.wrapping_sub(self.start)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers_and_only_in_its_own_process() {
        let at = |space: &AddressSpace, address| space.offset_of(ProcessAddress(address));
        let place = |key, offset| Some(ModuleOffset { module: ModuleKey(key), offset });
        let mut parent = AddressSpace::default();
        parent.map(CodeRange { start: 100, end: 200, offset: 0, module: ModuleKey(7) });
        let mut child = parent.clone();
        child.map(CodeRange { start: 120, end: 150, offset: 1000, module: ModuleKey(8) });

        assert_eq!(at(&child, 99), None);
        assert_eq!(at(&child, 119), place(7, 19));
        assert_eq!(at(&child, 120), place(8, 1000));
        assert_eq!(at(&child, 150), place(7, 50));
        assert_eq!(at(&child, 200), None);
        assert_eq!(at(&parent, 130), place(7, 30));
    }
}
