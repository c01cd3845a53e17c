//! A filter as tables of one profile's ids, which judge a sample without looking at a name.

use super::events::{EventMap, FilterError};
use super::hide::HiddenFrames;
use super::matching::{FrameMatcher, functions_called};
use super::spec::Filter;
use crate::units::share;
use crate::warning::FilterWarning;
use calor_profile::{Account, Id, Marker, Profile, Sample, StackId};
use std::ops::Range;

pub(super) struct CompiledFilter {
    pub events: EventMap,
    pub hidden: Option<HiddenFrames>,
    threads: Vec<bool>,
    /// For each of the profile's stacks, whether it is kept. `None` if all are.
    stacks: Option<Vec<bool>>,
    /// On the clock of the samples.
    time: Option<Range<u64>>,
    start_ns: u64,
    is_for_branches: bool,
    /// For each recorded event, whether its samples last for their weight.
    is_interval: Vec<bool>,
}

/// The samples and the weight of the first event.
#[derive(Clone, Copy, Default)]
struct FirstEvent {
    samples: u64,
    weight: u64,
}

impl FirstEvent {
    fn add(&mut self, sample: &Sample) {
        if sample.event.is_main() {
            self.samples += u64::from(sample.count);
            self.weight += sample.weight;
        }
    }
}

/// How much a filter has kept of what it has seen.
#[derive(Default)]
pub(super) struct Kept {
    all: FirstEvent,
    kept: FirstEvent,
    has_dropped: bool,
}

impl CompiledFilter {
    pub fn new(filter: &Filter, profile: &Profile) -> Result<Self, FilterError> {
        if filter.branches && profile.branches.is_empty() {
            return Err(FilterError::NoBranches);
        }
        let events = EventMap::new(profile, filter.event.as_deref(), filter.branches)?;
        let hidden = HiddenFrames::of(filter, profile);
        let start_ns = profile.run.start_ns;
        let time = filter.time.map(|time| time.range());
        Ok(Self {
            events,
            stacks: kept_stacks(filter, profile, hidden.as_ref()),
            hidden,
            threads: profile.threads.values().map(|thread| filter.keeps_thread(thread)).collect(),
            time: time.map(|time| start_ns.saturating_add(time.start)..start_ns.saturating_add(time.end)),
            start_ns,
            is_for_branches: filter.branches,
            is_interval: profile.events.values().map(|it| it.is_interval && !filter.branches).collect(),
        })
    }

    /// What a sample becomes, or `None` if it is dropped. Its stack is still the profile's own.
    pub fn pass(&self, recorded: &Sample, tally: &mut Kept) -> Option<Sample> {
        let whole = self.events.convert(recorded)?;
        tally.all.add(&whole);
        let is_kept = self.threads[whole.thread.index()]
            && self.stacks.as_ref().is_none_or(|stacks| stacks[whole.stack.index()]);
        let kept =
            if is_kept { self.part_in_time(whole, self.is_interval[recorded.event.index()]) } else { None };
        tally.has_dropped |= kept.is_none_or(|kept| kept.weight < whole.weight);
        if let Some(kept) = &kept {
            tally.kept.add(kept);
        }
        kept
    }

    /// A wait or a slice that reaches into the range is cut to the part inside it.
    fn part_in_time(&self, sample: Sample, is_interval: bool) -> Option<Sample> {
        let Some(range) = &self.time else { return Some(sample) };
        if is_interval {
            let (from, to) =
                (sample.time.max(range.start), sample.time.saturating_add(sample.weight).min(range.end));
            if from < to {
                return Some(Sample { time: from, weight: to - from, ..sample });
            }
        }
        range.contains(&sample.time.max(self.start_ns)).then_some(sample)
    }

    /// Whether a marker is kept. A span is cut to the range, as the samples that it gives are.
    pub fn pass_marker(&self, marker: &mut Marker) -> bool {
        if let Some(range) = &self.time {
            if marker.time >= range.end || (marker.time < range.start && marker.end() <= range.start) {
                return false;
            }
            marker.clip(range);
        }
        self.threads[marker.thread.index()]
    }

    /// The account of what is left. If samples were dropped, a note says how many remain.
    pub fn account(&self, profile: &Profile, mut tally: Kept) -> Account {
        let mut account = profile.account.clone();
        for unread in std::mem::take(&mut account.unread) {
            let recorded = profile.events.iter().find(|(_, event)| **event == unread.event);
            let converted = recorded.and_then(|(id, _)| self.events.convert_weight(id, unread.weight));
            let Some((event, weight)) = converted else { continue };
            tally.has_dropped = true;
            if event.is_main() && !self.is_for_branches {
                tally.all.samples += unread.samples;
                tally.all.weight += weight;
            }
        }
        // The CPU time was measured for the whole recording, and not for a part of it.
        if tally.has_dropped || !self.events.keeps_cpu_time {
            account.cpu_time_ns = None;
        }
        if tally.has_dropped {
            account.stated_ns.clear();
            account.note(FilterWarning::Kept {
                event: self.events.events.values().next().map_or(String::new(), |event| event.name.clone()),
                samples: tally.kept.samples,
                all_samples: tally.all.samples,
                weight: share(tally.kept.weight, tally.all.weight),
            });
        }
        account
    }
}

/// Patterns see a stack as it was recorded. Names see the function that runs once frames are hidden.
fn kept_stacks(filter: &Filter, profile: &Profile, hidden: Option<&HiddenFrames>) -> Option<Vec<bool>> {
    let mut kept = None;
    let mut require = |test: &dyn Fn(StackId) -> bool| {
        let kept = kept.get_or_insert_with(|| vec![true; profile.stacks.len()]);
        for (index, is_kept) in kept.iter_mut().enumerate() {
            *is_kept = *is_kept && test(StackId::at(index));
        }
    };
    for patterns in [&filter.focus, &filter.root].into_iter().filter(|patterns| !patterns.is_empty()) {
        let matching = FrameMatcher::new(profile, patterns).stacks(profile);
        require(&|stack| matching[stack.index()]);
    }
    if !filter.ignore.is_empty() {
        let matching = FrameMatcher::new(profile, &filter.ignore).stacks(profile);
        require(&|stack| !matching[stack.index()]);
    }
    let tables = hidden.map_or(profile, |hidden| &hidden.tables);
    let shown = |stack: StackId| hidden.map_or(stack, |hidden| hidden.stacks[stack.index()]);
    if !filter.dsos.is_empty() || !filter.funcs.is_empty() {
        let chosen = functions_called(tables, &filter.dsos, &filter.funcs);
        require(&|stack| tables.leaf(shown(stack)).is_some_and(|function| chosen[function.index()]));
    }
    if !filter.from_dsos.is_empty() || !filter.from_funcs.is_empty() {
        let chosen = functions_called(tables, &filter.from_dsos, &filter.from_funcs);
        require(&|branch| {
            let origin = tables.stacks[shown(branch)].caller.and_then(|caller| tables.leaf(caller));
            origin.is_some_and(|function| chosen[function.index()])
        });
    }
    kept
}
