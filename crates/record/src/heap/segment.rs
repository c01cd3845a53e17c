//! Makes a segment of a report, and of the stacks that the report speaks of.

use super::process::Coverage;
use super::report::{Figure, Holdings, Point, ProcessReport, Report};
use super::stacks::{Copier, StackStore};
use crate::writer::Work;
use calor_binary::RunningKernel;
use calor_profile::{
    EventId, MEMORY_COUNTERS, Marker, MarkerKind, NO_CPU, Profile, Sample, StackEnd, ThreadId, Unsampled,
};
use calor_resolve::{Exclusions, Namer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

/// What is held is written anew with each segment, in case that is the last. Unless a profile is known to end there,
/// it gets only about this many stacks for each figure, and the sum of the rest.
const MAX_PROVISIONAL_STACKS: usize = 400;
const MIN_PROVISIONAL_STACKS_PER_PROCESS: usize = 10;
/// The memory of one stack is kept apart by the time of its allocation, in this many stretches of the recording.
const TIME_STRETCHES: u64 = 256;

/// Names the collector's segments until there are no more. Each has a report, which is sent ahead of it.
pub(super) fn name_segments(
    mut builder: SegmentBuilder,
    queue: Receiver<Work>,
    reports: &Receiver<(Report, Sender<Profile>)>,
) {
    let mut namer = Namer::new(RunningKernel::default);
    for work in queue {
        match work {
            Work::Name(frames) => namer.extend(frames),
            Work::Segment(segment) => {
                let Ok((report, reply)) = reports.recv() else { break };
                reply.send(builder.build(&namer.complete(*segment), report)).ok();
            }
            _ => {}
        }
    }
    // Freeing parsed DWARF takes longer than all the rest that the user waits for at the end.
    std::mem::forget(namer);
}

/// Rounds counts of blocks. What one row loses goes to the next, or many small rows would bias the total.
#[derive(Default)]
struct Rounder(f64);

impl Rounder {
    fn round(&mut self, blocks: f64) -> u64 {
        let whole = (blocks + self.0).round().max(0.0);
        self.0 += blocks - whole;
        whole as u64
    }
}

pub(super) struct SegmentBuilder {
    coverage: Coverage,
    excluded: Exclusions,
    store: StackStore,
    allocated_blocks: Rounder,
    short_lived_blocks: Rounder,
}

/// A segment in the making.
struct Rows<'a> {
    segment: Profile,
    store: &'a StackStore,
    copier: Copier<'a>,
    events: FxHashMap<Figure, EventId>,
}

impl SegmentBuilder {
    pub fn new(coverage: Coverage, shows_allocators: bool, excluded: Exclusions) -> Self {
        let (allocated_blocks, short_lived_blocks) = Default::default();
        Self {
            coverage,
            excluded,
            store: StackStore::new(shows_allocators),
            allocated_blocks,
            short_lived_blocks,
        }
    }

    /// `stacks` has a sample for each id that is new.
    fn build(&mut self, stacks: &Profile, report: Report) -> Profile {
        self.store.add(stacks);
        for call in report.async_calls.iter().rev() {
            self.store.put_under(call.caller, call.callee);
        }
        let segment = Profile { run: stacks.run.clone(), account: report.account, ..Profile::default() };
        let copier = Copier::new(&self.store.tables);
        let mut rows = Rows { segment, store: &self.store, copier, events: FxHashMap::default() };
        rows.segment.account.add(&stacks.account);
        // These are in every profile, in this order, even if they are 0.
        if self.coverage.has_hooks {
            for figure in
                [Figure::AllocatedBytes, Figure::AllocatedBlocks, Figure::PeakBytes, Figure::LeakedBytes]
            {
                rows.event(figure);
            }
        }
        if self.coverage.has_faults {
            rows.event(Figure::ResidentBytes);
        }

        for allocated in &report.allocated {
            let Some(sample) = self.store.get(allocated.sample) else { continue };
            rows.add(Figure::AllocatedBytes, sample, allocated.weight.bytes);
            rows.add(Figure::AllocatedBlocks, sample, self.allocated_blocks.round(allocated.weight.blocks));
        }
        for freed in &report.freed {
            let Some(sample) = self.store.get(freed.sample) else { continue };
            if freed.was_short_lived {
                rows.add(
                    Figure::ShortLivedBlocks,
                    sample,
                    self.short_lived_blocks.round(freed.weight.blocks),
                );
            }
            rows.add(
                Figure::FreedBytes,
                Sample { time: whole_microseconds(freed.time), ..sample },
                freed.weight.bytes,
            );
        }

        let max_provisional =
            (MAX_PROVISIONAL_STACKS / report.processes.len().max(1)).max(MIN_PROVISIONAL_STACKS_PER_PROCESS);
        let mut needed = FxHashSet::default();
        for process in report.processes.iter().filter(|process| !self.excluded.has(&process.thread)) {
            let is_whole = process.is_final || report.ends_profile;
            rows.add_process(process, if is_whole { None } else { Some(max_provisional) });
            if !process.is_final {
                needed.extend(process.figures.iter().flat_map(|figure| &figure.stacks).map(|it| it.sample));
            }
        }
        let mut segment = rows.segment;
        segment.samples.sort_by_key(|sample| sample.time);
        self.store.retain(&needed);
        segment
    }
}

/// Noise does not compress.
fn whole_microseconds(time: u64) -> u64 {
    time - time % 1000
}

impl Rows<'_> {
    fn event(&mut self, figure: Figure) -> EventId {
        *self.events.entry(figure).or_insert_with(|| self.segment.events.intern(figure.event()))
    }

    fn row(&mut self, figure: Figure, stored: Sample, weight: u64) -> Sample {
        Sample {
            event: self.event(figure),
            weight,
            cpu: NO_CPU,
            ..self.copier.sample(&mut self.segment, stored)
        }
    }

    fn add(&mut self, figure: Figure, stored: Sample, weight: u64) {
        if weight > 0 {
            let row = self.row(figure, stored, weight);
            self.segment.samples.push(row);
        }
    }

    fn add_process(&mut self, process: &ProcessReport, max_stacks: Option<usize>) {
        let thread = self.segment.threads.intern(process.thread.clone());
        for holdings in &process.figures {
            let rows = self.rows_of(holdings, process, thread, max_stacks);
            if process.is_final { &mut self.segment.samples } else { &mut self.segment.provisional }
                .extend(rows);
        }
        for (name, points) in MEMORY_COUNTERS.into_iter().zip([&process.heap_track, &process.resident_track])
        {
            let name = Arc::<str>::from(name);
            for &Point { time, bytes } in points {
                let kind = MarkerKind::Counter { value: bytes as i64 };
                self.segment.markers.push(Marker { thread, name: name.clone(), time, kind });
            }
        }
    }

    fn rows_of(
        &mut self,
        holdings: &Holdings,
        process: &ProcessReport,
        thread: ThreadId,
        max_stacks: Option<usize>,
    ) -> Vec<Sample> {
        let stretch_ns = match max_stacks {
            None => (self.segment.run.duration_ns / TIME_STRETCHES).max(1),
            Some(_) => u64::MAX,
        };
        let is_resident = holdings.figure == Figure::ResidentBytes;
        let mut unsampled: FxHashMap<_, _> = holdings.unsampled.iter().copied().collect();
        let mut totals = FxHashMap::default();
        for holding in holdings.stacks.iter().filter(|holding| holding.bytes > 0) {
            let Some(mut sample) = self.store.get(holding.sample) else {
                if is_resident {
                    *unsampled.entry(Unsampled::NoFault).or_default() += holding.bytes;
                }
                continue;
            };
            if is_resident {
                sample.stack = self.store.outside_c_library(sample.stack);
            }
            let key = (sample.stack, sample.thread, sample.end, sample.time / stretch_ns);
            let total = totals.entry(key).or_insert(Sample { weight: 0, count: 0, ..sample });
            total.weight += holding.bytes;
            total.count = total.count.saturating_add(1);
            total.time = total.time.min(sample.time);
        }

        let mut totals: Vec<Sample> = totals.into_values().collect();
        totals.sort_unstable_by_key(|total| (Reverse(total.weight), total.time));
        let minor = totals.split_off(max_stacks.unwrap_or(usize::MAX).min(totals.len()));
        unsampled.insert(Unsampled::Minor, minor.iter().map(|total| total.weight).sum());
        let mut rows: Vec<_> =
            totals.into_iter().map(|total| self.row(holdings.figure, total, total.weight)).collect();
        for (reason, weight) in unsampled.into_iter().filter(|&(_, weight)| weight > 0) {
            let time =
                if reason == Unsampled::BeforeRecording { self.segment.run.start_ns } else { process.time };
            rows.push(Sample {
                time: time.next_multiple_of(1000),
                weight,
                event: self.event(holdings.figure),
                thread,
                stack: self.segment.unsampled_stack(reason, &process.thread.name),
                cpu: NO_CPU,
                count: 0,
                joined: 0,
                fields: None,
                end: StackEnd::Root,
            });
        }
        rows
    }
}
