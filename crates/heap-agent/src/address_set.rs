//! The addresses of the sampled blocks, which every `free` looks up.

use crate::sys::constants::MADV_NOHUGEPAGE;
use crate::sys::{self, Call, syscall};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};

/// No allocator hands out blocks that are closer together.
const ALIGNMENT: usize = 8;
const BYTES_PER_WORD: usize = ALIGNMENT * u64::BITS as usize;
const REGION_BYTES: usize = 1 << 30;
const BITMAP_WORDS: usize = REGION_BYTES / BYTES_PER_WORD;
/// They cover 48 bits of address.
const REGIONS: usize = 1 << 18;

/// A bitmap with a bit for each possible address, mapped a region at a time. It needs no lock, and neighbouring
/// blocks share a cache line in it, as they would not in a hash table.
pub struct AddressSet {
    bitmaps: [AtomicPtr<AtomicU64>; REGIONS],
}

fn bit_of(address: usize) -> u64 {
    1 << (address % BYTES_PER_WORD / ALIGNMENT)
}

impl AddressSet {
    /// An empty set. It takes 2 MB, so it belongs in a static.
    #[expect(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        Self { bitmaps: [const { AtomicPtr::new(null_mut()) }; REGIONS] }
    }

    #[inline(always)]
    fn word_of(&self, address: usize) -> Option<&AtomicU64> {
        let bitmap = self.bitmaps[address / REGION_BYTES % REGIONS].load(Acquire);
        if bitmap.is_null() {
            return None;
        }
        // SAFETY: a bitmap has a word for each address of its region, and is never unmapped.
        Some(unsafe { &*bitmap.add(address % REGION_BYTES / BYTES_PER_WORD) })
    }

    /// Whether the address is in the set.
    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        self.word_of(address).is_some_and(|word| word.load(Relaxed) & bit_of(address) != 0)
    }

    /// Adds an address. False if there is no memory for it.
    pub fn insert(&self, address: usize) -> bool {
        if self.word_of(address).is_none() {
            self.add_bitmap(address);
        }
        let Some(word) = self.word_of(address) else { return false };
        word.fetch_or(bit_of(address), Relaxed);
        true
    }

    /// Takes an address out. True if it was there.
    pub fn remove(&self, address: usize) -> bool {
        // The test comes first, because writing to a page of the bitmap makes it take memory.
        self.contains(address)
            && self
                .word_of(address)
                .is_some_and(|it| it.fetch_and(!bit_of(address), Relaxed) & bit_of(address) != 0)
    }

    fn add_bitmap(&self, address: usize) {
        let len = BITMAP_WORDS * size_of::<u64>();
        let Some(bitmap) = sys::map_zeros(len).map(|start| start.as_ptr()) else { return };
        let place = &self.bitmaps[address / REGION_BYTES % REGIONS];
        // SAFETY: the mapping is new, and is unmapped only if another thread's has been taken in its place.
        unsafe {
            syscall(Call::madvise, [bitmap as usize, len, MADV_NOHUGEPAGE]).ok();
            if place.compare_exchange(null_mut(), bitmap.cast(), AcqRel, Acquire).is_err() {
                syscall(Call::munmap, [bitmap as usize, len]).ok();
            }
        }
    }
}

#[test]
fn an_address_is_told_from_its_neighbours() {
    static SET: AddressSet = AddressSet::new();
    let address = 0x7f12_3456_7898;
    assert!(!SET.remove(address) && SET.insert(address));
    for other in [0, address - 8, address + 8, address + BYTES_PER_WORD, address + REGION_BYTES] {
        assert!(!SET.contains(other), "{other:#x}");
    }
    assert!(SET.contains(address) && SET.remove(address) && !SET.contains(address));
}
