//! Turns the ids within a profile into the ids of entries, and adds up its samples by those.

use crate::entries::{self, BUCKET_SECONDS, Entries, FRAMES_PER_ROW, NONE, Name, Series, Stack, unit_name};
use calor_profile::{Frame, FrameId, Id, ModuleId, ModuleKind, Profile, Sample, StackId};
use rustc_hash::FxHashMap;

pub(crate) const NANOSECONDS_PER_BUCKET: u64 = BUCKET_SECONDS * 1_000_000_000;

/// What tells the rows of one profile's samples apart. The order of the fields is part of a profile's identity.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SumKey {
    /// The number of the time bucket, counted from the profile's start.
    pub bucket: u64,
    pub series: u64,
    pub stack: u64,
    pub callers: u64,
    pub leaf: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub count: u64,
    pub weight: u64,
}

/// Whether frames say where their functions are defined.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sources {
    Kept,
    Dropped,
}

/// Whether frames have their addresses and lines.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Functions,
    Exact,
}

/// The entry of each of the profile's frames and stacks at one [`Level`], or [`NONE`] until it is needed.
struct KnownIds {
    frames: Vec<u64>,
    stacks: Vec<u64>,
}

/// Only what a sample refers to becomes an entry.
pub(crate) struct Encoder<'a> {
    profile: &'a Profile,
    sources: Sources,
    entries: Entries,
    /// The number of frames in each stack.
    depths: Vec<usize>,
    by_function: KnownIds,
    exact: KnownIds,
    modules: Vec<u64>,
    names: FxHashMap<&'a str, u64>,
}

impl<'a> Encoder<'a> {
    pub fn new(profile: &'a Profile, sources: Sources) -> Self {
        let mut depths: Vec<usize> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            depths.push(node.caller.map_or(1, |caller| depths[caller.index()] + 1));
        }
        let unknown = || KnownIds {
            frames: vec![NONE; profile.frames.len()],
            stacks: vec![NONE; profile.stacks.len()],
        };
        Self {
            profile,
            sources,
            entries: Entries::default(),
            depths,
            by_function: unknown(),
            exact: unknown(),
            modules: vec![NONE; profile.modules.len()],
            names: FxHashMap::default(),
        }
    }

    pub fn into_entries(self) -> Entries {
        self.entries
    }

    /// The sums of the samples and the branches, in the order of their keys. Buckets begin with the profile, and
    /// the last takes up to half a bucket more, so that a profile of about a minute has only one.
    pub fn add_up(&mut self) -> Vec<(SumKey, Sum)> {
        let profile = self.profile;
        let last_bucket =
            profile.run.duration_ns.saturating_sub(NANOSECONDS_PER_BUCKET / 2) / NANOSECONDS_PER_BUCKET;
        let mut sums = FxHashMap::<SumKey, Sum>::default();
        let mut known_series = FxHashMap::default();
        for (rows, is_branch) in [(&profile.samples, false), (&profile.branches, true)] {
            for sample in rows {
                let kind =
                    (sample.event, sample.thread, sample.end, sample.joined > 0, !sample.is_gap(), is_branch);
                let node = profile.stacks[sample.stack];
                let key = SumKey {
                    bucket: (sample.time.saturating_sub(profile.run.start_ns) / NANOSECONDS_PER_BUCKET)
                        .min(last_bucket),
                    series: *known_series.entry(kind).or_insert_with(|| self.series(sample, is_branch)),
                    stack: self.stack(Some(sample.stack), Level::Functions),
                    callers: self.stack(node.caller, Level::Exact),
                    leaf: self.frame(node.frame, Level::Exact),
                };
                let sum = sums.entry(key).or_default();
                sum.count += u64::from(sample.count);
                sum.weight = sum.weight.saturating_add(sample.weight);
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|&(key, _)| key);
        sums
    }

    fn known(&mut self, level: Level) -> &mut KnownIds {
        match level {
            Level::Functions => &mut self.by_function,
            Level::Exact => &mut self.exact,
        }
    }

    fn series(&mut self, sample: &Sample, is_branch: bool) -> u64 {
        let (event, thread) = (&self.profile.events[sample.event], &self.profile.threads[sample.thread]);
        self.entries.add(&Series {
            event: event.name.clone(),
            unit: unit_name(event.unit),
            process: thread.process.clone(),
            thread: thread.name.clone(),
            ending: sample.end as u8,
            joined: sample.joined > 0,
            sampled: !sample.is_gap(),
            branch: is_branch,
        })
    }

    /// A stack is stored as rows of [`FRAMES_PER_ROW`] frames from its root, so that deep ones share their outer rows.
    fn stack(&mut self, mut stack: Option<StackId>, level: Level) -> u64 {
        let profile = self.profile;
        let mut missing_rows = Vec::new();
        while let Some(innermost) = stack.filter(|it| self.known(level).stacks[it.index()] == NONE) {
            let length = (self.depths[innermost.index()] - 1) % FRAMES_PER_ROW + 1;
            missing_rows.push((innermost, length));
            stack = (0..length).try_fold(innermost, |inner, _| profile.stacks[inner].caller);
        }
        let mut caller = stack.map_or(NONE, |known| self.known(level).stacks[known.index()]);
        for (innermost, length) in missing_rows.into_iter().rev() {
            let mut frames: Vec<_> =
                profile.walk(innermost).take(length).map(|it| self.frame(it, level)).collect();
            frames.reverse();
            caller = self.entries.add(&Stack { caller, frames });
            self.known(level).stacks[innermost.index()] = caller;
        }
        caller
    }

    fn frame(&mut self, id: FrameId, level: Level) -> u64 {
        if self.known(level).frames[id.index()] == NONE {
            let row = self.frame_row(&self.profile.frames[id], level);
            self.known(level).frames[id.index()] = self.entries.add(&row);
        }
        self.known(level).frames[id.index()]
    }

    fn frame_row(&mut self, frame: &Frame, level: Level) -> entries::Frame {
        let profile = self.profile;
        let is_exact = level == Level::Exact;
        // The kernel's addresses and a JIT's differ from one machine or process to the next.
        let has_file =
            matches!(profile.modules[frame.module].kind, ModuleKind::Program | ModuleKind::Library);
        let mut row = entries::Frame {
            module: self.module(frame.module),
            address: if is_exact && has_file { frame.offset } else { 0 },
            tag: frame.tag.map(|tag| tag.label().into()).unwrap_or_default(),
            ..entries::Frame::default()
        };
        for at in &frame.locations {
            let function = &profile.functions[at.function];
            row.modules.push(self.module(function.module));
            row.functions.push(self.name(&function.name));
            row.named.push(function.named);
            row.files.push(match at.file {
                Some(file) if is_exact => self.name(&profile.files[file]),
                _ => NONE,
            });
            row.lines.push(if is_exact { at.line } else { 0 });
        }
        let sources = frame.locations.iter().map(|at| profile.functions[at.function].source.as_ref());
        if self.sources == Sources::Kept && sources.clone().any(|source| source.is_some()) {
            for source in sources {
                row.files.push(source.map_or(NONE, |source| self.name(&source.file)));
                row.lines.push(source.map_or(0, |source| source.line));
            }
        }
        row
    }

    fn name(&mut self, text: &'a str) -> u64 {
        *self.names.entry(text).or_insert_with(|| self.entries.add(&Name { text: text.into() }))
    }

    fn module(&mut self, id: ModuleId) -> u64 {
        if self.modules[id.index()] == NONE {
            let module = &self.profile.modules[id];
            self.modules[id.index()] = self.entries.add(&entries::Module {
                kind: module.kind.name().into(),
                path: module.path.clone(),
                build_id: module.build_id.clone(),
                segments: module.segments.iter().flat_map(|it| [it.offset, it.size, it.address]).collect(),
            });
        }
        self.modules[id.index()]
    }
}
