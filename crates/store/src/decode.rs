//! A segment's columns back into a profile. Nothing in them is trusted.

use crate::chunks::{BRANCHES, Header, TAGS, Tag, sums};
use calor_profile::{
    Detail, EventId, Frame, FrameId, Function, Id, Location, MAX_INLINE_DEPTH, MAX_STACK_DEPTH, ModuleId,
    NO_CPU, Profile, Sample, StackEnd, StackId, StackNode, ThreadId, Totals,
};
use serde::Deserialize;

/// Reports go through the samples once for each event.
pub(crate) const MAX_EVENTS: usize = 4096;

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

    fn column<T: Deserialize<'a>>(&self, tag: Tag, len: usize) -> Option<Vec<T>> {
        self.list(tag).filter(|values| values.len() == len)
    }
}

fn pick<I: Id>(ids: &[I], number: u64) -> Option<I> {
    ids.get(usize::try_from(number).ok()?).copied()
}

/// Adds a segment to `profile`. If the segment is not valid, the result is `None`, and `profile` has
/// gained at most some table entries that no sample uses. Below [`Detail::Samples`], samples go to `totals`.
pub(crate) fn append(
    payload: &[u8],
    profile: &mut Profile,
    detail: Detail,
    totals: &mut Totals,
) -> Option<()> {
    let chunks = Chunks::split(payload)?;
    let header: Header = serde_json::from_slice(chunks.0[Tag::Header as usize]).ok()?;
    let threads: Vec<_> = header.threads.into_iter().map(|thread| profile.threads.intern(thread)).collect();
    let modules: Vec<_> = header.modules.into_iter().map(|module| profile.modules.intern(module)).collect();
    let frames = frames(&chunks, &modules, profile, detail)?;
    let stacks = stacks(&chunks, &frames, profile)?;
    let mut all_events = profile.events.clone();
    let events: Vec<_> = header.events.into_iter().map(|event| all_events.intern(event)).collect();

    if all_events.len() > MAX_EVENTS {
        return None;
    }

    let ids = Ids { events: &events, threads: &threads, stacks: &stacks, time_step: header.time_step };
    let mut branches = chunks.of_branches().map_or(Some(Vec::new()), |chunks| samples(&chunks, &ids))?;
    let mut samples = samples(&chunks, &ids)?;
    profile.branches.append(&mut branches);
    profile.events = all_events;
    match detail {
        Detail::Samples => profile.samples.append(&mut samples),
        Detail::Totals => samples.into_iter().for_each(|sample| totals.add(sample)),
        Detail::Functions => {
            samples.into_iter().for_each(|sample| totals.add(Sample { cpu: NO_CPU, ..sample }))
        }
    }
    profile.account.add(&header.account);
    profile.run = header.run;
    Some(())
}

/// What the numbers in the columns of samples stand for.
struct Ids<'a> {
    events: &'a [EventId],
    threads: &'a [ThreadId],
    stacks: &'a [StackId],
    time_step: u64,
}

fn samples(chunks: &Chunks<'_>, ids: &Ids<'_>) -> Option<Vec<Sample>> {
    let times = sums(chunks.list(Tag::SampleTimes)?);
    let len = times.len();
    let weights = sums(chunks.column(Tag::SampleWeights, len)?);
    let event_numbers: Vec<u64> = chunks.column(Tag::SampleEvents, len)?;
    let thread_numbers: Vec<u64> = chunks.column(Tag::SampleThreads, len)?;
    let stack_codes: Vec<u64> = chunks.column(Tag::SampleStacks, len)?;
    let cpus: Vec<u32> = chunks.column(Tag::SampleCpus, len)?;
    let counts: Vec<u32> = chunks.column(Tag::SampleCounts, len)?;
    let joins: Vec<u16> = chunks.column(Tag::SampleJoins, len)?;
    let ends: Vec<u64> = chunks.column(Tag::SampleEnds, len)?;
    let mut samples = Vec::with_capacity(len);
    let mut newest = 0u64;
    for row in 0..len {
        let mut stack = stack_codes[row] / 2;
        if stack_codes[row] % 2 == 1 {
            newest = newest.checked_add(stack + 1)?;
            stack = newest;
        }
        samples.push(Sample {
            time: times[row].checked_mul(ids.time_step)?,
            weight: weights[row],
            event: pick(ids.events, event_numbers[row])?,
            thread: pick(ids.threads, thread_numbers[row])?,
            stack: pick(ids.stacks, stack)?,
            cpu: cpus[row],
            count: counts[row],
            joined: joins[row],
            end: StackEnd::from_code(ends[row]),
        });
    }
    Some(samples)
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
        let function = Function { module: pick(modules, kind / 2)?, name: name.into(), named: kind % 2 == 1 };
        functions.push(profile.functions.intern(function));
    }
    let paths: Vec<&str> = chunks.list(Tag::Files)?;
    let files: Vec<_> = paths.into_iter().map(|path| profile.files.intern(path.into())).collect();

    let function_numbers = sums(chunks.list(Tag::LocationFunctions)?);
    let file_numbers = sums(chunks.column(Tag::LocationFiles, function_numbers.len())?);
    let lines = sums(chunks.column(Tag::LocationLines, function_numbers.len())?);
    let location = |row: usize| {
        let function = pick(&functions, *function_numbers.get(row)?)?;
        let file = if file_numbers[row] == 0 { None } else { Some(pick(&files, file_numbers[row] - 1)?) };
        Some(Location { function, file, line: lines[row].try_into().ok()? })
    };

    let offsets = sums(chunks.list(Tag::FrameOffsets)?);
    let module_numbers: Vec<u64> = chunks.column(Tag::FrameModules, offsets.len())?;
    let depths: Vec<usize> = chunks.column(Tag::FrameDepths, offsets.len())?;
    let mut frames = Vec::with_capacity(offsets.len());
    let (mut row, mut last) = (0, None);
    for ((offset, module), depth) in offsets.into_iter().zip(module_numbers).zip(depths) {
        if !(1..=MAX_INLINE_DEPTH).contains(&depth) {
            return None;
        }
        let rows = row..row + depth;
        row += depth;
        let module = pick(modules, module)?;
        if detail > Detail::Functions {
            let locations = rows.map(location).collect::<Option<_>>()?;
            frames.push(profile.frames.intern(Frame { module, offset, locations }));
            continue;
        }
        // Frames come by address, so most have the functions of the one before them.
        let code = (module, function_numbers.get(rows.clone())?);
        if last.is_none_or(|(known, _)| known != code) {
            let locations = rows.map(|row| Some(Location { file: None, line: 0, ..location(row)? }));
            let frame = Frame { module, offset: 0, locations: locations.collect::<Option<_>>()? };
            last = Some((code, profile.frames.intern(frame)));
        }
        frames.push(last?.1);
    }
    Some(frames)
}

fn stacks(chunks: &Chunks<'_>, frames: &[FrameId], profile: &mut Profile) -> Option<Vec<StackId>> {
    let distances: Vec<usize> = chunks.list(Tag::StackCallers)?;
    let frame_numbers: Vec<u64> = chunks.column(Tag::StackFrames, distances.len())?;
    let mut stacks = Vec::with_capacity(distances.len());
    let mut depths: Vec<u32> = Vec::with_capacity(distances.len());
    profile.stacks.reserve(distances.len());
    for (distance, frame) in distances.into_iter().zip(frame_numbers) {
        let caller = if distance == 0 { None } else { Some(stacks.len().checked_sub(distance)?) };
        let depth = caller.map_or(1, |row| depths[row] + 1);
        if depth as usize > MAX_STACK_DEPTH {
            return None;
        }
        depths.push(depth);
        let node = StackNode { caller: caller.map(|row| stacks[row]), frame: pick(frames, frame)? };
        stacks.push(profile.stacks.intern(node));
    }
    Some(stacks)
}
