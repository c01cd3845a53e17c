//! Samples that differ only in their time, added together.

use crate::{EventId, Sample, StackEnd, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// Everything that a total keeps apart. The flags say whether frames were joined on, and whether it was sampled.
type Kind = (StackId, ThreadId, EventId, u32, StackEnd, bool, bool);

/// Gathers one row for each kind of sample, with the time of the first. Memory then grows with the number
/// of distinct stacks, not with the length of the recording.
#[derive(Default)]
pub struct Totals {
    rows: Vec<Sample>,
    places: FxHashMap<Kind, u32>,
}

impl Totals {
    /// Adds a sample to its row, or starts another row if that one is full.
    pub fn add(&mut self, sample: Sample) {
        let Sample { stack, thread, event, cpu, end, .. } = sample;
        let kind = (stack, thread, event, cpu, end, sample.joined > 0, sample.count > 0);
        let next = self.rows.len() as u32;
        let place = self.places.entry(kind).or_insert(next);
        if let Some(row) = self.rows.get_mut(*place as usize)
            && let Some(sums) = row.count.checked_add(sample.count).zip(row.weight.checked_add(sample.weight))
        {
            (row.count, row.weight) = sums;
        } else {
            *place = next;
            self.rows.push(sample);
        }
    }

    /// The rows so far.
    pub fn rows(&self) -> &[Sample] {
        &self.rows
    }

    /// The rows, in the order of their first samples.
    pub fn into_rows(self) -> Vec<Sample> {
        self.rows
    }

    /// The rows of `samples`.
    pub fn of(samples: Vec<Sample>) -> Vec<Sample> {
        let mut totals = Self::default();
        samples.into_iter().for_each(|sample| totals.add(sample));
        totals.rows
    }
}
