//! A hash index over a vector that is kept elsewhere.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// A position in the vector. It keeps its key's hash, so that the index can grow without reading the vector.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    position: u32,
}

/// The hash table takes its buckets from the lowest of 64 bits, and its tags from the highest.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash_of(key: &impl Hash) -> u32 {
    FxBuildHasher.hash_one(key) as u32
}

#[derive(Clone, Default)]
pub(crate) struct HashIndex(HashTable<Slot>);

impl HashIndex {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more, |slot| widen(slot.hash));
    }

    /// Adds a position without looking for another that has the same key.
    #[inline]
    pub fn insert(&mut self, key: &impl Hash, position: usize) {
        let slot = Slot { hash: hash_of(key), position: position as u32 };
        self.0.insert_unique(widen(slot.hash), slot, |slot| widen(slot.hash));
    }

    /// The position at which `has_key` finds `key`. If there is none, `new` is added and returned.
    #[inline]
    pub fn find_or_insert(&mut self, key: &impl Hash, has_key: impl Fn(usize) -> bool, new: usize) -> usize {
        let hash = hash_of(key);
        let is_match = |slot: &Slot| slot.hash == hash && has_key(slot.position as usize);
        let entry = self.0.entry(widen(hash), is_match, |slot| widen(slot.hash));
        entry.or_insert(Slot { hash, position: new as u32 }).get().position as usize
    }
}
