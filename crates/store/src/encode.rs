//! A profile as columns of small numbers, ordered so that they compress well.

use crate::chunks::{BRANCHES, Header, Tag, differences};
use crate::gaps;
use calor_profile::{Category, Fields, Frame, Id, Profile, Sample, Tracepoint};
use serde::Serialize;
use std::collections::HashMap;
use std::io;

type Chunk = (usize, Vec<u8>);

pub(crate) fn chunks(profile: &Profile) -> io::Result<Vec<Chunk>> {
    let whole_microseconds =
        profile.samples.iter().chain(&profile.branches).all(|sample| sample.time % 1000 == 0);
    let header = Header {
        run: profile.run.clone(),
        account: profile.account.clone(),
        events: profile.events.values().cloned().collect(),
        threads: profile.threads.values().cloned().collect(),
        modules: profile.modules.values().cloned().collect(),
        time_step: if whole_microseconds { 1000 } else { 1 },
    };
    let mut out = Columns(vec![(Tag::Header as usize, serde_json::to_vec(&header)?)]);
    let frame_numbers = out.frames(profile)?;
    out.stacks(profile, &frame_numbers)?;
    out.samples(&profile.samples, header.time_step)?;
    if !profile.branches.is_empty() {
        let first = out.0.len();
        out.samples(&profile.branches, header.time_step)?;
        out.0[first..].iter_mut().for_each(|(tag, _)| *tag += BRANCHES);
    }
    if !profile.markers.is_empty() {
        let markers = profile.markers.iter().map(|it| (it.thread.index(), &*it.name, it.time, it.kind));
        out.put(Tag::Markers, markers)?;
    }
    if !profile.gaps.is_empty() {
        out.put(Tag::Gaps, gaps::encode(&profile.gaps))?;
    }
    if profile.samples.iter().any(|sample| sample.fields.is_some()) {
        out.fields(profile)?;
    }
    Ok(out.0)
}

/// Numbers things in the order of their first use, and leaves out the unused.
struct Numbering<I> {
    numbers: Vec<Option<u64>>,
    used: Vec<I>,
}

impl<I: Id> Numbering<I> {
    fn new(len: usize) -> Self {
        Self { numbers: vec![None; len], used: Vec::new() }
    }

    fn number(&mut self, id: I) -> u64 {
        *self.numbers[id.index()].get_or_insert_with(|| {
            self.used.push(id);
            self.used.len() as u64 - 1
        })
    }
}

struct Columns(Vec<Chunk>);

impl Columns {
    fn put<T: Serialize>(&mut self, tag: Tag, values: impl IntoIterator<Item = T>) -> io::Result<()> {
        let values: Vec<T> = values.into_iter().collect();
        self.0.push((tag as usize, postcard::to_stdvec(&values).map_err(io::Error::other)?));
        Ok(())
    }

    /// Writes the frames by address, where neighbours share a function, a file and nearly a line.
    /// Returns the number that each frame got.
    fn frames(&mut self, profile: &Profile) -> io::Result<Vec<u64>> {
        let mut sorted: Vec<_> = profile.frames.iter().collect();
        sorted.sort_by_key(|(_, frame)| (frame.module, frame.offset));
        let mut numbers = vec![0; sorted.len()];
        for (number, (id, _)) in sorted.iter().enumerate() {
            numbers[id.index()] = number as u64;
        }
        let frames = || sorted.iter().map(|&(_, frame): &(_, &Frame)| frame);
        self.put(Tag::FrameModules, frames().map(|frame| frame.module.index()))?;
        self.put(Tag::FrameOffsets, differences(frames().map(|frame| frame.offset)))?;
        self.put(Tag::FrameDepths, frames().map(|frame| frame.locations.len()))?;
        if frames().any(|frame| frame.tag.is_some()) {
            self.put(Tag::Categories, Category::all().map(Category::label))?;
            self.put(Tag::FrameTags, frames().map(|frame| frame.tag.map_or(0, |tag| tag as usize + 1)))?;
        }

        let locations = || frames().flat_map(|frame| &frame.locations);
        let mut functions = Numbering::new(profile.functions.len());
        let mut files = Numbering::new(profile.files.len());
        self.put(Tag::LocationFunctions, differences(locations().map(|at| functions.number(at.function))))?;
        let file_numbers = locations().map(|at| at.file.map_or(0, |file| files.number(file) + 1));
        self.put(Tag::LocationFiles, differences(file_numbers))?;
        self.put(Tag::LocationLines, differences(locations().map(|at| at.line.into())))?;

        let functions = || functions.used.iter().map(|&id| &profile.functions[id]);
        self.put(Tag::FunctionNames, functions().map(|function| &*function.name))?;
        self.put(Tag::FunctionKinds, functions().map(|f| f.module.index() * 2 + usize::from(f.named)))?;
        self.put(Tag::Files, files.used.iter().map(|&id| &*profile.files[id]))?;
        Ok(numbers)
    }

    fn stacks(&mut self, profile: &Profile, frame_numbers: &[u64]) -> io::Result<()> {
        let stacks = &profile.stacks;
        let distances = stacks.iter().map(|(id, node)| node.caller.map_or(0, |up| id.index() - up.index()));
        self.put(Tag::StackCallers, distances)?;
        self.put(Tag::StackFrames, stacks.values().map(|node| frame_numbers[node.frame.index()]))
    }

    fn fields(&mut self, profile: &Profile) -> io::Result<()> {
        let mut rows = Numbering::new(profile.fields.len());
        let numbers = profile.samples.iter().map(|sample| sample.fields.map_or(0, |id| rows.number(id) + 1));
        self.put(Tag::SampleFields, numbers)?;

        let mut tracepoints: Vec<(&str, &str)> = Vec::new();
        let mut known: HashMap<&Tracepoint, usize> = HashMap::new();
        let fields = rows.used.iter().map(|&id| match &profile.fields[id] {
            Fields::Printed(text) => (0, text.as_bytes()),
            Fields::Raw { tracepoint, bytes } => {
                let number = known.entry(tracepoint).or_insert_with(|| {
                    tracepoints.push((&tracepoint.system, &tracepoint.format));
                    tracepoints.len()
                });
                (*number, &**bytes)
            }
        });
        self.put(Tag::Fields, fields)?;
        self.put(Tag::Tracepoints, tracepoints)
    }

    fn samples(&mut self, samples: &[Sample], time_step: u64) -> io::Result<()> {
        let column = |field: fn(&Sample) -> u64| samples.iter().map(field);
        self.put(Tag::SampleTimes, differences(column(|s| s.time).map(|time| time / time_step)))?;
        self.put(Tag::SampleWeights, differences(column(|s| s.weight)))?;
        self.put(Tag::SampleEvents, column(|s| s.event.index() as u64))?;
        self.put(Tag::SampleThreads, column(|s| s.thread.index() as u64))?;
        // A new stack lies a few nodes past the newest one so far. An old one keeps its number, which
        // repeats if the stack is hot.
        let mut newest = 0;
        let stacks = column(|s| s.stack.index() as u64).map(|stack| {
            if stack <= newest { stack * 2 } else { (stack - std::mem::replace(&mut newest, stack)) * 2 - 1 }
        });
        self.put(Tag::SampleStacks, stacks)?;
        self.put(Tag::SampleCpus, column(|s| s.cpu.into()))?;
        self.put(Tag::SampleCounts, column(|s| s.count.into()))?;
        self.put(Tag::SampleJoins, column(|s| s.joined.into()))?;
        self.put(Tag::SampleEnds, column(|s| s.end as u64))
    }
}
