//! The weights of one event by function, across segments whose ids mean nothing to each other.

use crate::language::Language;
use crate::names::{NameAndSource, qualified_names};
use crate::own::{Charge, OwnDetails};
use calor_profile::{Function, FunctionId, FunctionSource, Gap, Id, Module, ModuleKind, Profile, Synthetic};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// A function and a weight.
#[derive(Clone, Debug)]
pub struct HotFunction<'a> {
    /// The module that holds it.
    pub module: &'a Module,
    /// Its name, with its source where another function of the module has that name.
    pub name: Arc<str>,
    /// Its self weight, unless the list that it is from says otherwise.
    pub weight: u64,
}

/// A function of own code.
#[derive(Clone, Debug)]
pub struct OwnFunction<'a> {
    /// The function, with the weight that is charged to it.
    pub function: HotFunction<'a>,
    /// Where in it that weight is, and what it was calling.
    pub details: OwnDetails,
    /// The language of its module.
    pub language: Language,
}

/// A module in which samples have no function name.
#[derive(Clone, Copy, Debug)]
pub struct UnnamedModule<'a> {
    /// The program or library whose code lacks names.
    pub module: &'a Module,
    /// The self weight of its nameless functions.
    pub weight: u64,
    language: Language,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Identity {
    module: usize,
    name: Arc<str>,
    named: bool,
    source: Option<FunctionSource>,
}

#[derive(Clone, Debug)]
struct Entry {
    identity: Identity,
    self_weight: u64,
    /// What is charged to it as own code.
    charged: Option<Box<OwnDetails>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FunctionTotals {
    modules: Vec<(Module, Language)>,
    module_numbers: FxHashMap<Module, usize>,
    entries: Vec<Entry>,
    numbers: FxHashMap<Identity, usize>,
}

/// One segment, with what has been worked out about it for all its events.
pub(super) struct Segment<'a> {
    pub tables: &'a Profile,
    pub languages: Vec<Language>,
}

/// The numbers that one segment's modules and functions have been given so far.
pub(super) struct SegmentNumbers {
    modules: Vec<Option<usize>>,
    functions: Vec<Option<usize>>,
}

impl FunctionTotals {
    fn module_number(&mut self, module: &Module, language: Language) -> usize {
        let number = self.module_numbers.get(module).copied().unwrap_or_else(|| {
            self.module_numbers.insert(module.clone(), self.modules.len());
            self.modules.push((module.clone(), language));
            self.modules.len() - 1
        });
        self.modules[number].1 = language.max(self.modules[number].1);
        number
    }

    fn entry_number(&mut self, identity: Identity) -> usize {
        *self.numbers.entry(identity).or_insert_with_key(|identity| {
            self.entries.push(Entry { identity: identity.clone(), self_weight: 0, charged: None });
            self.entries.len() - 1
        })
    }

    /// The number that a segment's function has in every segment.
    pub fn number(&mut self, segment: &Segment, id: FunctionId, known: &mut SegmentNumbers) -> usize {
        if let Some(number) = known.functions[id.index()] {
            return number;
        }
        let Function { module, name, named, source } = segment.tables.functions[id].clone();
        let module = *known.modules[module.index()].get_or_insert_with(|| {
            self.module_number(&segment.tables.modules[module], segment.languages[module.index()])
        });
        *known.functions[id.index()].insert(self.entry_number(Identity { module, name, named, source }))
    }

    /// Adds the weight of each stack to its running function, if that `is_wanted`.
    pub fn add_self_weights(
        &mut self,
        segment: &Segment,
        by_stack: &[u64],
        is_wanted: impl Fn(&Function) -> bool,
    ) -> SegmentNumbers {
        let tables = segment.tables;
        let mut by_frame = vec![0; tables.frames.len()];
        for (node, weight) in tables.stacks.values().zip(by_stack) {
            by_frame[node.frame.index()] += weight;
        }
        let mut known = SegmentNumbers {
            modules: vec![None; tables.modules.len()],
            functions: vec![None; tables.functions.len()],
        };
        for (frame, weight) in tables.frames.values().zip(by_frame).filter(|&(_, weight)| weight > 0) {
            if let Some(leaf) = frame.locations.last().filter(|at| is_wanted(&tables.functions[at.function]))
            {
                let number = self.number(segment, leaf.function, &mut known);
                self.entries[number].self_weight += weight;
            }
        }
        known
    }

    /// Adds the weight of each stack to its innermost own function.
    pub fn add_charges(
        &mut self,
        segment: &Segment,
        by_stack: &[u64],
        charges: &[Charge],
        known: &mut SegmentNumbers,
    ) {
        let mut sums = FxHashMap::<_, u64>::default();
        for (charge, &weight) in charges.iter().zip(by_stack).filter(|&(_, &weight)| weight > 0) {
            if let Some(at) = charge.own {
                *sums.entry((at, charge.callee)).or_default() += weight;
            }
        }
        for ((at, callee), weight) in sums {
            let number = self.number(segment, at.function, known);
            self.entries[number].charged.get_or_insert_default().add(segment.tables, &at, callee, weight);
        }
    }

    pub fn add_gap(&mut self, gap: &Gap, thread_name: &str) {
        let module =
            self.module_number(&Module::synthetic(Synthetic::Unsampled(gap.reason)), Language::default());
        let number =
            self.entry_number(Identity { module, name: thread_name.into(), named: true, source: None });
        self.entries[number].self_weight += gap.weight;
    }

    /// The functions of these numbers, each with its weight.
    pub fn named(&self, weights: impl IntoIterator<Item = (usize, u64)>) -> Vec<HotFunction<'_>> {
        let module = |entry: &Entry| &self.modules[entry.identity.module].0;
        let qualified = qualified_names(self.entries.iter().map(|entry| NameAndSource {
            module: module(entry).name(),
            name: &entry.identity.name,
            source: entry.identity.source.as_ref(),
        }));
        let named = weights.into_iter().map(|(number, weight)| {
            let entry = &self.entries[number];
            let name = qualified.get(&number).unwrap_or(&entry.identity.name).clone();
            HotFunction { module: module(entry), name, weight }
        });
        named.collect()
    }

    pub fn hottest(&self) -> Vec<HotFunction<'_>> {
        let weights = self.entries.iter().map(|entry| entry.self_weight).enumerate();
        let mut all = self.named(weights.filter(|&(_, weight)| weight > 0));
        all.sort_by(|a, b| (Reverse(a.weight), &a.name).cmp(&(Reverse(b.weight), &b.name)));
        all
    }

    pub fn own_functions(&self) -> Vec<OwnFunction<'_>> {
        let charged =
            || self.entries.iter().enumerate().filter_map(|(at, it)| Some((at, it.charged.as_deref()?)));
        let functions = self.named(charged().map(|(number, details)| (number, details.weight())));
        let mut all = Vec::new();
        for (function, (number, details)) in functions.into_iter().zip(charged()) {
            let language = self.modules[self.entries[number].identity.module].1;
            all.push(OwnFunction { function, details: details.clone(), language });
        }
        all.sort_by_key(|own| (Reverse(own.function.weight), own.function.name.clone()));
        all
    }

    pub fn without_own_code(&self) -> u64 {
        let is_code = |entry: &&Entry| !self.modules[entry.identity.module].0.kind.is_synthetic();
        let in_code: u64 = self.entries.iter().filter(is_code).map(|entry| entry.self_weight).sum();
        let charged =
            self.entries.iter().filter_map(|entry| entry.charged.as_deref()).map(OwnDetails::weight);
        in_code.saturating_sub(charged.sum())
    }

    pub fn unnamed(&self) -> Vec<UnnamedModule<'_>> {
        let mut all: Vec<_> = self
            .modules
            .iter()
            .map(|(module, language)| UnnamedModule { module, weight: 0, language: *language })
            .collect();
        for entry in self.entries.iter().filter(|entry| !entry.identity.named) {
            all[entry.identity.module].weight += entry.self_weight;
        }
        all.retain(|unnamed| unnamed.weight > 0);
        all.sort_by_key(|unnamed| (Reverse(unnamed.weight), &unnamed.module.path));
        all
    }
}

/// Whether a binary came with the system's packages.
fn is_packaged(module: &Module) -> bool {
    ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|folder| module.path.starts_with(folder))
        && !module.path.starts_with("/usr/local/")
}

impl OwnFunction<'_> {
    /// How to get its source lines, if it lacks them and the user builds its binary.
    pub fn debug_info_hint(&self) -> Option<&'static str> {
        let module = self.function.module;
        let is_built_here = matches!(module.kind, ModuleKind::Program | ModuleKind::Library)
            && !module.segments.is_empty()
            && !is_packaged(module);
        (is_built_here && self.details.line().is_none()).then(|| self.language.debug_info_hint())
    }
}

impl UnnamedModule<'_> {
    /// What would give the module names.
    pub fn hint(&self) -> &'static str {
        match (self.module.kind, &*self.module.path) {
            (ModuleKind::Kernel, _) => "set kernel.kptr_restrict to 0 or run as root, and record again",
            (_, "[unknown]") => "the recording does not say what code was there",
            (_, "[interpreted JS]") => {
                "Calor could not read that Node's memory in time; add --node-inspector to an attach, or --node-agent-everywhere to a launch"
            }
            (ModuleKind::Anonymous, _) => {
                "it was made at run time, and was either freed before Calor read it or not listed in a perf map or a jitdump"
            }
            (_, "[vdso]") => "the kernel's debug package has its symbols",
            _ if is_packaged(self.module) && !self.module.build_id.is_empty() => {
                "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS, then run `calor symbolize`"
            }
            (_, path) if path.contains("/Microsoft.NETCore.App/") => {
                "it is .NET's own; get its debug file with `dotnet-symbol`, and run `calor symbolize --symbol-dir DIR`"
            }
            _ if self.module.build_id.is_empty() || self.language != Language::C => {
                self.language.symbols_hint()
            }
            _ => {
                "rebuild it without stripping, or run `calor symbolize --symbol-dir DIR` with its debug file"
            }
        }
    }
}
