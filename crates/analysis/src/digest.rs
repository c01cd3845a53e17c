//! The totals of a profile. They can be gathered a segment at a time, in memory that does not grow with
//! the length of the recording.

use crate::share;
use calor_profile::{
    Account, Event, Id, Module, ModuleKind, OFF_CPU, Profile, Run, StackEnd, Unit, Unsampled,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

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
}

/// The totals of one event.
#[derive(Clone, Debug)]
pub struct EventDigest {
    /// The event.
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
    modules: FxHashSet<Arc<Module>>,
    own: FxHashMap<(Arc<Module>, Arc<str>, bool), u64>,
}

/// A function and its self weight.
#[derive(Clone, Copy, Debug)]
pub struct Hot<'a> {
    /// Its module.
    pub module: &'a Module,
    /// Its name.
    pub name: &'a str,
    /// Its self weight.
    pub weight: u64,
}

/// A module in which samples have no function name.
#[derive(Clone, Copy, Debug)]
pub struct Unnamed<'a> {
    /// The module.
    pub module: &'a Module,
    /// The self weight of its nameless functions.
    pub weight: u64,
}

impl Digest {
    /// The digest of a whole profile.
    pub fn of(profile: &Profile) -> Self {
        let mut digest = Self::default();
        digest.add(profile);
        digest
    }

    /// Adds the next segment.
    pub fn add(&mut self, profile: &Profile) {
        self.run.clone_from(&profile.run);
        self.account.add(&profile.account);
        let mut leaves = FxHashMap::<_, u64>::default();
        let slots: Vec<_> = profile.events.values().map(|event| self.slot(event)).collect();
        for sample in &profile.samples {
            let (slot, count) = (slots[sample.event.index()], u64::from(sample.count));
            let totals = &mut self.events[slot];
            totals.samples += count;
            totals.weight += sample.weight;
            *leaves.entry((slot, profile.leaf(sample.stack))).or_default() += sample.weight;
            if let Some(reason) = profile.unsampled(sample) {
                *totals.unsampled.entry(reason).or_default() += sample.weight;
                continue;
            }
            *self.ends.entry(sample.end).or_default() += count;
            *totals.ends.entry(sample.end).or_default() += sample.weight;
            if sample.joined > 0 {
                self.joined += count;
                totals.joined += sample.weight;
            }
        }
        for ((slot, leaf), weight) in leaves {
            let Some(leaf) = leaf else { continue };
            let function = &profile.functions[leaf];
            let module = &profile.modules[function.module];
            self.events[slot].add_leaf(module, function.name.clone(), function.named, weight);
        }
        for gap in &profile.gaps {
            let totals = &mut self.events[slots[gap.event.index()]];
            totals.weight += gap.weight;
            *totals.unsampled.entry(gap.reason).or_default() += gap.weight;
            let module = Module::bare(ModuleKind::Synthetic, gap.reason.label());
            totals.add_leaf(&module, profile.threads[gap.thread].name.as_str().into(), true, gap.weight);
        }
    }

    /// Makes every stack count as one that was recorded without callers, as those of a raw recording are until
    /// it is read.
    pub fn forget_stack_ends(&mut self) {
        let all_ends = self.events.iter_mut().map(|totals| &mut totals.ends);
        for ends in all_ends.chain([&mut self.ends]) {
            *ends = [(StackEnd::LeafOnly, ends.values().sum())].into();
        }
    }

    fn slot(&mut self, event: &Event) -> usize {
        self.events.iter().position(|known| known.event == *event).unwrap_or_else(|| {
            self.events.push(EventDigest {
                event: event.clone(),
                samples: 0,
                weight: 0,
                unsampled: BTreeMap::new(),
                ends: BTreeMap::new(),
                joined: 0,
                modules: FxHashSet::default(),
                own: FxHashMap::default(),
            });
            self.events.len() - 1
        })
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

    /// The share of the CPU time that samples stand for, if that was measured.
    pub fn coverage(&self) -> Option<f64> {
        let (event, time) = self.events.first().zip(self.account.cpu_time_ns)?;
        let is_time = matches!(event.event.unit, Unit::Nanoseconds | Unit::Cycles);
        (is_time && event.event.name != OFF_CPU && (time > 0 || event.weight > 0)).then(|| {
            match event.weight {
                0 => 0.0,
                weight => 1.0 - share(event.unsampled.values().sum(), weight),
            }
        })
    }
}

impl EventDigest {
    fn add_leaf(&mut self, module: &Module, name: Arc<str>, named: bool, weight: u64) {
        let module = self.modules.get(module).cloned().unwrap_or_else(|| Arc::new(module.clone()));
        self.modules.insert(module.clone());
        *self.own.entry((module, name, named)).or_default() += weight;
    }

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
    pub fn hottest(&self) -> Vec<Hot<'_>> {
        let mut all: Vec<_> =
            self.own.iter().map(|((module, name, _), &weight)| Hot { module, name, weight }).collect();
        all.sort_unstable_by_key(|hot| (Reverse(hot.weight), hot.name));
        all
    }

    /// The modules by falling weight without names.
    pub fn unnamed(&self) -> Vec<Unnamed<'_>> {
        let mut weights = FxHashMap::<&Module, u64>::default();
        for ((module, ..), weight) in self.own.iter().filter(|((_, _, named), _)| !named) {
            *weights.entry(module).or_default() += weight;
        }
        let mut all: Vec<_> =
            weights.into_iter().map(|(module, weight)| Unnamed { module, weight }).collect();
        all.sort_unstable_by_key(|unnamed| (Reverse(unnamed.weight), &unnamed.module.path));
        all
    }
}

impl Unnamed<'_> {
    /// What would give the module names.
    pub fn cure(&self) -> &'static str {
        let path = &self.module.path;
        let is_packaged = ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|folder| path.starts_with(folder));
        match self.module.kind {
            ModuleKind::Kernel => "set kernel.kptr_restrict to 0 or run as root, and record again",
            _ if path == "[unknown]" => "the recording does not say what code was there",
            _ if path == "[interpreted JS]" => {
                "Calor's agent was not in that Node; add --node-inspector to an attach, or --node-agent-everywhere to a launch. Node's permission model keeps it out"
            }
            ModuleKind::Anonymous => {
                "it was made at run time; have the runtime write a perf map or a jitdump"
            }
            _ if path == "[vdso]" => "the kernel's debug package has its symbols",
            _ if self.module.build_id.is_empty() => {
                "rebuild it with -g and without stripping, and record again"
            }
            _ if is_packaged && !path.starts_with("/usr/local/") => {
                "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS, then run `calor symbolize`"
            }
            _ => {
                "rebuild it without stripping, or run `calor symbolize --symbol-dir DIR` with its debug file"
            }
        }
    }
}
