//! The totals of a profile. They can be gathered a segment at a time, in memory that does not grow with
//! the length of the recording.

mod functions;
mod memory;
mod own_tree;

pub use functions::{HotFunction, OwnFunction, UnnamedModule};

use crate::language::Language;
use crate::own::{Charge, OwnCode, OwnCodeFinder};
use crate::processes::ProcessDigest;
use crate::selection::Selection;
use crate::units::share;
use crate::waits::WaitDigest;
use calor_profile::{Account, Event, Id, Profile, Role, Run, StackEnd, Unsampled};
use functions::{FunctionTotals, Segment};
use own_tree::OwnTree;
use std::collections::BTreeMap;

/// What a profile holds, and how complete it is.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    /// What was recorded.
    pub run: Run,
    /// What the recorder missed.
    pub account: Account,
    /// The totals of each event.
    pub events: Vec<EventDigest>,
    /// Samples by how their stacks end.
    pub ends: BTreeMap<StackEnd, u64>,
    /// Samples whose outer frames were inferred.
    pub joined: u64,
    /// The first event by process.
    pub processes: ProcessDigest,
    /// Why threads waited. It is of use only if the profile had each of its samples.
    pub waits: WaitDigest,
    own_code: OwnCodeFinder,
}

/// The totals of one event.
#[derive(Clone, Debug)]
pub struct EventDigest {
    /// What these figures measure.
    pub event: Event,
    /// The number of samples.
    pub samples: u64,
    /// Their weight, and the unsampled weight.
    pub weight: u64,
    /// The unsampled weight by its reason.
    pub unsampled: BTreeMap<Unsampled, u64>,
    /// The weight of the samples by how their stacks end.
    pub ends: BTreeMap<StackEnd, u64>,
    /// The weight of the samples whose outer frames were inferred.
    pub joined: u64,
    functions: FunctionTotals,
    own_tree: OwnTree,
}

impl Digest {
    /// The digest of a whole profile.
    pub fn of(profile: &Profile) -> Self {
        let mut digest = Self::default();
        digest.add(profile);
        digest
    }

    /// Only what [`quality_lines`](crate::quality_lines) needs, which takes far less time. Its lists of hot
    /// functions are not to be used.
    pub fn without_functions(selection: &Selection) -> Self {
        let mut digest = Self::default();
        let weights = digest.add_totals(selection);
        let tables = selection.tables();
        let segment = Segment { tables, languages: Language::of_modules(tables) };
        for (slot, weights) in weights {
            digest.events[slot].functions.add_self_weights(&segment, &weights, |function| !function.named);
        }
        digest
    }

    /// Adds the next segment.
    pub fn add(&mut self, profile: &Profile) {
        self.processes.add(profile);
        let weights = self.add_totals(&Selection::all(profile));
        let segment = Segment { tables: profile, languages: Language::of_modules(profile) };
        let own: OwnCode = self.own_code.find(profile);
        self.waits.add(profile, &own, |wait| Some(*wait));
        let charges: Vec<Charge> = own.charges(profile);
        for (slot, weights) in weights {
            let EventDigest { functions, own_tree, .. } = &mut self.events[slot];
            let mut numbers = functions.add_self_weights(&segment, &weights, |_| true);
            functions.add_charges(&segment, &weights, &charges, &mut numbers);
            own_tree
                .add(profile, &own, weights, |function| functions.number(&segment, function, &mut numbers));
        }
        for gap in &profile.gaps {
            let slot = self.slot(&profile.events[gap.event]);
            let totals = &mut self.events[slot];
            totals.weight += gap.weight;
            *totals.unsampled.entry(gap.reason).or_default() += gap.weight;
            totals.functions.add_gap(gap, &profile.threads[gap.thread].name);
        }
    }

    /// Adds all that is not by function. Returns each event that has samples, with the weight of each stack.
    fn add_totals(&mut self, selection: &Selection) -> Vec<(usize, Vec<u64>)> {
        self.run.clone_from(selection.run());
        self.account.add(selection.account());
        let tables = selection.tables();
        let mut weights: Vec<_> =
            selection.events().values().map(|event| (self.slot(event), Vec::new())).collect();
        // Neighbours mostly agree in these, so the maps are seldom touched.
        let alike = selection.samples().chunk_by(|a, b| (a.event, a.end) == (b.event, b.end));
        for samples in alike {
            let (slot, by_stack) = &mut weights[samples[0].event.index()];
            by_stack.resize(tables.stacks.len(), 0);
            let totals = &mut self.events[*slot];
            let (mut count, mut sampled_weight) = (0, 0);
            for sample in samples {
                by_stack[sample.stack.index()] += sample.weight;
                totals.weight += sample.weight;
                if let Some(reason) = tables.unsampled(sample) {
                    *totals.unsampled.entry(reason).or_default() += sample.weight;
                    continue;
                }
                count += u64::from(sample.count);
                sampled_weight += sample.weight;
                if sample.joined > 0 {
                    self.joined += u64::from(sample.count);
                    totals.joined += sample.weight;
                }
            }
            if count > 0 {
                totals.samples += count;
                *self.ends.entry(samples[0].end).or_default() += count;
                *totals.ends.entry(samples[0].end).or_default() += sampled_weight;
            }
        }
        weights.retain(|(_, by_stack)| !by_stack.is_empty());
        weights
    }

    /// Makes every stack count as one that was recorded without callers, as those of a raw recording are until
    /// it is read.
    pub fn forget_stack_ends(&mut self) {
        let all_ends = self.events.iter_mut().map(|totals| &mut totals.ends);
        for ends in all_ends.chain([&mut self.ends]) {
            *ends = [(StackEnd::LeafOnly, ends.values().sum())].into();
        }
    }

    /// The position of an event's totals, which are added if it is new.
    fn slot(&mut self, event: &Event) -> usize {
        if let Some(slot) = self.events.iter().position(|known| known.event == *event) {
            return slot;
        }
        self.events.push(EventDigest {
            event: event.clone(),
            samples: 0,
            weight: 0,
            unsampled: BTreeMap::new(),
            ends: BTreeMap::new(),
            joined: 0,
            functions: FunctionTotals::default(),
            own_tree: OwnTree::default(),
        });
        self.events.len() - 1
    }

    /// The number of samples of all events.
    pub fn samples(&self) -> u64 {
        self.ends.values().sum()
    }

    /// The share of samples whose stack reaches its root. With no samples, none was cut.
    pub fn complete_stacks(&self) -> f64 {
        1.0 - share(self.samples() - self.ends.get(&StackEnd::Root).unwrap_or(&0), self.samples())
    }

    /// The reasons why stacks were cut, with their numbers of samples.
    pub fn cuts(&self) -> impl Iterator<Item = (StackEnd, u64)> {
        self.ends.iter().filter(|(end, _)| end.is_cut()).map(|(&end, &count)| (end, count))
    }

    /// The totals of the event that is shown unless another is chosen.
    pub fn main_event(&self) -> Option<&EventDigest> {
        self.events.first()
    }

    /// The share of the CPU time that samples stand for, if that was measured.
    pub fn coverage(&self) -> Option<f64> {
        let (totals, time) = (self.main_event()?, self.account.cpu_time_ns?);
        if !matches!(totals.event.role, Role::Cpu | Role::Wall) {
            None
        } else if totals.weight > 0 {
            Some(1.0 - share(totals.unsampled.values().sum(), totals.weight))
        } else {
            (time > 0).then_some(0.0)
        }
    }
}

impl EventDigest {
    /// The weight that samples stand for.
    pub fn sampled(&self) -> u64 {
        self.ends.values().sum()
    }

    /// The share of the sampled weight whose stack reaches its root. With no samples, none was cut.
    pub fn complete_stacks(&self) -> f64 {
        1.0 - share(self.sampled() - self.ends.get(&StackEnd::Root).unwrap_or(&0), self.sampled())
    }

    /// The reasons why stacks were cut, with their weights.
    pub fn cuts(&self) -> impl Iterator<Item = (StackEnd, u64)> {
        self.ends.iter().filter(|(end, _)| end.is_cut()).map(|(&end, &weight)| (end, weight))
    }

    /// The functions by falling self weight.
    pub fn hottest(&self) -> Vec<HotFunction<'_>> {
        self.functions.hottest()
    }

    /// The functions of own code by the falling weight that is charged to them, as `report --own` has them.
    pub fn own_functions(&self) -> Vec<OwnFunction<'_>> {
        self.functions.own_functions()
    }

    /// The weight of the samples that ran code, and had no own code on their stacks.
    pub fn without_own_code(&self) -> u64 {
        self.functions.without_own_code()
    }

    /// The few large parts that own code divides into, each with the weight of all that it calls. They are the
    /// answer where no one function stands out, as in a compiler.
    pub fn largest_parts(&self) -> Vec<HotFunction<'_>> {
        self.functions.named(self.own_tree.largest_parts())
    }

    /// The modules by falling weight without names.
    pub fn unnamed(&self) -> Vec<UnnamedModule<'_>> {
        self.functions.unnamed()
    }
}
