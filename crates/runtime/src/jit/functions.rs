//! Makes functions of the labels in runtimes' logs.

use super::map::ScriptPosition;
use super::script_frame::{Place, ScriptFrame, ScriptFunction};
use super::script_lines::ScriptLines;
use super::{JitCode, Label, SourceMaps, placed_name, script_path};
use crate::{RuntimeWarning, SourceFrame, SourceFunction};
use calor_binary::BoundedCache;
use calor_profile::{Category, Frame, Function, FunctionSource, Location, Module, ModuleKind, Profile};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::rc::Rc;

/// The module of code that belongs to no script.
const NO_SCRIPT: &str = "[JIT code]";
/// Bounds the cache of labels at some tens of megabytes.
const MAX_CACHED: usize = 100_000;
/// Past this many names, each new one is given its place, as if another function had it too.
const MAX_NAMES: usize = 2_000_000;

/// A label as it is shown.
struct LabelledFunction {
    function: SourceFunction,
    tag: Option<Category>,
    /// The script that was run, and the line and the column of the function there. A source map leads from these to
    /// the function's own.
    script: Rc<str>,
    place: Place,
}

pub(super) struct Functions {
    cache: BoundedCache<String, Rc<LabelledFunction>>,
    /// The column of the first function of each name on each line of each script, by a hash of the three. A
    /// function's source has no column, so later ones, as in a minified script, get their place added to their name.
    first_columns: FxHashMap<u64, u32>,
    source_maps: SourceMaps,
    script_lines: ScriptLines,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            cache: BoundedCache::new(MAX_CACHED),
            first_columns: FxHashMap::default(),
            source_maps: SourceMaps::default(),
            script_lines: ScriptLines::default(),
        }
    }
}

impl Functions {
    /// Code is compiled in much the same order in each run, which samples are not taken in.
    pub fn announce(&mut self, label: &str) {
        let Label { name, script, line, column, .. } = Label::parse(label);
        self.is_first(&script_path(script), name, line, column);
    }

    fn is_first(&mut self, script: &str, name: &str, line: u32, column: u32) -> bool {
        if line == 0 || column == 0 {
            return true;
        }
        let key = FxBuildHasher.hash_one((script, name, line));
        if self.first_columns.len() < MAX_NAMES {
            self.first_columns.entry(key).or_insert(column);
        }
        self.first_columns.get(&key) == Some(&column)
    }

    /// The frame of a piece of code, with the function that is inlined there. `position` is in the inner of the two.
    pub fn frame(
        &mut self,
        profile: &mut Profile,
        code: &JitCode,
        inlined: Option<&str>,
        position: Option<ScriptPosition>,
    ) -> Frame {
        let (outer, inner) = (self.labelled(&code.label), inlined.map(|label| self.labelled(label)));
        let line =
            position.and_then(|position| self.line_at(&outer, inner.as_ref().unwrap_or(&outer), position));
        let mut locations = Vec::new();
        for labelled in [&outer].into_iter().chain(&inner) {
            locations.push(intern_location(profile, &labelled.function, labelled.function.first_line));
        }
        if let (Some(line), Some(innermost)) = (line, locations.last_mut()) {
            innermost.line = line;
        }
        if let Some((file, line)) = code.source.as_ref().filter(|_| locations[0].file.is_none()) {
            (locations[0].file, locations[0].line) =
                (Some(profile.files.intern(file.as_str().into())), *line);
        }
        let module = profile.functions[locations[0].function].module;
        Frame { module, offset: 0, locations: locations.into(), tag: outer.tag }
    }

    /// The frame that V8's heap describes.
    pub fn script_frame(&mut self, profile: &mut Profile, frame: &ScriptFrame) -> Frame {
        let mut locations = Vec::new();
        for call in &frame.calls {
            let ScriptFunction { name, script, place } = &*call.function;
            let described = self.describe(name.clone(), script, *place, None);
            let line = call.place.and_then(|place| self.original_line(&described, place));
            let function = &described.function;
            locations.push(intern_location(profile, function, line.unwrap_or(function.first_line)));
        }
        let module = profile.functions[locations[0].function].module;
        Frame { module, offset: 0, locations: locations.into(), tag: Some(frame.category) }
    }

    fn labelled(&mut self, label: &str) -> Rc<LabelledFunction> {
        self.cache.get(label.into()).unwrap_or_else(|| {
            let labelled = Rc::new(self.parse(label));
            self.cache.insert(label.into(), labelled.clone());
            labelled
        })
    }

    /// The line of `inner` at a position in the code of `outer`. `None` unless the script's file is what was run, which
    /// it is not if a loader has rewritten it. That shows where `outer` begins, since V8 tells both the offset of that
    /// and the line and the column.
    fn line_at(
        &mut self,
        outer: &LabelledFunction,
        inner: &LabelledFunction,
        position: ScriptPosition,
    ) -> Option<u32> {
        let starts = self.script_lines.of(&inner.script)?;
        if inner.script != outer.script || starts.place_of(position.entry_offset) != outer.place {
            return None;
        }
        self.original_line(inner, starts.place_of(position.offset))
    }

    /// The line in a function's own file of a place in the script that was run.
    fn original_line(&mut self, labelled: &LabelledFunction, (line, column): Place) -> Option<u32> {
        let LabelledFunction { function, script, .. } = labelled;
        match self.source_maps.original(script, "", line, column) {
            Some(original) => (*original.file == *function.file).then_some(original.line),
            None => (**script == *function.file).then_some(line),
        }
    }

    fn parse(&mut self, label: &str) -> LabelledFunction {
        let label = Label::parse(label);
        self.describe(label.full_name(), label.script, (label.line, label.column), label.tag)
    }

    fn describe(
        &mut self,
        mut name: String,
        script: &str,
        place: Place,
        tag: Option<Category>,
    ) -> LabelledFunction {
        let (mut script, (mut line, mut column)) = (script_path(script).into_owned(), place);
        let script_as_run = script.as_str().into();
        if let Some(original) = self.source_maps.original(&script, &name, line, column) {
            (name, script) = (original.name.unwrap_or(name), original.file);
            (line, column) = (original.line, original.column);
        }
        if name.is_empty() || !self.is_first(&script, &name, line, column) {
            name = placed_name(if name.is_empty() { "(anonymous)" } else { &name }, &script, line, column);
        }
        let function = SourceFunction { name: name.into(), file: script.into(), first_line: line };
        LabelledFunction { function, tag, script: script_as_run, place }
    }

    pub fn take_warnings(&mut self) -> Vec<RuntimeWarning> {
        std::mem::take(&mut self.source_maps.warnings)
    }
}

/// The frame of a function that its runtime has named. Its module, function and file are interned in `profile`.
pub fn source_frame(profile: &mut Profile, frame: &SourceFrame) -> Frame {
    let location = intern_location(profile, &frame.function, frame.line);
    let module = profile.functions[location.function].module;
    Frame { module, offset: 0, locations: [location].into(), tag: Some(frame.category) }
}

fn intern_location(profile: &mut Profile, function: &SourceFunction, line: u32) -> Location {
    let SourceFunction { name, file, first_line } = function;
    let module = profile
        .modules
        .intern(Module::bare(ModuleKind::Anonymous, if file.is_empty() { NO_SCRIPT } else { file }));
    let function = Function::new(module, name.clone(), true);
    if file.is_empty() {
        return Location { function: profile.functions.intern(function), file: None, line: 0 };
    }
    let source = Some(FunctionSource { file: file.clone(), line: *first_line });
    let function = profile.functions.intern(Function { source, ..function });
    Location { function, file: Some(profile.files.intern(file.clone())), line }
}
