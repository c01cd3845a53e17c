//! Tells from a stack that a JIT may have added code since the mappings were read.
//!
//! It commits more of the addresses that it has reserved after its code. No figure in `/proc` need change with that.

use crate::engine::memory::Mappings;
use std::collections::HashSet;
use std::ops::Range;

/// How far past the known code the new is looked for.
const REACH_BYTES: u64 = 4 << 20;
const MAX_FALSE_WORDS: usize = 4096;

#[derive(Default)]
pub(super) struct ReservedForCode {
    ranges: Vec<Range<u64>>,
    /// The words that have pointed there and at no code, as the end of a heap does.
    false_words: HashSet<u64>,
}

impl ReservedForCode {
    pub fn update(&mut self, mappings: &Mappings) {
        self.ranges.clear();
        for [code, next] in mappings.0.array_windows() {
            let is_generated = code.mapping.is_anonymous() || code.mapping.path.starts_with(b"/memfd:");
            let start = next.mapping.start;
            if code.executable && is_generated && !next.readable && code.mapping.end == start {
                self.ranges.push(start..next.mapping.end.min(start + REACH_BYTES));
            }
        }
    }

    /// The words of a stack that may be return addresses into new code.
    pub fn suspects(&self, words: impl Iterator<Item = u64>) -> Vec<u64> {
        if self.ranges.is_empty() || self.false_words.len() > MAX_FALSE_WORDS {
            return Vec::new();
        }
        words.filter(|word| self.has(*word) && !self.false_words.contains(word)).collect()
    }

    /// To be called with them after the next [`update`](Self::update).
    pub fn dismiss(&mut self, mut suspects: Vec<u64>) {
        suspects.retain(|&word| self.has(word));
        self.false_words.extend(suspects);
    }

    fn has(&self, address: u64) -> bool {
        let position = self.ranges.partition_point(|range| range.end <= address);
        self.ranges.get(position).is_some_and(|range| range.start <= address)
    }
}
