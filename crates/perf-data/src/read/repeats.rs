//! Samples that differ from an earlier one only in their time and their period. Nine in ten do, and need
//! neither decoding nor a stack of their own.

use calor_perf_event::{Layout, sample_type::*};
use calor_profile::Sample;
use rustc_hash::FxHashMap;

/// Bounds the memory at about 5 MB.
const MOST: usize = 28_000;
/// The fields of samples that can repeat.
const PLAIN: u64 = IDENTIFIER | IP | TID | TIME | ID | STREAM_ID | CPU | PERIOD | CALLCHAIN;

#[derive(Default)]
pub(super) struct Repeats {
    /// What each record became, with the count and the weight of the repeats that have not been handed on.
    known: FxHashMap<Box<[u8]>, Sample>,
    /// The record in hand, with its attribute's position for a time, and no period.
    key: Vec<u8>,
}

impl Repeats {
    /// Takes a sample in hand, if it is of a kind that can repeat, and returns its time and its period.
    #[inline]
    pub fn take_in_hand(
        &mut self,
        record: &[u8],
        layout: &Layout,
        position: usize,
    ) -> Option<(u64, Option<u64>)> {
        if layout.sample_type & !PLAIN != 0 || layout.sample_type & TIME == 0 {
            return None;
        }
        self.key.clear();
        self.key.extend_from_slice(record);
        let mut swap = |before: u64, new: u64| {
            let word = self
                .key
                .get_mut(8 + 8 * (layout.sample_type & before).count_ones() as usize..)?
                .first_chunk_mut()?;
            Some(u64::from_le_bytes(std::mem::replace(word, new.to_le_bytes())))
        };
        let time = swap(IDENTIFIER | IP | TID, position as u64)?;
        let period = if layout.sample_type & PERIOD == 0 {
            None
        } else {
            Some(swap(PLAIN & !(PERIOD | CALLCHAIN), 0)?)
        };
        Some((time, period))
    }

    /// What the like of the sample in hand became.
    #[inline]
    pub fn earlier(&mut self) -> Option<&mut Sample> {
        self.known.get_mut(&self.key[..])
    }

    /// Notes what the sample in hand became. True if there is no room for more.
    pub fn remember(&mut self, sample: Sample) -> bool {
        self.known.insert(self.key[..].into(), Sample { count: 0, weight: 0, ..sample });
        self.known.len() >= MOST
    }

    /// Forgets them, as it must when a mapping or a name changes, and returns their repeats.
    pub fn forget(&mut self) -> impl Iterator<Item = Sample> + use<> {
        std::mem::take(&mut self.known).into_values().filter(|sum| sum.count > 0)
    }
}
