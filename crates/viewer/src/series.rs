//! Samples and markers under the page's threads.

use crate::data::{CounterData, SampleColumns, SeriesData, SpanData, ThreadData, TrackData, Wakes};
use crate::pack::ColumnWriter;
use crate::processes::processes;
use crate::tables::Tables;
use crate::timeline::{self, Chunk, Timeline};
use calor_analysis::ProcessIndex;
use calor_profile::{
    Id, MEMORY_COUNTERS, MarkerKind, ModuleKind, Profile, Role, Sample, Synthetic, Thread, ThreadId, Totals,
    Unit,
};
use indexmap::{IndexMap, IndexSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

/// A browser needs about 100 bytes for a sample. Past this many, the page has their totals and no times.
pub(crate) const MAX_TIMED_SAMPLES: usize = 10_000_000;

/// The page's threads and clock.
pub(crate) struct Layout<'a> {
    profile: &'a Profile,
    timeline: &'a Timeline,
    /// Without times, the processes that had one id in turn cannot be told apart.
    processes: Option<ProcessIndex<'a>>,
    /// The busiest come first.
    threads: IndexMap<ThreadKey<'a>, ThreadTotal<'a>>,
    pub has_times: bool,
}

/// A thread of the page has one name and runs one program. Selecting some therefore gives the figures of `--thread`
/// and of `--processes`, whatever they were called or ran at other times.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ThreadKey<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    /// The position in the profile's table of processes.
    process: Option<usize>,
}

struct ThreadTotal<'a> {
    thread: &'a Thread,
    /// Its weight of the first event.
    weight: u64,
    chunks: Vec<&'a Chunk>,
}

pub(crate) struct PackedSamples {
    pub series: Vec<SeriesData>,
    pub columns: SampleColumns,
    pub wakes: Wakes,
    /// The microseconds until after the last thing that happened.
    pub duration: u64,
}

#[derive(Default)]
pub(crate) struct Markers {
    pub names: Vec<String>,
    pub spans: Vec<SpanData>,
    pub counters: Vec<CounterData>,
}

impl<'a> Layout<'a> {
    pub fn of(profile: &'a Profile, timeline: &'a Timeline) -> Self {
        let has_times = if timeline.len() == 0 {
            !profile.markers.is_empty()
        } else {
            timeline.len() <= MAX_TIMED_SAMPLES && timeline.chunks().any(|chunk| chunk.last.time > 0)
        };
        let processes = has_times.then(|| ProcessIndex::new(&profile.processes));
        let mut layout = Self { profile, timeline, processes, threads: IndexMap::new(), has_times };

        let mut chunks: Vec<_> = timeline.chunks().collect();
        chunks.sort_by_key(|chunk| (chunk.last.thread, chunk.last.event));
        for chunk in chunks {
            layout.add_chunk(chunk);
        }
        for marker in &profile.markers {
            layout.total(marker.thread, marker.time);
        }
        for wake in timeline.wakes(profile).into_values() {
            layout.total(wake.by.thread, wake.time);
        }
        layout.threads.sort_by_cached_key(|_, total| Reverse(total.weight));
        layout
    }

    /// Adds a chunk to each of the page's threads that has some of its samples.
    fn add_chunk(&mut self, chunk: &'a Chunk) {
        let mut samples = chunk.samples().peekable();
        while let Some(first) = samples.next() {
            let (process, mut weight) = (self.process_at(first.thread, first.time), first.weight);
            while let Some(next) = samples.next_if(|it| self.process_at(it.thread, it.time) == process) {
                weight = weight.saturating_add(next.weight);
            }
            let total = self.total(first.thread, first.time);
            if first.event.is_main() {
                total.weight = total.weight.saturating_add(weight);
            }
            if total.chunks.last().is_none_or(|&last| !std::ptr::eq(last, chunk)) {
                total.chunks.push(chunk);
            }
        }
    }

    fn process_at(&self, thread: ThreadId, time: u64) -> Option<usize> {
        self.processes.as_ref()?.find(self.profile.threads[thread].pid, time)
    }

    fn key(&self, thread: ThreadId, time: u64) -> ThreadKey<'a> {
        let Thread { pid, tid, name, .. } = &self.profile.threads[thread];
        ThreadKey { pid: *pid, tid: *tid, name, process: self.process_at(thread, time) }
    }

    fn total(&mut self, thread: ThreadId, time: u64) -> &mut ThreadTotal<'a> {
        let empty = ThreadTotal { thread: &self.profile.threads[thread], weight: 0, chunks: Vec::new() };
        self.threads.entry(self.key(thread, time)).or_insert(empty)
    }

    /// The page's thread for a marker or a waker.
    fn position(&self, thread: ThreadId, time: u64) -> usize {
        self.threads.get_index_of(&self.key(thread, time)).unwrap_or(0)
    }

    pub fn threads(&self) -> Vec<ThreadData> {
        let data = |ThreadTotal { thread, .. }: &ThreadTotal| ThreadData {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            process: thread.process.clone(),
        };
        self.threads.values().map(data).collect()
    }

    /// `wakes` are those of [`pack_samples`](Self::pack_samples).
    pub fn tracks(&self, wakes: Wakes) -> TrackData {
        let profile = self.profile;
        let rows: Vec<_> = self.threads.keys().map(|key| key.process).collect();
        let event = |role| profile.events.values().position(|event| event.role == role);
        let is_runnable =
            |kind| matches!(kind, ModuleKind::Synthetic(Synthetic::Preempted | Synthetic::Stopped));
        let runnable = profile.modules.iter().filter(|(_, module)| is_runnable(module.kind));
        TrackData {
            processes: processes(profile, &rows),
            wakes,
            runnable_modules: runnable.map(|(id, _)| id.index()).collect(),
            allocated_event: event(Role::Allocation),
            freed_event: event(Role::Freed),
            resident_event: event(Role::Resident),
        }
    }

    /// Nanoseconds from the start, as `--time` counts them.
    fn since_start(&self, time: u64) -> u64 {
        if self.has_times { time.saturating_sub(self.profile.run.start_ns) } else { 0 }
    }

    pub fn pack_samples(&self, tables: &Tables) -> io::Result<PackedSamples> {
        let mut groups = BTreeMap::<_, Vec<&Chunk>>::new();
        for (position, total) in self.threads.values().enumerate() {
            for &chunk in &total.chunks {
                groups.entry((chunk.last.event, position)).or_default().push(chunk);
            }
        }
        let wakers = self.timeline.wakes(self.profile);
        let (mut stacks, mut times, mut weights) =
            (ColumnWriter::delta(), ColumnWriter::delta(), ColumnWriter::plain());
        let (mut counts, mut joined) = (ColumnWriter::plain(), ColumnWriter::plain());
        let mut fine_times = ColumnWriter::plain();
        let (mut series, mut wakes, mut packed) = (Vec::new(), Wakes::default(), 0);
        let mut end = self.profile.markers.iter().map(|marker| marker.end()).max().unwrap_or(0);
        let processes: Vec<_> = self.threads.keys().map(|key| key.process).collect();
        for ((id, thread), chunks) in groups {
            let (event, first) = (&self.profile.events[id], packed);
            for sample in self.rows(&chunks) {
                if self.process_at(sample.thread, sample.time) != processes[thread] {
                    continue;
                }
                stacks.push(tables.stacks.number(sample.stack))?;
                times.push(self.since_start(sample.time) / 1000)?;
                if event.is_interval {
                    fine_times.push(self.since_start(sample.time) % 1000)?;
                }
                weights.push(sample.weight)?;
                counts.push(sample.count.into())?;
                joined.push(sample.joined.into())?;
                if event.role == Role::Wait
                    && self.has_times
                    && let Some(wake) = wakers.get(&(sample.thread, sample.time))
                {
                    wakes.samples.push(packed);
                    wakes.threads.push(self.position(wake.by.thread, wake.time));
                    wakes.stacks.push(tables.stacks.number(wake.by.stack));
                }
                let lasts =
                    if event.unit == Unit::Nanoseconds && sample.count == 1 { sample.weight } else { 0 };
                end = end.max(sample.time.saturating_add(lasts));
                packed += 1;
            }
            series.push(SeriesData { event: id.index(), thread, length: packed - first });
        }
        let columns = SampleColumns {
            stack: stacks.finish()?,
            time: times.finish()?,
            fine_time: fine_times.finish()?,
            weight: weights.finish()?,
            count: counts.finish()?,
            joined: joined.finish()?,
        };
        let duration = self.since_start(end).max(self.profile.run.duration_ns) / 1000 + 1;
        Ok(PackedSamples { series, columns, wakes, duration })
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
            let thread = self.position(marker.thread, marker.time);
            let (name, _) = names.insert_full(&*marker.name);
            let (start_ns, end_ns) = (self.since_start(marker.time), self.since_start(marker.end()));
            let (start, length) = (start_ns as f64 / 1e3, (end_ns - start_ns) as f64 / 1e3);
            match marker.kind {
                MarkerKind::Slice { .. } => spans.push(SpanData { thread, name, start, length, task: None }),
                MarkerKind::Async { task, .. } => {
                    spans.push(SpanData { thread, name, start, length, task: Some(task.to_string()) });
                }
                MarkerKind::Counter { value } => {
                    let is_memory = MEMORY_COUNTERS.contains(&&*marker.name);
                    let empty =
                        CounterData { thread, name, is_memory, times: Vec::new(), values: Vec::new() };
                    let pid = self.profile.threads[marker.thread].pid;
                    let counter = counters.entry((pid, name)).or_insert(empty);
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
