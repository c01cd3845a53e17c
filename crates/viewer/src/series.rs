//! Samples and markers by thread, in the order of time. Times are microseconds from the start.

use crate::pack::Columns;
use crate::tables::Tables;
use calor_profile::{Id, MarkerKind, Profile, Sample, Thread, Totals, Unit};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A browser needs about 100 bytes for a sample. Past this many, the page has their totals and no times.
pub(crate) const MOST_TIMED: usize = 10_000_000;

pub(crate) struct Series<'a> {
    profile: &'a Profile,
    /// One for each thread id, under its last name. The busiest come first.
    pub threads: Vec<&'a Thread>,
    /// The place among those of each of the profile's threads that has a sample or a marker.
    places: Vec<usize>,
    /// By event and thread.
    samples: BTreeMap<(usize, usize), Vec<Sample>>,
    pub has_times: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Markers<'a> {
    marker_names: Vec<&'a str>,
    /// Thread, name, start, length and task. A task is text, since a script's numbers have 53 bits.
    spans: Vec<(usize, usize, f64, f64, Option<String>)>,
    counters: Vec<Counter>,
}

#[derive(Default, Serialize)]
struct Counter {
    thread: usize,
    name: usize,
    times: Vec<f64>,
    values: Vec<i64>,
}

impl<'a> Series<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (mut totals, is_too_long) = (Totals::default(), profile.samples.len() > MOST_TIMED);
        profile.samples.iter().filter(|_| is_too_long).for_each(|&sample| totals.add(sample));
        let rows = if is_too_long { totals.rows() } else { &profile.samples };

        // The weight of the first event, and the time of the last sample.
        let mut seen = vec![None; profile.threads.len()];
        let of_samples =
            rows.iter().map(|it| (it.thread, if it.event.index() == 0 { it.weight } else { 0 }, it.time));
        for (thread, weight, time) in
            of_samples.chain(profile.markers.iter().map(|it| (it.thread, 0, it.time)))
        {
            let (sum, last) = seen[thread.index()].get_or_insert((0u64, 0));
            (*sum, *last) = (sum.saturating_add(weight), time.max(*last));
        }
        // Formats without ids tell threads apart by name alone.
        let key = |thread: &'a Thread| (thread.pid, thread.tid, (thread.tid == 0).then_some(&thread.name));
        let mut by_id = IndexMap::new();
        for (thread, (weight, time)) in
            profile.threads.values().zip(seen).filter_map(|(it, seen)| Some((it, seen?)))
        {
            let (sum, last) = by_id.entry(key(thread)).or_insert((0u64, (time, thread)));
            *sum = sum.saturating_add(weight);
            *last = if time >= last.0 { (time, thread) } else { *last };
        }
        by_id.sort_by_cached_key(|_, &(weight, _)| Reverse(weight));
        let places: Vec<_> =
            profile.threads.values().map(|it| by_id.get_index_of(&key(it)).unwrap_or(0)).collect();

        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for sample in rows {
            samples.entry((sample.event.index(), places[sample.thread.index()])).or_default().push(*sample);
        }
        samples.values_mut().for_each(|all| all.sort_by_key(|sample| sample.time));
        let threads = by_id.into_values().map(|(_, (_, thread))| thread).collect();
        let has_times =
            !is_too_long && (profile.has_times() || rows.is_empty() && !profile.markers.is_empty());
        Self { profile, threads, places, samples, has_times }
    }

    /// Event, thread and length.
    pub fn runs(&self) -> Vec<(usize, usize, usize)> {
        self.samples.iter().map(|(&(event, thread), all)| (event, thread, all.len())).collect()
    }

    /// As `--time` counts it.
    fn since_start(&self, time: u64) -> u64 {
        if self.has_times { time.saturating_sub(self.profile.run.start_ns) } else { 0 }
    }

    /// Until after the last thing that happened.
    pub fn duration(&self) -> u64 {
        let end = |sample: &Sample| {
            let lasts = sample.count == 1 && self.profile.events[sample.event].unit == Unit::Nanoseconds;
            sample.time.saturating_add(if lasts { sample.weight } else { 0 })
        };
        let ends =
            self.samples.values().flatten().map(end).chain(self.profile.markers.iter().map(|it| it.end()));
        self.since_start(ends.max().unwrap_or(0)).max(self.profile.run.duration_ns) / 1000 + 1
    }

    pub fn write(&self, tables: &Tables, columns: &mut Columns) {
        let all: Vec<_> = self.samples.values().flatten().collect();
        columns.differences(all.iter().map(|sample| tables.stacks.number(sample.stack)));
        columns.differences(all.iter().map(|sample| self.since_start(sample.time) / 1000));
        columns.plain(all.iter().map(|sample| sample.weight));
        columns.plain(all.iter().map(|sample| sample.count.into()));
        columns.plain(all.iter().map(|sample| sample.joined.into()));
    }

    /// A counter belongs to its process, whichever thread sets it.
    pub fn markers(&self) -> Markers<'a> {
        let mut all: Vec<_> = self.profile.markers.iter().filter(|_| self.has_times).collect();
        all.sort_by_key(|marker| marker.time);
        let (mut names, mut spans, mut counters) = (IndexSet::new(), Vec::new(), BTreeMap::new());
        for marker in all {
            let (thread, name) = (self.places[marker.thread.index()], names.insert_full(&*marker.name).0);
            let [start, end] = [marker.time, marker.end()].map(|time| self.since_start(time));
            let (start, length) = (start as f64 / 1e3, (end - start) as f64 / 1e3);
            match marker.kind {
                MarkerKind::Slice { .. } => spans.push((thread, name, start, length, None)),
                MarkerKind::Async { task, .. } => {
                    spans.push((thread, name, start, length, Some(task.to_string())))
                }
                MarkerKind::Counter { value } => {
                    let entry = counters.entry((self.threads[thread].pid, name));
                    let counter = entry.or_insert(Counter { thread, name, ..Counter::default() });
                    counter.times.push(start);
                    counter.values.push(value);
                }
            }
        }
        Markers {
            marker_names: names.into_iter().collect(),
            spans,
            counters: counters.into_values().collect(),
        }
    }
}
