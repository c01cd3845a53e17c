//! Every sample of a profile in about five bytes, by event and thread, and in the order of time.

use crate::varint;
use calor_profile::{EventId, Id, NO_CPU, Profile, Role, Sample, StackEnd, StackId, ThreadId, Waker};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many samples are put in order at a time.
const SORT_BATCH: usize = 1 << 16;

/// It keeps neither a sample's CPU nor its fields.
#[derive(Default)]
pub(crate) struct Timeline {
    /// A sample that is earlier than the last of its event and thread begins another chunk.
    chunks: FxHashMap<(EventId, ThreadId), Vec<Chunk>>,
    length: usize,
}

impl Timeline {
    pub fn of(samples: &[Sample]) -> Self {
        let mut timeline = Self::default();
        timeline.add(samples);
        timeline
    }

    pub fn add(&mut self, samples: &[Sample]) {
        for batch in samples.chunks(SORT_BATCH) {
            let mut batch = batch.to_vec();
            batch.sort_by_key(|sample| sample.time);
            for sample in batch {
                let chunks = self.chunks.entry((sample.event, sample.thread)).or_default();
                match chunks.last_mut() {
                    Some(chunk) if chunk.last.time <= sample.time => chunk.push(sample),
                    _ => chunks.push(Chunk::new(sample)),
                }
            }
        }
        self.length += samples.len();
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// All chunks, in no particular order but for those of one event and thread.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.chunks.values().flatten()
    }

    /// All samples, in no particular order.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.chunks().flat_map(Chunk::samples)
    }

    /// Who ended each wait, by the wait's thread and time. The causes of waits that a filter has dropped are left out.
    pub fn wakes(&self, profile: &Profile) -> IndexMap<(ThreadId, u64), Wake> {
        let causes =
            profile.wait_causes.iter().filter_map(|cause| Some(((cause.thread, cause.time), cause.waker?)));
        let wakers: FxHashMap<_, _> = causes.collect();
        if wakers.is_empty() {
            return IndexMap::new();
        }
        let chunks = self.chunks().filter(|chunk| profile.events[chunk.last.event].role == Role::Wait);
        let wake = |wait: Sample| {
            let by = *wakers.get(&(wait.thread, wait.time))?;
            Some(((wait.thread, wait.time), Wake { by, time: wait.time.saturating_add(wait.weight) }))
        };
        chunks.flat_map(Chunk::samples).filter_map(wake).collect()
    }
}

/// The end of a wait.
pub(crate) struct Wake {
    pub by: Waker,
    pub time: u64,
}

/// Samples of one event and thread, in the order of time. Each is stored as its change from the one before.
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    /// The sample with the latest time.
    pub last: Sample,
    /// The sum of the samples' weights.
    pub weight: u64,
}

/// The fields that seldom differ from one sample to the next, and are stored only when they do.
fn rare_fields(sample: &Sample) -> [u64; 4] {
    [sample.time % 1000, sample.count.into(), sample.joined.into(), sample.end as u64]
}

/// What the first sample of a chunk is the change from.
fn origin(sample: Sample) -> Sample {
    Sample {
        time: 0,
        weight: 0,
        cpu: NO_CPU,
        count: 1,
        joined: 0,
        fields: None,
        end: StackEnd::Root,
        ..sample
    }
}

impl Chunk {
    fn new(first: Sample) -> Self {
        let mut chunk = Self { bytes: Vec::new(), last: origin(first), weight: 0 };
        chunk.push(first);
        chunk
    }

    fn push(&mut self, sample: Sample) {
        let microseconds = sample.time / 1000 - self.last.time / 1000;
        let has_rare_fields = rare_fields(&sample) != rare_fields(&self.last);
        varint::put(&mut self.bytes, microseconds << 1 | u64::from(has_rare_fields));
        varint::put(&mut self.bytes, sample.stack.index() as u64);
        varint::put(&mut self.bytes, varint::delta(self.last.weight, sample.weight));
        if has_rare_fields {
            for field in rare_fields(&sample) {
                varint::put(&mut self.bytes, field);
            }
        }
        self.last = sample;
        self.weight = self.weight.saturating_add(sample.weight);
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let (mut bytes, mut sample) = (&self.bytes[..], origin(self.last));
        std::iter::from_fn(move || {
            if bytes.is_empty() {
                return None;
            }
            let mut next = || varint::take(&mut bytes);
            let header = next();
            let microseconds = sample.time / 1000 + (header >> 1);
            let mut nanoseconds = sample.time % 1000;
            sample.stack = StackId::at(next() as usize);
            sample.weight = varint::after_delta(sample.weight, next());
            if header & 1 == 1 {
                nanoseconds = next();
                sample.count = next() as u32;
                sample.joined = next() as u16;
                sample.end = StackEnd::from_code(next());
            }
            sample.time = microseconds * 1000 + nanoseconds;
            Some(sample)
        })
    }
}

/// The samples of several chunks in the order of time. Of two at one time, that of the earlier chunk comes first.
pub(crate) fn merged(chunks: &[&Chunk]) -> impl Iterator<Item = Sample> {
    let mut readers: Vec<_> = chunks.iter().map(|chunk| chunk.samples().peekable()).collect();
    let mut queue = BinaryHeap::new();
    for (index, reader) in readers.iter_mut().enumerate() {
        queue.extend(reader.peek().map(|first| Reverse((first.time, index))));
    }
    std::iter::from_fn(move || {
        let Reverse((_, index)) = queue.pop()?;
        let sample = readers[index].next();
        queue.extend(readers[index].peek().map(|next| Reverse((next.time, index))));
        sample
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(time: u64, weight: u64, stack: usize) -> Sample {
        Sample {
            time,
            weight,
            event: EventId::at(0),
            thread: ThreadId::at(0),
            stack: StackId::at(stack),
            cpu: NO_CPU,
            count: 1,
            joined: 0,
            fields: None,
            end: StackEnd::Root,
        }
    }

    #[test]
    fn samples_come_back_exactly_and_in_order_from_segments_that_overlap() {
        let gap = Sample { count: 0, ..sample(2000, 7, 300) };
        let cut =
            Sample { count: u32::MAX, joined: 9, end: StackEnd::Other, ..sample(2500, u64::MAX, 1 << 30) };
        let [early, middle, late] = [sample(0, 0, 0), sample(2999, 1, 5), sample(u64::MAX, 250_000, 2)];
        let mut timeline = Timeline::of(&[late, early, cut]);
        timeline.add(&[gap, middle]);
        let chunks: Vec<_> = timeline.chunks().collect();
        assert_eq!(merged(&chunks).collect::<Vec<_>>(), [early, gap, cut, middle, late]);
    }

    #[test]
    fn a_regular_sample_takes_five_bytes() {
        let samples: Vec<_> = (0..1000).map(|tick| sample(tick * 50_000, 50_000, 1_000_000)).collect();
        let bytes: usize = Timeline::of(&samples).chunks().map(|chunk| chunk.bytes.len()).sum();
        assert!(bytes < 5010, "{bytes}");
    }
}
