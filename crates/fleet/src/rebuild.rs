//! Makes a profile of the server's sums and entries.

use crate::Error;
use crate::entries::{self, FRAMES_PER_ROW, NONE, Name, Series, Stack, stored_event};
use crate::warning::FleetWarning;
use crate::wire::row;
use calor_profile::{
    Category, Frame, FrameId, Function, FunctionSource, LoadSegment, Location, MAX_STACK_DEPTH, Module,
    ModuleId, ModuleKind, NO_CPU, Profile, Sample, StackEnd, StackId, StackNode, Synthetic, Thread, ThreadId,
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The event of samples whose series the server has lost.
const MISSING: &str = "[missing]";

row! {
    /// The samples of one series with one stack. What `STACK` and `LEAF` stand for depends on the detail.
    StackSum {
        series: u64 = "series",
        stack: u64 = "STACK",
        /// The frame that follows the stack, if any.
        leaf: u64 = "LEAF",
        count: u64 = "sum(count)",
        weight: u64 = "sum(weight)",
        /// How many stored rows it was added up from.
        size: u64 = "count()",
    }
}

/// The entries that some sums refer to, by id.
pub(crate) struct Dictionaries {
    pub series: FxHashMap<u64, Series>,
    pub stacks: FxHashMap<u64, Stack>,
    pub frames: FxHashMap<u64, entries::Frame>,
    pub modules: FxHashMap<u64, entries::Module>,
    pub names: FxHashMap<u64, Name>,
}

pub(crate) fn rebuild(profile: Profile, sums: &[StackSum], found: &Dictionaries) -> Result<Profile, Error> {
    sums.iter().try_fold(0u64, |total, sum| total.checked_add(sum.weight)).ok_or(Error::Overflow)?;
    let (stacks, frames, modules) = Default::default();
    let mut builder = Builder { profile, found, stacks, frames, modules };
    let lost =
        Series { event: MISSING.into(), sampled: true, ending: StackEnd::Other as u8, ..Series::default() };
    let series_of = |sum: &StackSum| found.series.get(&sum.series).unwrap_or(&lost);
    let threads = number_threads(&mut builder.profile, sums.iter().map(series_of));
    for same_series in sums.chunk_by(|one, other| one.series == other.series) {
        let series = series_of(&same_series[0]);
        if series == &lost {
            builder.profile.account.note(FleetWarning::EntriesLost);
        }
        let event = builder.profile.events.intern(stored_event(&series.event, &series.unit));
        let thread = threads[&(&*series.process, &*series.thread)];
        for sum in same_series {
            let sample = Sample {
                time: 0,
                weight: sum.weight,
                event,
                thread,
                stack: builder.whole_stack(sum),
                cpu: NO_CPU,
                count: 0,
                joined: series.joined.into(),
                fields: None,
                end: StackEnd::from_code(series.ending.into()),
            };
            let rows =
                if series.branch { &mut builder.profile.branches } else { &mut builder.profile.samples };
            rows.extend(split(sample, sum.count).ok_or(Error::Overflow)?);
        }
    }
    Ok(builder.profile)
}

/// A sample's count has 32 bits, which a fleet's can exceed. `None` if it would take absurdly many.
fn split(sample: Sample, count: u64) -> Option<impl Iterator<Item = Sample>> {
    let parts = u16::try_from(count.div_ceil(u32::MAX.into()).max(1)).ok().map(u64::from)?;
    let part = move |whole: u64, index: u64| whole / parts + u64::from(index < whole % parts);
    Some((0..parts).map(move |at| Sample {
        count: part(count, at) as u32,
        weight: part(sample.weight, at),
        ..sample
    }))
}

/// Ids mean nothing across machines, and are not stored. Formats that tell threads apart by id need some.
fn number_threads<'a>(
    profile: &mut Profile,
    series: impl Iterator<Item = &'a Series>,
) -> BTreeMap<(&'a str, &'a str), ThreadId> {
    let names: BTreeSet<_> = series.map(|it| (&*it.process, &*it.thread)).collect();
    let mut pids = BTreeMap::new();
    let mut threads = BTreeMap::new();
    for ((process, name), tid) in names.into_iter().zip(1..) {
        let pid = *pids.entry(process).or_insert(tid);
        let thread = Thread { pid, tid, name: name.into(), process: process.into() };
        threads.insert((process, name), profile.threads.intern(thread));
    }
    threads
}

struct Builder<'a> {
    profile: Profile,
    found: &'a Dictionaries,
    stacks: FxHashMap<u64, Option<StackId>>,
    frames: FxHashMap<u64, FrameId>,
    modules: FxHashMap<u64, ModuleId>,
}

impl Builder<'_> {
    fn whole_stack(&mut self, sum: &StackSum) -> StackId {
        match self.stack(sum.stack) {
            Some(stack) if sum.leaf == NONE => stack,
            caller => self.callee(caller, sum.leaf),
        }
    }

    fn callee(&mut self, caller: Option<StackId>, frame: u64) -> StackId {
        let frame = self.frame(frame);
        self.profile.stacks.intern(StackNode { caller, frame })
    }

    fn frame(&mut self, id: u64) -> FrameId {
        if let Some(&known) = self.frames.get(&id) {
            return known;
        }
        let frame = self.stored_frame(id).unwrap_or_else(|| {
            self.profile.account.note(FleetWarning::EntriesLost);
            self.profile.synthetic_frame(Synthetic::Missing)
        });
        self.frames.insert(id, frame);
        frame
    }

    fn stack(&mut self, mut id: u64) -> Option<StackId> {
        let mut pieces = Vec::new();
        let mut stack = loop {
            match (self.stacks.get(&id), self.found.stacks.get(&id)) {
                _ if id == NONE => break None,
                (Some(&known), _) => break known,
                // The bound also ends a circle of callers.
                (None, Some(piece)) if pieces.len() <= MAX_STACK_DEPTH / FRAMES_PER_ROW => {
                    pieces.push((std::mem::replace(&mut id, piece.caller), &piece.frames));
                }
                _ => break Some(self.callee(None, NONE)),
            }
        };
        for (id, frames) in pieces.into_iter().rev() {
            stack = frames.iter().fold(stack, |caller, &frame| Some(self.callee(caller, frame)));
            self.stacks.insert(id, stack);
        }
        stack
    }

    /// `None` if the server lacks the frame, or anything that it refers to.
    fn stored_frame(&mut self, id: u64) -> Option<FrameId> {
        let row = self.found.frames.get(&id).filter(|row| !row.functions.is_empty())?;
        let locations =
            (0..row.functions.len()).map(|index| self.location(row, index)).collect::<Option<_>>()?;
        let (module, tag) = (self.module(row.module)?, Category::from_label(&row.tag));
        Some(self.profile.frames.intern(Frame { module, offset: row.address, locations, tag }))
    }

    fn location(&mut self, row: &entries::Frame, index: usize) -> Option<Location> {
        let module = self.module(*row.modules.get(index)?)?;
        let mut function = Function::new(module, self.name(row.functions[index])?, *row.named.get(index)?);
        let source_index = row.functions.len() + index;
        if let Some(&file) = row.files.get(source_index).filter(|&&file| file != NONE) {
            function.source =
                Some(FunctionSource { file: self.name(file)?, line: *row.lines.get(source_index)? });
        }
        let file = match *row.files.get(index)? {
            NONE => None,
            file => Some(self.profile.files.intern(self.name(file)?)),
        };
        Some(Location {
            function: self.profile.functions.intern(function),
            file,
            line: *row.lines.get(index)?,
        })
    }

    fn name(&self, id: u64) -> Option<Arc<str>> {
        Some(self.found.names.get(&id)?.text.as_str().into())
    }

    fn module(&mut self, id: u64) -> Option<ModuleId> {
        let row = self.found.modules.get(&id)?;
        Some(*self.modules.entry(id).or_insert_with(|| {
            let segment = |&[offset, size, address]: &[u64; 3]| LoadSegment { offset, size, address };
            self.profile.modules.intern(Module {
                kind: ModuleKind::from_stored(&row.kind, &row.path).unwrap_or(ModuleKind::Anonymous),
                path: row.path.clone(),
                build_id: row.build_id.clone(),
                segments: row.segments.as_chunks().0.iter().map(segment).collect(),
            })
        }))
    }
}
