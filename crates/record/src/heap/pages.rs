//! Which stack first touched each page of a process.

use super::report::{Holding, SampleId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Pages are kept in runs of this many, which with pages of 4 KB is one huge page.
pub(super) const CHUNK_PAGES: usize = 512;

type Chunk = [Option<std::num::NonZeroU64>; CHUNK_PAGES];

/// The pages of one stack.
#[derive(Default)]
struct Owner {
    pages: u64,
    /// What it had at the peak with the number `peak`. If there has been a later one, it has not changed since then.
    /// So a new peak costs nothing for each owner.
    pages_at_peak: u64,
    peak: u64,
}

impl Owner {
    fn pages_at(&self, peak: u64) -> u64 {
        if self.peak == peak { self.pages_at_peak } else { self.pages }
    }
}

#[derive(Default)]
struct Owners {
    by_sample: FxHashMap<SampleId, Owner>,
    pages: u64,
    /// How many peaks have been marked.
    peaks: u64,
}

impl Owners {
    fn change(&mut self, sample: u64, pages: i64) {
        let owner = self.by_sample.entry(SampleId(sample)).or_default();
        (owner.pages_at_peak, owner.peak) = (owner.pages_at(self.peaks), self.peaks);
        owner.pages = owner.pages.saturating_add_signed(pages);
        self.pages = self.pages.saturating_add_signed(pages);
    }
}

/// Pages go by their numbers: their addresses over the size of a page.
#[derive(Default)]
pub(super) struct Pages {
    chunks: FxHashMap<u64, Box<Chunk>>,
    owners: Owners,
}

impl Pages {
    /// How many have an owner.
    pub fn count(&self) -> u64 {
        self.owners.pages
    }

    /// Gives pages to a stack. One that faults again was given back meanwhile, or is now written after being read.
    pub fn touch(&mut self, pages: Range<u64>, sample: SampleId) {
        self.owners.change(sample.0, (pages.end - pages.start) as i64);
        for page in pages {
            let chunk = self.chunks.entry(page / CHUNK_PAGES as u64).or_insert_with(|| Box::new([None; _]));
            let place = &mut chunk[page as usize % CHUNK_PAGES];
            if let Some(earlier) = std::mem::replace(place, sample.0.try_into().ok()) {
                self.owners.change(earlier.get(), -1);
            }
        }
    }

    /// Forgets the pages that are not resident. `find_resident` gets the first page of a chunk, and says of each in it
    /// whether it is, or else that it cannot tell.
    pub fn retain(&mut self, mut find_resident: impl FnMut(u64) -> Option<[bool; CHUNK_PAGES]>) {
        self.chunks.retain(|&number, chunk| {
            let Some(is_resident) = find_resident(number * CHUNK_PAGES as u64) else { return true };
            for (place, is_resident) in chunk.iter_mut().zip(is_resident) {
                if let Some(owner) = place.take_if(|_| !is_resident) {
                    self.owners.change(owner.get(), -1);
                }
            }
            chunk.iter().any(Option::is_some)
        });
    }

    /// Takes the present state as the peak.
    pub fn mark_peak(&mut self) {
        self.owners.peaks += 1;
    }

    /// The bytes of each stack at the peak. It also lists, with 0, those that have pages only now.
    pub fn at_peak(&mut self, page_size: u64) -> Vec<Holding> {
        let Owners { by_sample, peaks, .. } = &mut self.owners;
        by_sample.retain(|_, owner| owner.pages > 0 || owner.pages_at(*peaks) > 0);
        by_sample
            .iter()
            .map(|(&sample, it)| Holding { sample, bytes: it.pages_at(*peaks) * page_size })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_counts_once_for_its_last_stack_and_the_peak_outlasts_a_release() {
        let mut pages = Pages::default();
        pages.touch(0..1000, SampleId(1));
        pages.touch(900..1100, SampleId(2));
        pages.mark_peak();
        pages.retain(|first| Some([first >= 1024; _]));
        pages.touch(5000..5010, SampleId(3));
        let mut peak = pages.at_peak(2);
        peak.sort_unstable();
        assert_eq!(
            peak.iter().map(|it| (it.sample.0, it.bytes)).collect::<Vec<_>>(),
            [(1, 1800), (2, 400), (3, 0)]
        );
        assert_eq!(pages.count(), 76 + 10);
    }
}
