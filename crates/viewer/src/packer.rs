//! Gathers a long recording for the page a segment at a time, without holding its samples as they are.

use crate::timeline::Timeline;
use calor_profile::{Account, Id, Profile, Run, Sample, StackId, Table, Totals};
use rustc_hash::FxHashMap;

/// The segments of a profile so far.
#[derive(Default)]
pub struct ProfilePacker {
    /// The tables of all segments, and no samples.
    profile: Profile,
    timeline: Timeline,
}

/// A profile whose samples are packed. [`Side::packed`](crate::Side::packed) shows it.
pub struct PackedProfile {
    /// Its samples are totals by thread and stack, without addresses, which are enough for the summary.
    pub(crate) profile: Profile,
    pub(crate) timeline: Timeline,
    /// The names of the files that it was read from. They are its title if it does not say what was run.
    pub file_names: Vec<String>,
}

impl PackedProfile {
    /// What was recorded.
    pub fn run(&self) -> &Run {
        &self.profile.run
    }
}

impl ProfilePacker {
    /// Adds the next segment, which has each of its samples and shows its gaps.
    pub fn add(&mut self, segment: Profile) {
        if self.profile.threads.is_empty() && self.profile.events.is_empty() {
            self.profile = segment;
        } else {
            self.profile.absorb(&segment);
        }
        self.timeline.add(&std::mem::take(&mut self.profile.samples));
        // The page shows neither.
        self.profile.branches.clear();
        self.profile.fields = Default::default();
    }

    /// `run` and `account` are those of the whole recording.
    pub fn finish(self, run: Run, account: Account) -> PackedProfile {
        let Self { mut profile, timeline } = self;
        // No stack is added from here on, and their hash index takes twice the memory that they do.
        profile.stacks = Table::from_distinct(profile.stacks.into_values());
        let representatives = representative_stacks(&profile);
        let mut totals = Totals::default();
        for sample in timeline.samples() {
            totals.add(Sample { stack: representatives[sample.stack.index()], ..sample });
        }
        PackedProfile {
            profile: Profile { run, account, samples: totals.into_rows(), ..profile },
            timeline,
            file_names: Vec::new(),
        }
    }
}

/// For each stack, the first that has the same functions, lines and tags, whatever its addresses.
fn representative_stacks(profile: &Profile) -> Vec<StackId> {
    let mut first_frames = FxHashMap::default();
    let mut frames = Vec::with_capacity(profile.frames.len());
    for (id, frame) in profile.frames.iter() {
        frames.push(*first_frames.entry((frame.module, frame.tag, &frame.locations)).or_insert(id));
    }
    let mut first_stacks = FxHashMap::default();
    let mut stacks: Vec<StackId> = Vec::with_capacity(profile.stacks.len());
    for (id, node) in profile.stacks.iter() {
        let caller = node.caller.map(|caller| stacks[caller.index()]);
        stacks.push(*first_stacks.entry((caller, frames[node.frame.index()])).or_insert(id));
    }
    stacks
}
