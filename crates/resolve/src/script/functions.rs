//! Makes functions of the labels in runtimes' logs.

use calor_binary::jit::{Code, Label, SourceMaps, placed_name, script_path};
use calor_profile::{Category, Frame, Function, Location, Module, ModuleKind, Profile};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// The module of code that belongs to no script.
const NO_SCRIPT: &str = "[JIT code]";
/// Bounds the cache of labels at some tens of megabytes.
const MAX_CACHED: usize = 100_000;
/// Past this many names, each new one is given its place, as if another function had it too.
const MAX_NAMES: usize = 2_000_000;

struct Named {
    name: Arc<str>,
    script: Arc<str>,
    line: u32,
    tag: Option<Category>,
}

#[derive(Default)]
pub(super) struct Functions {
    cache: FxHashMap<String, Named>,
    /// The place of the first function of each name in each script, by a hash of the two. It keeps the name
    /// as it is, and later ones get their place added.
    firsts: FxHashMap<u64, (u32, u32)>,
    source_maps: SourceMaps,
}

impl Functions {
    /// Code is compiled in much the same order in each run, which samples are not taken in.
    pub fn announce(&mut self, label: &str) {
        let Label { name, script, line, column, .. } = Label::parse(label);
        self.is_first(&script_path(script), name, (line, column));
    }

    fn is_first(&mut self, script: &str, name: &str, place: (u32, u32)) -> bool {
        let key = FxBuildHasher.hash_one((script, name));
        if place.0 > 0 && self.firsts.len() < MAX_NAMES {
            self.firsts.entry(key).or_insert(place);
        }
        place.0 == 0 || self.firsts.get(&key) == Some(&place)
    }

    /// The frame of a piece of code, with the function that is inlined there.
    pub fn frame(&mut self, profile: &mut Profile, code: &Code, inlined: Option<&str>) -> Frame {
        let (mut outer, tag) = self.location(profile, &code.label);
        if let Some((file, line)) = code.source.as_ref().filter(|_| outer.file.is_none()) {
            (outer.file, outer.line) = (Some(profile.files.intern(file.as_str().into())), *line);
        }
        let inner = inlined.map(|label| self.location(profile, label).0);
        let module = profile.functions[outer.function].module;
        Frame { module, offset: 0, locations: [outer].into_iter().chain(inner).collect(), tag }
    }

    fn location(&mut self, profile: &mut Profile, label: &str) -> (Location, Option<Category>) {
        if !self.cache.contains_key(label) {
            if self.cache.len() >= MAX_CACHED {
                self.cache.clear();
            }
            let named = self.named(label);
            self.cache.insert(label.into(), named);
        }
        let Named { name, script, line, tag } = &self.cache[label];
        let path = if script.is_empty() { NO_SCRIPT } else { script };
        let module = profile.modules.intern(Module::bare(ModuleKind::Anonymous, path));
        let function = profile.functions.intern(Function::new(module, name.clone(), true));
        let file = (!script.is_empty()).then(|| profile.files.intern(script.clone()));
        (Location { function, file, line: if file.is_some() { *line } else { 0 } }, *tag)
    }

    fn named(&mut self, label: &str) -> Named {
        let Label { around: [before, after], name, script, mut line, mut column, tag, .. } =
            Label::parse(label);
        let (mut name, mut script) = (format!("{before}{name}{after}"), script_path(script).into_owned());
        if let Some(original) = self.source_maps.original(&script, &name, line, column) {
            (name, script) = (original.name.unwrap_or(name), original.file);
            (line, column) = (original.line, original.column);
        }
        if name.is_empty() || !self.is_first(&script, &name, (line, column)) {
            name = placed_name(if name.is_empty() { "(anonymous)" } else { &name }, &script, line, column);
        }
        Named { name: name.into(), script: script.into(), line, tag }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.source_maps.notes)
    }
}
