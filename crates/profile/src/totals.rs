//! Samples that differ only in their time, added together.

use crate::hash_index::HashIndex;
use crate::{EventId, Id, Profile, Sample, StackEnd, StackId, Table, Thread, ThreadId};
use rustc_hash::FxHashMap;

/// How much of a profile is needed. A reader may keep more. The less, the faster it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// As [`Functions`](Self::Functions), with threads of one name added together: see [`ThreadMerger`]. It is what
    /// a finished file stores, and serves whatever does not ask for process or thread ids.
    Summary,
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
            for &sample in &profile.samples {
                totals.add(sample);
            }
            profile.samples = totals.rows;
            profile.wait_causes.clear();
        }
        profile
    }
}

/// Everything that a total keeps apart.
#[derive(PartialEq, Eq, Hash)]
struct RowKey {
    stack: StackId,
    thread: ThreadId,
    event: EventId,
    cpu: u32,
    end: StackEnd,
    is_joined: bool,
    is_sampled: bool,
}

impl RowKey {
    #[inline]
    fn of(sample: &Sample) -> Self {
        let Sample { stack, thread, event, cpu, end, joined, count, .. } = *sample;
        Self { stack, thread, event, cpu, end, is_joined: joined > 0, is_sampled: count > 0 }
    }
}

/// The row that a stack had last. Its next sample most often belongs there too, and then needs no hashing.
#[derive(Clone, Copy)]
enum LastRow {
    None,
    /// The stack has no other row, so this one is not in the index.
    Only(u32),
    OneOfSeveral(u32),
}

/// Gathers one row for each kind of sample, with the time of the first. Memory then grows with the number
/// of distinct stacks, not with the length of the recording.
#[derive(Default)]
pub struct Totals {
    rows: Vec<Sample>,
    last_rows: Vec<LastRow>,
    index: HashIndex,
}

impl Totals {
    /// Adds a sample to its row.
    #[inline]
    pub fn add(&mut self, sample: Sample) {
        let sample = Sample { fields: None, ..sample };
        let position = self.position_of(&sample);
        let Some(row) = self.rows.get_mut(position) else {
            return self.rows.push(sample);
        };
        if let (Some(count), Some(weight)) =
            (row.count.checked_add(sample.count), row.weight.checked_add(sample.weight))
        {
            (row.count, row.weight) = (count, weight);
        } else {
            // The full row moves to the end, where no lookup leads.
            let full = std::mem::replace(row, sample);
            self.rows.push(full);
        }
    }

    /// Where the sample's row is. That is just past the last row if it has none yet.
    #[inline]
    fn position_of(&mut self, sample: &Sample) -> usize {
        if self.last_rows.len() <= sample.stack.index() {
            self.last_rows.resize(sample.stack.index() + 1, LastRow::None);
        }
        let (last, rows, key) = (&mut self.last_rows[sample.stack.index()], &self.rows, RowKey::of(sample));
        match *last {
            LastRow::None => {
                *last = LastRow::Only(rows.len() as u32);
                return rows.len();
            }
            LastRow::Only(row) | LastRow::OneOfSeveral(row) if RowKey::of(&rows[row as usize]) == key => {
                return row as usize;
            }
            LastRow::Only(row) => self.index.insert(&RowKey::of(&rows[row as usize]), row as usize),
            LastRow::OneOfSeveral(_) => {}
        }
        let position = self.index.find_or_insert(&key, |row| RowKey::of(&rows[row]) == key, rows.len());
        *last = LastRow::OneOfSeveral(position as u32);
        position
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

/// Moves samples to the first thread that has their own thread's name and process name. A thousand runs of a
/// compiler then have hardly more rows than one. Each thread keeps its first sample, so that the threads which were
/// sampled can still be counted.
#[derive(Default)]
pub struct ThreadMerger {
    /// For each thread that has kept a sample, the one that gets the rest.
    targets: Vec<Option<ThreadId>>,
    first_by_name: FxHashMap<(String, String), ThreadId>,
}

impl ThreadMerger {
    /// The sample as it is to be added up. `threads` is the table that its id refers to.
    #[inline]
    pub fn merge(&mut self, threads: &Table<ThreadId, Thread>, sample: Sample) -> Sample {
        if let Some(&Some(thread)) = self.targets.get(sample.thread.index()) {
            return Sample { thread, ..sample };
        }
        if !sample.is_gap() {
            let Thread { name, process, .. } = &threads[sample.thread];
            let first = self.first_by_name.entry((name.clone(), process.clone())).or_insert(sample.thread);
            self.targets.resize(threads.len(), None);
            self.targets[sample.thread.index()] = Some(*first);
        }
        sample
    }
}
