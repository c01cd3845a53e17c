//! A segment's columns back into a profile. Nothing in them is trusted.

use crate::chunks::{BRANCHES, Header, TAGS, Tag, sums};
use crate::gaps;
use calor_profile::{
    Category, Detail, EventId, Fields, Frame, FrameId, Function, Id, Location, MAX_INLINE_DEPTH,
    MAX_STACK_DEPTH, Marker, ModuleId, NO_CPU, Profile, Sample, StackEnd, StackId, StackNode, ThreadId,
    Totals, Tracepoint,
};
use serde::Deserialize;
use std::sync::Arc;

/// Reports go through the samples once for each event.
pub(crate) const MAX_EVENTS: usize = 4096;

const INFERRED_FRAMES: &str = "An earlier Calor made this recording, and inferred the outer frames of some stacks \
                               from another moment. Those callers may be wrong. Record again to be sure of them.";

/// The chunks of one payload, by tag.
struct Chunks<'a>([&'a [u8]; TAGS]);

impl<'a> Chunks<'a> {
    fn split(mut payload: &'a [u8]) -> Option<Self> {
        let mut chunks = [&[][..]; TAGS];
        while !payload.is_empty() {
            let ((tag, bytes), rest): ((usize, &[u8]), _) = postcard::take_from_bytes(payload).ok()?;
            if let Some(known) = chunks.get_mut(tag) {
                *known = bytes;
            }
            payload = rest;
        }
        Some(Self(chunks))
    }

    /// The columns of the branches in the place of the samples', if there are any.
    fn of_branches(&self) -> Option<Self> {
        let mut chunks = self.0;
        chunks.rotate_left(BRANCHES);
        (!chunks[Tag::SampleTimes as usize].is_empty()).then_some(Self(chunks))
    }

    /// serde grows a vector as its items arrive, so a false count cannot ask for memory.
    fn list<T: Deserialize<'a>>(&self, tag: Tag) -> Option<Vec<T>> {
        postcard::from_bytes(self.0[tag as usize]).ok()
    }

    /// A list whose chunk is left out when there is nothing to say.
    fn optional<T: Deserialize<'a>>(&self, tag: Tag) -> Option<Vec<T>> {
        if self.0[tag as usize].is_empty() { Some(Vec::new()) } else { self.list(tag) }
    }

    fn column<T: Deserialize<'a>>(&self, tag: Tag, len: usize) -> Option<Vec<T>> {
        self.list(tag).filter(|values| values.len() == len)
    }

    /// Columns of numbers that must be equally long, and their length, which is no more than their bytes.
    fn numbers<const N: usize>(&self, tags: [Tag; N]) -> Option<([Numbers<'a>; N], usize)> {
        let mut columns = tags.map(|tag| Numbers(self.0[tag as usize]));
        let lengths =
            columns.each_mut().map(|column| column.next().filter(|&len| len <= column.0.len() as u64));
        let len = lengths[0].filter(|_| lengths.iter().all(|len| *len == lengths[0]))?;
        Some((columns, len as usize))
    }
}

/// The rest of a column of numbers. The long columns are read side by side, and never held as vectors.
struct Numbers<'a>(&'a [u8]);

impl Numbers<'_> {
    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        let (number, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
            _ => postcard::take_from_bytes(self.0).ok()?,
        };
        self.0 = rest;
        Some(number)
    }

    /// Adds the next number, which is a zigzag-coded difference, to `sum`.
    #[inline(always)]
    fn add_to(&mut self, sum: &mut u64) -> Option<u64> {
        let code = self.next()?;
        *sum = sum.wrapping_add((code >> 1) ^ (code & 1).wrapping_neg());
        Some(*sum)
    }
}

fn pick<I: Id>(ids: &[I], number: u64) -> Option<I> {
    ids.get(usize::try_from(number).ok()?).copied()
}

/// What lasts from one segment of a profile to the next.
pub(crate) struct Decoder {
    version: u32,
    detail: Detail,
    /// Where the samples go below [`Detail::Samples`].
    pub totals: Totals,
    /// The callee that each stack had last. Most have no other, and then need no hashing.
    last_callees: Vec<Option<(FrameId, StackId)>>,
}

impl Decoder {
    pub fn new(version: u32, detail: Detail) -> Self {
        Self { version, detail, totals: Totals::default(), last_callees: Vec::new() }
    }
}

/// Adds a segment to `profile`. If the segment is not valid, the result is `None`, and `profile` has
/// gained at most some table entries that no sample uses.
pub(crate) fn append(payload: &[u8], profile: &mut Profile, decoder: &mut Decoder) -> Option<()> {
    let Decoder { version, detail, totals, last_callees } = decoder;
    let chunks = Chunks::split(payload)?;
    let header: Header = serde_json::from_slice(chunks.0[Tag::Header as usize]).ok()?;
    let threads: Vec<_> = header.threads.into_iter().map(|thread| profile.threads.intern(thread)).collect();
    let modules: Vec<_> = header.modules.into_iter().map(|module| profile.modules.intern(module)).collect();
    let frames = frames(&chunks, &modules, profile, *detail)?;
    let stacks = stacks(&chunks, &frames, profile, last_callees)?;
    let mut all_events = profile.events.clone();
    let events: Vec<_> = header.events.into_iter().map(|event| all_events.intern(event)).collect();

    if all_events.len() > MAX_EVENTS {
        return None;
    }

    let ids = Ids { events: &events, threads: &threads, stacks: &stacks, time_step: header.time_step };
    let mut branches =
        chunks.of_branches().map_or(Some(Vec::new()), |chunks| samples(&chunks, &ids, Detail::Samples))?;
    let mut samples = samples(&chunks, &ids, *detail)?;
    if *detail == Detail::Samples && !chunks.0[Tag::SampleFields as usize].is_empty() {
        add_fields(&chunks, &mut samples, profile)?;
    }
    let marker = |(thread, name, time, kind): (u64, &str, _, _)| {
        Some(Marker { thread: pick(&threads, thread)?, name: name.into(), time, kind })
    };
    let markers: Vec<_> = chunks.optional(Tag::Markers)?.into_iter().map(marker).collect::<Option<_>>()?;
    let gaps = gaps::decode(chunks.optional(Tag::Gaps)?, &events, &threads)?;

    profile.markers.extend(markers);
    profile.gaps.extend(gaps);
    profile.branches.append(&mut branches);
    profile.events = all_events;
    profile.account.add(&header.account);
    profile.run = header.run;
    if *version == 1 && samples.iter().any(|sample| sample.joined > 0) {
        profile.account.note(INFERRED_FRAMES);
    }
    let first = profile.samples.len();
    profile.samples.append(&mut samples);
    if *version == 1 {
        profile.gather_gaps(first);
    }
    if *detail < Detail::Samples {
        for sample in profile.samples.drain(first..) {
            totals.add(sample);
        }
    }
    Some(())
}

/// What the numbers in the columns of samples stand for.
struct Ids<'a> {
    events: &'a [EventId],
    threads: &'a [ThreadId],
    stacks: &'a [StackId],
    time_step: u64,
}

/// Below [`Detail::Samples`], one that is like the last with its stack is added to that, which spares most of
/// them a look into the profile's large tables.
fn samples(chunks: &Chunks<'_>, ids: &Ids<'_>, detail: Detail) -> Option<Vec<Sample>> {
    use Tag::*;
    let (columns, len) = chunks.numbers([
        SampleTimes,
        SampleWeights,
        SampleEvents,
        SampleThreads,
        SampleStacks,
        SampleCpus,
        SampleCounts,
        SampleJoins,
        SampleEnds,
    ])?;
    let [
        mut times,
        mut weights,
        mut events,
        mut threads,
        mut stacks,
        mut cpus,
        mut counts,
        mut joins,
        mut ends,
    ] = columns;
    let mut samples: Vec<Sample> = Vec::with_capacity(if detail == Detail::Samples { len } else { 0 });
    // For each stack, its last row, and the numbers that made it.
    let mut rows = vec![(usize::MAX, [0; 5]); if detail == Detail::Samples { 0 } else { ids.stacks.len() }];
    let (mut time, mut weight, mut newest) = (0, 0, 0u64);
    for _ in 0..len {
        let code = stacks.next()?;
        let mut stack = code / 2;
        if code % 2 == 1 {
            newest = newest.checked_add(stack + 1)?;
            stack = newest;
        }
        let (time, weight) = (times.add_to(&mut time)?, weights.add_to(&mut weight)?);
        let (cpu, count, joined) = (cpus.next()?, u32::try_from(counts.next()?).ok()?, joins.next()?);
        let cpu = if detail == Detail::Functions { NO_CPU.into() } else { cpu };
        let kind @ [event, thread, _, end, _] = [
            events.next()?,
            threads.next()?,
            cpu,
            ends.next()?,
            u64::from(joined > 0) * 2 + u64::from(count > 0),
        ];
        if let Some((row, known)) = rows.get_mut(stack as usize) {
            if let Some(sum) =
                samples.get_mut(*row).filter(|_| known.iter().zip(kind).all(|(one, other)| *one == other))
                && let Some(sums) = sum.count.checked_add(count).zip(sum.weight.checked_add(weight))
            {
                (sum.count, sum.weight) = sums;
                continue;
            }
            (*row, *known) = (samples.len(), kind);
        }
        samples.push(Sample {
            time: time.checked_mul(ids.time_step)?,
            weight,
            event: pick(ids.events, event)?,
            thread: pick(ids.threads, thread)?,
            stack: pick(ids.stacks, stack)?,
            cpu: cpu.try_into().ok()?,
            count,
            joined: joined.try_into().ok()?,
            fields: None,
            end: StackEnd::from_code(end),
        });
    }
    Some(samples)
}

fn add_fields(chunks: &Chunks<'_>, samples: &mut [Sample], profile: &mut Profile) -> Option<()> {
    let tracepoint = |(system, format)| Arc::new(Tracepoint { system, format });
    let tracepoints: Vec<_> = chunks.list(Tag::Tracepoints)?.into_iter().map(tracepoint).collect();
    let mut rows = Vec::new();
    for (number, bytes) in chunks.list::<(usize, &[u8])>(Tag::Fields)? {
        rows.push(profile.fields.intern(match number.checked_sub(1) {
            Some(index) => Fields::Raw { tracepoint: tracepoints.get(index)?.clone(), bytes: bytes.into() },
            None => Fields::Printed(std::str::from_utf8(bytes).ok()?.into()),
        }));
    }
    let numbers: Vec<u64> = chunks.column(Tag::SampleFields, samples.len())?;
    for (sample, number) in samples.iter_mut().zip(numbers).filter(|&(_, number)| number > 0) {
        sample.fields = Some(pick(&rows, number - 1)?);
    }
    Some(())
}

fn frames(
    chunks: &Chunks<'_>,
    modules: &[ModuleId],
    profile: &mut Profile,
    detail: Detail,
) -> Option<Vec<FrameId>> {
    let names: Vec<&str> = chunks.list(Tag::FunctionNames)?;
    let kinds: Vec<u64> = chunks.column(Tag::FunctionKinds, names.len())?;
    let mut functions = Vec::with_capacity(names.len());
    for (name, kind) in names.into_iter().zip(kinds) {
        let function = Function::new(pick(modules, kind / 2)?, name, kind % 2 == 1);
        functions.push(profile.functions.intern(function));
    }
    let function_numbers = sums(chunks.list(Tag::LocationFunctions)?);
    let ([mut module_numbers, mut offsets, mut depths], len) =
        chunks.numbers([Tag::FrameModules, Tag::FrameOffsets, Tag::FrameDepths])?;
    let labels: Vec<_> = chunks.optional(Tag::Categories)?.into_iter().map(Category::from_label).collect();
    let mut tags = chunks.optional::<usize>(Tag::FrameTags)?.into_iter();
    let mut rest = &function_numbers[..];
    let mut next_frame = || {
        let depth =
            usize::try_from(depths.next()?).ok().filter(|depth| (1..=MAX_INLINE_DEPTH).contains(depth))?;
        let tag = tags.next().and_then(|number| *labels.get(number.checked_sub(1)?)?);
        Some((pick(modules, module_numbers.next()?)?, rest.split_off(..depth)?, tag))
    };
    let mut frames = Vec::with_capacity(len);

    if detail == Detail::Functions {
        let location = |&number| Some(Location { function: pick(&functions, number)?, file: None, line: 0 });
        let mut last = None;
        for _ in 0..len {
            let code @ (module, numbers, tag) = next_frame()?;
            // Frames come by address, so most have the functions of the one before them.
            if last.is_none_or(|(known, _)| known != code) {
                let locations = numbers.iter().map(location).collect::<Option<_>>()?;
                last = Some((code, profile.frames.intern(Frame { module, offset: 0, locations, tag })));
            }
            frames.push(last?.1);
        }
        return Some(frames);
    }

    let paths: Vec<&str> = chunks.list(Tag::Files)?;
    let files: Vec<_> = paths.into_iter().map(|path| profile.files.intern(path.into())).collect();
    let ([_, mut file_numbers, mut lines], _) =
        chunks.numbers([Tag::LocationFunctions, Tag::LocationFiles, Tag::LocationLines])?;
    let (mut file, mut line, mut offset) = (0, 0, 0);
    let mut location = |&number| {
        let file = file_numbers
            .add_to(&mut file)?
            .checked_sub(1)
            .map_or(Some(None), |it| pick(&files, it).map(Some))?;
        Some(Location {
            function: pick(&functions, number)?,
            file,
            line: lines.add_to(&mut line)?.try_into().ok()?,
        })
    };
    for _ in 0..len {
        let (module, numbers, tag) = next_frame()?;
        let locations = numbers.iter().map(&mut location).collect::<Option<_>>()?;
        frames.push(profile.frames.intern(Frame {
            module,
            offset: offsets.add_to(&mut offset)?,
            locations,
            tag,
        }));
    }
    Some(frames)
}

fn stacks(
    chunks: &Chunks<'_>,
    frames: &[FrameId],
    profile: &mut Profile,
    last_callees: &mut Vec<Option<(FrameId, StackId)>>,
) -> Option<Vec<StackId>> {
    let ([mut distances, mut frame_numbers], len) = chunks.numbers([Tag::StackCallers, Tag::StackFrames])?;
    let mut stacks: Vec<StackId> = Vec::with_capacity(len);
    let mut depths: Vec<u32> = Vec::with_capacity(len);
    for _ in 0..len {
        let distance = usize::try_from(distances.next()?).ok()?;
        let row = if distance == 0 { None } else { Some(stacks.len().checked_sub(distance)?) };
        let depth = row.map_or(1, |row| depths[row] + 1);
        if depth as usize > MAX_STACK_DEPTH {
            return None;
        }
        depths.push(depth);
        let (caller, frame) = (row.map(|row| stacks[row]), pick(frames, frame_numbers.next()?)?);
        let slot = caller.map_or(0, |caller| caller.index() + 1);
        if last_callees.len() <= slot {
            last_callees.resize(slot + 1, None);
        }
        let known = last_callees[slot].filter(|&(last, _)| last == frame);
        let callee = known.unwrap_or_else(|| (frame, profile.stacks.intern(StackNode { caller, frame })));
        last_callees[slot] = Some(callee);
        stacks.push(callee.1);
    }
    Some(stacks)
}
