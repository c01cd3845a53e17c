//! Samples and markers under the page's threads.

use crate::data::{CounterData, SampleColumns, SeriesData, SpanData, ThreadData};
use crate::pack::ColumnWriter;
use crate::tables::Tables;
use crate::timeline::{self, Chunk, Timeline};
use calor_profile::{Id, MarkerKind, Profile, Sample, Thread, Totals, Unit};
use indexmap::{IndexMap, IndexSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

/// A browser needs about 100 bytes for a sample. Past this many, the page has their totals and no times.
pub(crate) const MAX_TIMED_SAMPLES: usize = 10_000_000;

/// The page's threads and clock. It has one thread for each id, where a profile has one for each name.
pub(crate) struct Layout<'a> {
    profile: &'a Profile,
    timeline: &'a Timeline,
    /// Each under its last name. The busiest come first.
    threads: Vec<&'a Thread>,
    /// The position among those of each of the profile's threads that has a sample or a marker.
    positions: Vec<usize>,
    pub has_times: bool,
}

pub(crate) struct PackedSamples {
    pub series: Vec<SeriesData>,
    pub columns: SampleColumns,
    /// The microseconds until after the last thing that happened.
    pub duration: u64,
}

#[derive(Default)]
pub(crate) struct Markers {
    pub names: Vec<String>,
    pub spans: Vec<SpanData>,
    pub counters: Vec<CounterData>,
}

/// How much a thread did, and until when.
#[derive(Clone, Copy, Default)]
struct Activity {
    /// Its weight of the first event.
    weight: u64,
    last_time: u64,
}

impl Activity {
    fn add(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.last_time = self.last_time.max(other.last_time);
    }
}

/// What two names of one thread have in common. Formats without ids tell threads apart by name alone.
fn identity(thread: &Thread) -> (u32, u32, &str) {
    (thread.pid, thread.tid, if thread.is_unknown() { &thread.name } else { "" })
}

impl<'a> Layout<'a> {
    pub fn of(profile: &'a Profile, timeline: &'a Timeline) -> Self {
        let mut activities: Vec<Option<Activity>> = vec![None; profile.threads.len()];
        for Chunk { last, weight, .. } in timeline.chunks() {
            let weight = if last.event.is_main() { *weight } else { 0 };
            activities[last.thread.index()]
                .get_or_insert_default()
                .add(Activity { weight, last_time: last.time });
        }
        for marker in &profile.markers {
            activities[marker.thread.index()]
                .get_or_insert_default()
                .add(Activity { weight: 0, last_time: marker.time });
        }

        let mut by_identity = IndexMap::new();
        for (thread, activity) in profile.threads.values().zip(activities) {
            let Some(activity) = activity else { continue };
            let (latest, total) =
                by_identity.entry(identity(thread)).or_insert((thread, Activity::default()));
            if activity.last_time >= total.last_time {
                *latest = thread;
            }
            total.add(activity);
        }
        by_identity.sort_by_cached_key(|_, (_, total)| Reverse(total.weight));
        let positions =
            profile.threads.values().map(|it| by_identity.get_index_of(&identity(it)).unwrap_or(0)).collect();

        let has_times = if timeline.len() == 0 {
            !profile.markers.is_empty()
        } else {
            timeline.len() <= MAX_TIMED_SAMPLES && timeline.chunks().any(|chunk| chunk.last.time > 0)
        };
        let threads = by_identity.into_values().map(|(thread, _)| thread).collect();
        Self { profile, timeline, threads, positions, has_times }
    }

    pub fn threads(&self) -> Vec<ThreadData> {
        let data = |thread: &&Thread| ThreadData {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            process: thread.process.clone(),
        };
        self.threads.iter().map(data).collect()
    }

    /// Nanoseconds from the start, as `--time` counts them.
    fn since_start(&self, time: u64) -> u64 {
        if self.has_times { time.saturating_sub(self.profile.run.start_ns) } else { 0 }
    }

    pub fn pack_samples(&self, tables: &Tables) -> io::Result<PackedSamples> {
        let mut groups = BTreeMap::<_, Vec<&Chunk>>::new();
        for chunk in self.timeline.chunks() {
            let Sample { event, thread, .. } = chunk.last;
            groups.entry((event, self.positions[thread.index()])).or_default().push(chunk);
        }
        let (mut stacks, mut times, mut weights) =
            (ColumnWriter::delta(), ColumnWriter::delta(), ColumnWriter::plain());
        let (mut counts, mut joined) = (ColumnWriter::plain(), ColumnWriter::plain());
        let mut series = Vec::new();
        let mut end = self.profile.markers.iter().map(|marker| marker.end()).max().unwrap_or(0);
        for ((event, thread), mut chunks) in groups {
            chunks.sort_by_key(|chunk| chunk.last.thread);
            let is_time = self.profile.events[event].unit == Unit::Nanoseconds;
            let mut length = 0;
            for sample in self.rows(&chunks) {
                stacks.push(tables.stacks.number(sample.stack))?;
                times.push(self.since_start(sample.time) / 1000)?;
                weights.push(sample.weight)?;
                counts.push(sample.count.into())?;
                joined.push(sample.joined.into())?;
                let lasts = if is_time && sample.count == 1 { sample.weight } else { 0 };
                end = end.max(sample.time.saturating_add(lasts));
                length += 1;
            }
            series.push(SeriesData { event: event.index(), thread, length });
        }
        let columns = SampleColumns {
            stack: stacks.finish()?,
            time: times.finish()?,
            weight: weights.finish()?,
            count: counts.finish()?,
            joined: joined.finish()?,
        };
        let duration = self.since_start(end).max(self.profile.run.duration_ns) / 1000 + 1;
        Ok(PackedSamples { series, columns, duration })
    }

    /// The rows of one series: its samples, or their totals if the profile has too many.
    fn rows<'c>(&self, chunks: &'c [&'c Chunk]) -> Box<dyn Iterator<Item = Sample> + 'c> {
        if self.timeline.len() <= MAX_TIMED_SAMPLES {
            return Box::new(timeline::merged(chunks));
        }
        let mut totals = Totals::default();
        for sample in chunks.iter().flat_map(|chunk| chunk.samples()) {
            totals.add(sample);
        }
        Box::new(totals.into_rows().into_iter())
    }

    /// A counter belongs to its process, whichever thread sets it.
    pub fn markers(&self) -> Markers {
        if !self.has_times {
            return Markers::default();
        }
        let mut all: Vec<_> = self.profile.markers.iter().collect();
        all.sort_by_key(|marker| marker.time);
        let (mut names, mut spans, mut counters) = (IndexSet::new(), Vec::new(), BTreeMap::new());
        for marker in all {
            let thread = self.positions[marker.thread.index()];
            let (name, _) = names.insert_full(&*marker.name);
            let (start_ns, end_ns) = (self.since_start(marker.time), self.since_start(marker.end()));
            let (start, length) = (start_ns as f64 / 1e3, (end_ns - start_ns) as f64 / 1e3);
            match marker.kind {
                MarkerKind::Slice { .. } => spans.push(SpanData { thread, name, start, length, task: None }),
                MarkerKind::Async { task, .. } => {
                    spans.push(SpanData { thread, name, start, length, task: Some(task.to_string()) });
                }
                MarkerKind::Counter { value } => {
                    let empty = CounterData { thread, name, times: Vec::new(), values: Vec::new() };
                    let counter = counters.entry((self.threads[thread].pid, name)).or_insert(empty);
                    counter.times.push(start);
                    counter.values.push(value);
                }
            }
        }
        Markers {
            names: names.into_iter().map(String::from).collect(),
            spans,
            counters: counters.into_values().collect(),
        }
    }
}
