//! Which code is where in a process.

use crate::code::{CodeId, Place};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub start: u64,
    pub end: u64,
    /// The offset of `start` in `code`.
    pub offset: u64,
    pub code: CodeId,
}

/// The executable regions of a process. The kernel reports no unmapping, so a region lasts until another is
/// mapped over it.
#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    regions: Regions,
    /// The same, as if no anonymous memory had been mapped over them.
    files: Regions,
    /// What the anonymous pages that have been looked at turned out to hold, by their starts.
    examined: RefCell<BTreeMap<u64, Region>>,
}

impl AddressSpace {
    pub fn map(&mut self, mut new: Region) {
        if new.start >= new.end {
            return;
        }
        if new.code == CodeId::ANONYMOUS {
            new.offset = new.start;
        } else {
            self.files.insert(new);
        }
        self.regions.insert(new);
        self.examined.get_mut().extract_if(new.start..new.end, |_, _| true).for_each(drop);
    }

    #[inline]
    pub fn region_of(&self, address: u64) -> Option<Region> {
        self.regions.from(address).filter(|region| region.start <= address)
    }

    pub fn place_of(&self, address: u64) -> Option<Place> {
        let region = self.region_of(address)?;
        let examined = if region.code == CodeId::ANONYMOUS { self.examined(address) } else { None };
        Some(examined.unwrap_or(region).place(address))
    }

    /// The mapping of a file that once covered `address` or else is the next, and the one before that.
    pub fn files_near(&self, address: u64) -> impl Iterator<Item = Region> {
        let earlier = self.files.0.partition_point(|region| region.end <= address).checked_sub(1);
        self.files.from(address).into_iter().chain(earlier.map(|index| self.files.0[index]))
    }

    /// What has been noted of the anonymous page that holds `address`, since it was last mapped.
    pub fn examined(&self, address: u64) -> Option<Region> {
        let examined = self.examined.borrow();
        examined.range(..=address).next_back().map(|(_, &page)| page).filter(|page| address < page.end)
    }

    pub fn note_examined(&self, page: Region) {
        self.examined.borrow_mut().insert(page.start, page);
    }

    pub fn codes(&self) -> impl Iterator<Item = CodeId> + '_ {
        self.regions.0.iter().chain(self.files.0.iter()).map(|region| region.code)
    }
}

/// Regions by address. A forked process shares its parent's list until one of them changes it.
#[derive(Clone, Default)]
struct Regions(Arc<Vec<Region>>);

impl Regions {
    /// The first region that ends after `address`.
    #[inline]
    fn from(&self, address: u64) -> Option<Region> {
        self.0.get(self.0.partition_point(|region| region.end <= address)).copied()
    }

    fn insert(&mut self, new: Region) {
        let first = self.0.partition_point(|region| region.end <= new.start);
        let past = self.0.partition_point(|region| region.start < new.end).max(first);
        let covered = &self.0[first..past];
        let before =
            covered.first().filter(|old| old.start < new.start).map(|old| Region { end: new.start, ..*old });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Region {
            start: new.end,
            offset: old.offset.wrapping_add(new.end - old.start),
            ..*old
        });
        // A JIT that changes the protection of its pages reports them over and over.
        let same = |old: &Region| old.code == new.code && old.place(new.start).offset == new.offset;
        if matches!(covered, [old] if old.start <= new.start && new.end <= old.end && same(old)) {
            return;
        }
        Arc::make_mut(&mut self.0).splice(first..past, [before, Some(new), after].into_iter().flatten());
    }
}

impl Region {
    #[inline]
    pub fn place(&self, address: u64) -> Place {
        Place { code: self.code, offset: self.offset.wrapping_add(address.wrapping_sub(self.start)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers_and_only_in_its_own_process() {
        let at = |space: &AddressSpace, address| space.region_of(address).map(|region| region.place(address));
        let place = |code, offset| Some(Place { code: CodeId(code), offset });
        let mut parent = AddressSpace::default();
        parent.map(Region { start: 100, end: 200, offset: 0, code: CodeId(7) });
        let mut child = parent.clone();
        child.map(Region { start: 120, end: 150, offset: 1000, code: CodeId(8) });

        assert_eq!(at(&child, 99), None);
        assert_eq!(at(&child, 119), place(7, 19));
        assert_eq!(at(&child, 120), place(8, 1000));
        assert_eq!(at(&child, 150), place(7, 50));
        assert_eq!(at(&child, 200), None);
        assert_eq!(at(&parent, 130), place(7, 30));
    }
}
