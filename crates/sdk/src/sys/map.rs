//! A hash table that a signal handler may use, because it does not call `malloc`.
#![allow(unsafe_code)]

use super::{Pages, Plain};
use std::mem::MaybeUninit;

/// Two words, not both zero.
pub(crate) type Key = [u64; 2];

const VACANT: Key = [0; 2];
const FIRST_SIZE: usize = 256;

#[derive(Clone, Copy)]
struct Slot<V: Copy> {
    key: Key,
    value: MaybeUninit<V>,
}

// SAFETY: zeros are a vacant slot.
unsafe impl<V: Copy> Plain for Slot<V> {}

/// Open addressing, at most half full.
pub(crate) struct Map<V: Copy> {
    slots: Pages<Slot<V>>,
    len: usize,
}

impl<V: Copy> Default for Map<V> {
    fn default() -> Self {
        Self { slots: Pages::default(), len: 0 }
    }
}

impl<V: Copy> Slot<V> {
    #[inline]
    fn entry(&self) -> Option<(Key, V)> {
        // SAFETY: a key is only ever stored together with a value.
        (self.key != VACANT).then(|| (self.key, unsafe { self.value.assume_init() }))
    }
}

impl<V: Copy> Map<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn home(&self, [a, b]: Key) -> usize {
        let mixed = (a ^ b.wrapping_mul(0xd6e8_feb8_6659_fd93)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    /// Where `key` is, or would go.
    #[inline]
    fn place(&self, key: Key) -> Option<usize> {
        let mask = self.slots.len().checked_sub(1)?;
        let mut at = self.home(key);
        while self.slots[at].key != key && self.slots[at].key != VACANT {
            at = (at + 1) & mask;
        }
        Some(at)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<V> {
        Some(self.slots[self.place(key)?].entry()?.1)
    }

    /// `None` if there is no memory for it.
    pub fn insert(&mut self, key: Key, value: V) -> Option<()> {
        if self.len * 2 >= self.slots.len() {
            let larger = Self { slots: Pages::new(FIRST_SIZE.max(self.slots.len() * 2))?, len: 0 };
            for (key, value) in std::mem::replace(self, larger).iter() {
                self.insert(key, value)?;
            }
        }
        let at = self.place(key)?;
        self.len += usize::from(self.slots[at].key == VACANT);
        self.slots[at] = Slot { key, value: MaybeUninit::new(value) };
        Some(())
    }

    /// The value of `key`, which is made if it is new. It is returned even if there is no memory to keep it.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: Key, make: impl FnOnce() -> Option<V>) -> Option<V> {
        if let Some(known) = self.get(key) {
            return Some(known);
        }
        let value = make()?;
        self.insert(key, value);
        Some(value)
    }

    pub fn remove(&mut self, key: Key) -> Option<V> {
        let mut hole = self.place(key)?;
        let (_, value) = self.slots[hole].entry()?;
        // Later entries move up if they passed the hole on the way from their home.
        let (mask, mut at) = (self.slots.len() - 1, hole);
        loop {
            at = (at + 1) & mask;
            let slot = self.slots[at];
            if slot.key == VACANT {
                break;
            } else if at.wrapping_sub(self.home(slot.key)) & mask >= at.wrapping_sub(hole) & mask {
                self.slots[std::mem::replace(&mut hole, at)] = slot;
            }
        }
        self.slots[hole].key = VACANT;
        self.len -= 1;
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, V)> {
        self.slots.iter().filter_map(Slot::entry)
    }
}

#[cfg(test)]
mod tests {
    use super::Map;
    use std::collections::HashMap;

    #[test]
    fn it_agrees_with_the_standard_map() {
        let (mut random, mut ours, mut theirs) =
            (fastrand::Rng::with_seed(9), Map::default(), HashMap::new());
        for value in 0..100_000 {
            let key = [random.u64(1..3000) * 16, random.u64(..2)];
            assert_eq!(ours.get(key), theirs.get(&key).copied());
            if random.bool() {
                ours.insert(key, value).unwrap();
                theirs.insert(key, value);
            } else {
                assert_eq!(ours.remove(key), theirs.remove(&key));
            }
        }
        assert_eq!((ours.len(), ours.iter().collect()), (theirs.len(), theirs));
    }
}
