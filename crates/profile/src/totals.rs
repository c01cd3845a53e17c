//! Samples that differ only in their time, added together.

use crate::{EventId, Id, Profile, Sample, StackEnd, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// How much of a profile is needed. A reader may keep more. The less, the faster it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Totals by event, thread and stack of functions, without addresses, source lines or CPUs.
    Functions,
    /// Everything but the time of each sample: see [`Totals`].
    Totals,
    /// Each sample.
    Samples,
}

impl Detail {
    /// Brings a profile that has each sample towards this detail, and shows its gaps.
    pub fn apply(self, mut profile: Profile) -> Profile {
        profile.show_gaps(self);
        if self < Self::Samples {
            let mut totals = Totals::default();
            profile.samples.iter().for_each(|&sample| totals.add(sample));
            profile.samples = totals.rows;
        }
        profile
    }
}

/// Everything that a total keeps apart. The flags say whether frames were joined on, and whether it was sampled.
type Kind = (StackId, ThreadId, EventId, u32, StackEnd, bool, bool);

fn kind(sample: &Sample) -> Kind {
    (sample.stack, sample.thread, sample.event, sample.cpu, sample.end, sample.joined > 0, sample.count > 0)
}

const NO_ROW: u32 = u32::MAX;

/// Gathers one row for each kind of sample, with the time of the first. Memory then grows with the number
/// of distinct stacks, not with the length of the recording.
#[derive(Default)]
pub struct Totals {
    rows: Vec<Sample>,
    /// The row that each stack had last. Its next sample is most often of that kind, and needs no hashing.
    lasts: Vec<u32>,
    others: FxHashMap<Kind, u32>,
}

impl Totals {
    /// Adds a sample to its row, or starts another row if that one is full.
    pub fn add(&mut self, sample: Sample) {
        if self.lasts.len() <= sample.stack.index() {
            self.lasts.resize(sample.stack.index() + 1, NO_ROW);
        }
        let place = &mut self.lasts[sample.stack.index()];
        if let Some(last) = self.rows.get(*place as usize).map(kind).filter(|&last| last != kind(&sample)) {
            self.others.insert(last, *place);
            *place = self.others.get(&kind(&sample)).copied().unwrap_or(NO_ROW);
        }
        if let Some(row) = self.rows.get_mut(*place as usize)
            && let Some(sums) = row.count.checked_add(sample.count).zip(row.weight.checked_add(sample.weight))
        {
            (row.count, row.weight) = sums;
        } else {
            *place = self.rows.len() as u32;
            self.rows.push(Sample { fields: None, ..sample });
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
}
