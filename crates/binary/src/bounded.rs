//! A map of bounded size that keeps what is in use.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// A cache in two generations. When the young one is full it becomes the old one, so only entries that went
/// unused for a whole generation are dropped.
pub struct BoundedCache<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
    generation: usize,
}

impl<K: Hash + Eq, V: Clone> BoundedCache<K, V> {
    /// A cache that holds at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default(), generation: capacity / 2 }
    }

    /// The value for `key`, which counts as a use of it.
    #[inline]
    pub fn get(&mut self, key: K) -> Option<V> {
        if let Some(value) = self.young.get(&key) {
            return Some(value.clone());
        }
        let value = self.old.remove(&key)?;
        self.insert(key, value.clone());
        Some(value)
    }

    /// Takes an entry out.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let old = self.old.remove(key);
        self.young.remove(key).or(old)
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= self.generation {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_outlasts_any_number_of_others() {
        let mut cache = BoundedCache::new(10);
        cache.insert(0, "hot");
        for key in 1..100 {
            cache.insert(key, "cold");
            assert_eq!(cache.get(0), Some("hot"));
            assert!(cache.young.len() + cache.old.len() <= 10);
        }
        assert_eq!(cache.get(1), None);
    }
}
