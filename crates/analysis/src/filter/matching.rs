//! Which functions and frames a filter's names and patterns stand for. Whatever a report shows will match.

use crate::names::{FunctionNames, short_name};
use calor_profile::{Id, Location, Module, Profile};
use regex::Regex;

/// Tells whether a location's function, source file or module matches one of some patterns, as pprof does.
pub(super) struct FrameMatcher {
    functions: Vec<bool>,
    files: Vec<bool>,
}

impl FrameMatcher {
    pub fn new(profile: &Profile, patterns: &[Regex]) -> Self {
        let matches = |text: &str| patterns.iter().any(|pattern| pattern.is_match(text));
        let matches_path = |path: &str| matches(path) || path.rsplit('/').next().is_some_and(matches);
        let modules: Vec<_> = profile.modules.values().map(|module| matches_path(&module.path)).collect();
        let names = FunctionNames::of(profile);
        let mut functions = Vec::with_capacity(profile.functions.len());
        for (id, function) in profile.functions.iter() {
            let shown = short_name(names.get(id));
            functions.push(
                modules[function.module.index()]
                    || matches(&function.name)
                    || *shown != *function.name && matches(&shown)
                    || function.source.as_ref().is_some_and(|source| matches_path(&source.file)),
            );
        }
        Self { functions, files: profile.files.values().map(|path| matches_path(path)).collect() }
    }

    pub fn matches(&self, at: &Location) -> bool {
        self.functions[at.function.index()] || at.file.is_some_and(|file| self.files[file.index()])
    }

    pub fn matches_anything(&self) -> bool {
        self.functions.contains(&true) || self.files.contains(&true)
    }

    /// For each function, whether one of its locations matches.
    pub fn functions(&self, profile: &Profile) -> Vec<bool> {
        let mut functions = self.functions.clone();
        for at in profile.frames.values().flat_map(|frame| frame.locations.iter()) {
            functions[at.function.index()] |= self.matches(at);
        }
        functions
    }

    /// For each stack, whether one of its frames matches.
    pub fn stacks(&self, profile: &Profile) -> Vec<bool> {
        let frames: Vec<_> =
            profile.frames.values().map(|frame| frame.locations.iter().any(|at| self.matches(at))).collect();
        let mut stacks: Vec<bool> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            stacks.push(frames[node.frame.index()] || node.caller.is_some_and(|it| stacks[it.index()]));
        }
        stacks
    }
}

/// A module answers to its path, to its file name, and as a library to that name without `.so` and the version.
pub(super) fn is_module_called(module: &Module, wanted: &str) -> bool {
    let name = module.name();
    let is_stem = |rest: &str| rest.starts_with(".so") || wanted.ends_with(".so") && rest.starts_with('.');
    wanted == module.path || wanted == name || name.strip_prefix(wanted).is_some_and(is_stem)
}

/// For each function, whether it has one of `names` and is in one of `modules`. An empty list allows all.
pub(super) fn functions_called(profile: &Profile, modules: &[String], names: &[String]) -> Vec<bool> {
    let mut chosen = vec![names.is_empty(); profile.functions.len()];
    let function_names = FunctionNames::of(profile);
    for name in names {
        for function in function_names.find(name).functions {
            chosen[function.index()] = true;
        }
    }
    if !modules.is_empty() {
        let is_chosen = |module: &Module| modules.iter().any(|name| is_module_called(module, name));
        let modules: Vec<_> = profile.modules.values().map(is_chosen).collect();
        for (id, function) in profile.functions.iter() {
            chosen[id.index()] &= modules[function.module.index()];
        }
    }
    chosen
}
