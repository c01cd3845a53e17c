//! A profile as the rows that stand for it.

use crate::entries::{self, BUCKET, Entries, NONE, Name, PIECE, Receipt, Series, Stack, Total, word};
use crate::wire::{Wire, encoded};
use crate::{Label, Moment};
use calor_profile::{Frame, Id, ModuleKind, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use twox_hash::XxHash3_128;

const SECOND: u64 = 1_000_000_000;

/// A profile that is ready to be pushed.
pub struct Parcel {
    pub(crate) receipt: Receipt,
    pub(crate) totals: Vec<Total>,
    pub(crate) entries: Entries,
    /// Whether every copy of it has the same start.
    pub(crate) is_dated: bool,
}

impl Parcel {
    /// `profile` should have each of its samples. If it does not say when it began, it ended at `written_at`.
    /// Its host becomes the label `host`, unless `labels` have one.
    pub fn new(profile: &Profile, labels: &[Label], written_at: Moment) -> Self {
        let run = &profile.run;
        let is_dated = run.started_at > 0;
        let start = if is_dated {
            run.started_at
        } else {
            u64::from(written_at.0).saturating_sub(run.duration_ns / SECOND)
        };
        let time_of = |bucket: u64| start.saturating_add(bucket * BUCKET).min(u64::from(u32::MAX - 1)) as u32;
        let mut packer = Packer::new(profile);
        let sums = packer.add_up();

        let mut sizes = BTreeMap::from([(0, 0)]);
        sums.iter().for_each(|(key, _)| *sizes.entry(key[0]).or_default() += 1);
        let starts: Vec<_> =
            sizes.keys().map(|bucket| bucket * BUCKET * SECOND).chain([run.duration_ns]).collect();
        let times: Vec<_> = sizes.keys().map(|&bucket| time_of(bucket)).collect();
        let receipt = Receipt {
            id: identity(profile, &sums),
            first: times[0],
            last: times[times.len() - 1],
            times,
            lengths: starts.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect(),
            sizes: sizes.into_values().collect(),
            ..describe(profile, labels)
        };
        let total = |([bucket, series, stack, callers, leaf], [count, weight]): (Key, [u64; 2])| Total {
            time: time_of(bucket),
            batch: 0,
            series,
            stack,
            callers,
            leaf,
            count,
            weight,
        };
        Self { receipt, totals: sums.into_iter().map(total).collect(), entries: packer.entries, is_dated }
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        let entries = self.entries.0.values().map(|(_, bytes)| bytes.len() + 64);
        size_of::<Self>() + size_of_val(&self.totals[..]) + entries.sum::<usize>()
    }
}

fn describe(profile: &Profile, labels: &[Label]) -> Receipt {
    let Profile { run, account, .. } = profile;
    let has_host = run.host.is_empty() || labels.iter().any(|label| label.key() == "host");
    let host = (!has_host).then(|| format!("host={}", run.host));
    Receipt {
        labels: labels.iter().map(Label::to_string).chain(host).collect(),
        samples: profile.samples.iter().map(|sample| u64::from(sample.count)).sum(),
        weight: profile.samples.iter().fold(0, |sum, sample| sample.weight.saturating_add(sum)),
        events: profile.events.values().map(|event| event.name.clone()).collect(),
        units: profile.events.values().map(|event| word!(event.unit)).collect(),
        command: run.command.clone(),
        cgroup: run.cgroup.clone().unwrap_or_default(),
        system_wide: run.system_wide,
        host: run.host.clone(),
        kernel: run.kernel.clone(),
        arch: run.arch.clone(),
        engine: run.engine.to_string(),
        frequency: run.frequency,
        period: run.period.unwrap_or(0),
        kernel_frames: run.kernel_frames,
        finished: run.finished,
        has_cpu_time: account.cpu_time_ns.is_some(),
        cpu_time: account.cpu_time_ns.unwrap_or(0),
        lost_samples: account.lost_samples,
        lost_records: account.lost_records,
        throttled_samples: account.throttled_samples,
        notes: account.notes.iter().map(|note| note.text.clone()).collect(),
        ..Receipt::default()
    }
}

/// What is the same in every copy of a profile, and in no other profile.
///
/// A recording is known by its host and its first sample, so that it stays itself when it gets better
/// names, or has grown since it was last pushed. Of other files there is only the content to go by.
fn identity(profile: &Profile, sums: &[(Key, [u64; 2])]) -> u128 {
    let run = &profile.run;
    let mut bytes = encoded([&run.host]);
    let is_recording = run.engine.has_system_clock() && profile.has_times();
    let moment = |sample: &Sample| [sample.time, profile.threads[sample.thread].tid.into(), sample.weight];
    let numbers: Vec<u64> = match profile.samples.iter().find(|sample| sample.count > 0) {
        Some(first) if is_recording => moment(first).into(),
        _ => {
            let totals = sums.iter().flat_map(|(key, sums)| key.iter().chain(sums)).copied();
            let samples = profile.samples.iter().filter(|sample| sample.time > 0).flat_map(moment);
            [run.started_at, run.start_ns, run.duration_ns].into_iter().chain(totals).chain(samples).collect()
        }
    };
    numbers.put(&mut bytes);
    XxHash3_128::oneshot(&bytes)
}

/// The number of a time bucket, and then the ids of a [`Total`].
type Key = [u64; 5];

/// Whether frames have their addresses and lines.
#[derive(Clone, Copy)]
enum Level {
    Functions,
    Exact,
}

/// Turns ids within a profile into ids of entries. Only what a sample refers to becomes an entry.
struct Packer<'a> {
    profile: &'a Profile,
    entries: Entries,
    depths: Vec<usize>,
    /// By level, the ids that are known so far.
    frames: [Vec<u64>; 2],
    stacks: [Vec<u64>; 2],
    modules: Vec<u64>,
    functions: Vec<u64>,
    files: Vec<u64>,
}

/// The id of a name, which is worked out if it is not `known`.
fn name(entries: &mut Entries, known: &mut u64, text: &str) -> u64 {
    if *known == NONE {
        *known = entries.add(&Name { text: text.into() });
    }
    *known
}

impl<'a> Packer<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut depths: Vec<usize> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            depths.push(node.caller.map_or(1, |caller| depths[caller.index()] + 1));
        }
        let [frames, stacks] =
            [profile.frames.len(), profile.stacks.len()].map(|len| [vec![NONE; len], vec![NONE; len]]);
        let [modules, functions, files] =
            [profile.modules.len(), profile.functions.len(), profile.files.len()].map(|len| vec![NONE; len]);
        Self { profile, entries: Entries::default(), depths, frames, stacks, modules, functions, files }
    }

    /// The count and the weight of each total. Buckets begin with the profile, and the last takes up to half
    /// a bucket more, so that a profile of about a minute has only one.
    fn add_up(&mut self) -> Vec<(Key, [u64; 2])> {
        let (profile, length) = (self.profile, BUCKET * SECOND);
        let last = profile.run.duration_ns.saturating_sub(length / 2) / length;
        let (mut sums, mut all_series) = (FxHashMap::<Key, [u64; 2]>::default(), FxHashMap::default());
        let samples = profile.samples.iter().map(|it| (it, false));
        for (sample, branch) in samples.chain(profile.branches.iter().map(|it| (it, true))) {
            let &Sample { event, thread, end, stack, .. } = sample;
            let (joined, sampled) = (sample.joined > 0, sample.count > 0);
            let series =
                *all_series.entry((event, thread, end, joined, sampled, branch)).or_insert_with(|| {
                    self.entries.add(&Series {
                        event: profile.events[event].name.clone(),
                        unit: word!(profile.events[event].unit),
                        process: profile.threads[thread].process.clone(),
                        thread: profile.threads[thread].name.clone(),
                        ending: end as u8,
                        joined,
                        sampled,
                        branch,
                    })
                });
            let key = [
                (sample.time.saturating_sub(profile.run.start_ns) / length).min(last),
                series,
                self.stack(Some(stack), Level::Functions),
                self.stack(profile.stacks[stack].caller, Level::Exact),
                self.frame(profile.stacks[stack].frame, Level::Exact),
            ];
            let [count, weight] = sums.entry(key).or_default();
            (*count, *weight) = (*count + u64::from(sample.count), weight.saturating_add(sample.weight));
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable();
        sums
    }

    fn stack(&mut self, mut stack: Option<StackId>, level: Level) -> u64 {
        let mut pieces = Vec::new();
        while let Some(piece) = stack.filter(|it| self.stacks[level as usize][it.index()] == NONE) {
            let length = (self.depths[piece.index()] - 1) % PIECE + 1;
            pieces.push((piece, length));
            stack = (0..length).try_fold(piece, |inner, _| self.profile.stacks[inner].caller);
        }
        let mut caller = stack.map_or(NONE, |known| self.stacks[level as usize][known.index()]);
        for (piece, length) in pieces.into_iter().rev() {
            let mut frames: Vec<_> =
                self.profile.walk(piece).take(length).map(|it| self.frame(it, level)).collect();
            frames.reverse();
            caller = self.entries.add(&Stack { caller, frames });
            self.stacks[level as usize][piece.index()] = caller;
        }
        caller
    }

    fn frame(&mut self, id: calor_profile::FrameId, level: Level) -> u64 {
        if self.frames[level as usize][id.index()] == NONE {
            let row = self.frame_row(&self.profile.frames[id], matches!(level, Level::Exact));
            self.frames[level as usize][id.index()] = self.entries.add(&row);
        }
        self.frames[level as usize][id.index()]
    }

    fn frame_row(&mut self, frame: &Frame, is_exact: bool) -> entries::Frame {
        let profile = self.profile;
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
            let (function, file) = (&profile.functions[at.function], at.file.filter(|_| is_exact));
            row.modules.push(self.module(function.module));
            row.functions.push(name(
                &mut self.entries,
                &mut self.functions[at.function.index()],
                &function.name,
            ));
            row.named.push(function.named);
            row.files.push(
                file.map_or(NONE, |it| {
                    name(&mut self.entries, &mut self.files[it.index()], &profile.files[it])
                }),
            );
            row.lines.push(if is_exact { at.line } else { 0 });
        }
        row
    }

    fn module(&mut self, id: calor_profile::ModuleId) -> u64 {
        if self.modules[id.index()] == NONE {
            let module = &self.profile.modules[id];
            self.modules[id.index()] = self.entries.add(&entries::Module {
                kind: word!(module.kind),
                path: module.path.clone(),
                build_id: module.build_id.clone(),
                segments: module.segments.iter().flat_map(|it| [it.offset, it.size, it.address]).collect(),
            });
        }
        self.modules[id.index()]
    }
}
