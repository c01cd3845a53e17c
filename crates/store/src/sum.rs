//! Segments added together.

use calor_profile::{Detail, EventId, Gap, Profile, ThreadId, ThreadMerger, Totals, Unsampled};
use rustc_hash::FxHashMap;

/// Adds a segment to the earlier ones. Its run replaces theirs.
pub(crate) fn append(profile: &mut Profile, segment: Profile, absorb: fn(&mut Profile, &Profile)) {
    if *profile == Profile::default() {
        *profile = segment;
        return;
    }
    absorb(profile, &segment);
    profile.account.add(&segment.account);
    profile.run = segment.run;
}

/// What keeps gaps apart in totals.
#[derive(PartialEq, Eq, Hash)]
struct GapKey {
    event: EventId,
    thread: ThreadId,
    reason: Unsampled,
    cpu: u32,
}

/// The sum of segments that were decoded at one detail. Below [`Detail::Samples`], its size follows the number
/// of distinct stacks and threads, and not the number of segments.
pub(crate) struct Sum {
    detail: Detail,
    profile: Profile,
    totals: Totals,
    merger: ThreadMerger,
    gaps: Vec<Gap>,
    gap_positions: FxHashMap<GapKey, usize>,
    pub segments: usize,
}

impl Sum {
    pub fn new(detail: Detail) -> Self {
        let (profile, totals, merger, gaps, gap_positions) = Default::default();
        Self { detail, profile, totals, merger, gaps, gap_positions, segments: 0 }
    }

    pub fn add(&mut self, segment: Profile) {
        append(&mut self.profile, segment, Profile::absorb);
        self.segments += 1;
        if self.detail == Detail::Samples {
            return;
        }
        for mut sample in self.profile.samples.drain(..) {
            // Each process has a peak of its own, which a merge of two files must tell from the others.
            if self.detail == Detail::Summary && self.profile.run.memory_recording.is_none() {
                sample = self.merger.merge(&self.profile.threads, sample);
            }
            self.totals.add(sample);
        }
        for gap in std::mem::take(&mut self.profile.gaps) {
            self.add_gap(gap);
        }
    }

    fn add_gap(&mut self, gap: Gap) {
        let Gap { event, thread, reason, cpu, .. } = gap;
        let position =
            self.gap_positions.entry(GapKey { event, thread, reason, cpu }).or_insert(self.gaps.len());
        if let Some(known) = self.gaps.get_mut(*position)
            && let Some(weight) = known.weight.checked_add(gap.weight)
        {
            *known = Gap { weight, from: known.from.min(gap.from), to: known.to.max(gap.to), ..gap };
        } else {
            *position = self.gaps.len();
            self.gaps.push(gap);
        }
    }

    /// About how many bytes of memory it takes, with its hash indexes and names of a usual length.
    pub fn memory(&self) -> usize {
        let profile = &self.profile;
        let rows = self.totals.rows().len();
        let small_rows = profile.frames.len() + profile.markers.len() + self.gaps.len();
        let named_rows = profile.functions.len() + profile.threads.len() + profile.modules.len();
        32 * profile.stacks.len() + 56 * rows + 96 * small_rows + 192 * (named_rows + profile.processes.len())
    }

    /// The sum, with its gaps in their own table.
    pub fn into_profile(mut self) -> Profile {
        if self.detail < Detail::Samples {
            self.profile.samples = self.totals.into_rows();
            self.profile.gaps = self.gaps;
        }
        self.profile
    }
}
