//! Names the frames of a stored profile again, from symbols that were not at hand when it was recorded.

use calor_binary::{
    Binary, BinarySymbolizer, DebugFileSource, FileOffset, LinkAddress, Locator, intern_locations,
};
use calor_profile::{Frame, Id, Module, ModuleKind, Note, Profile};
use calor_runtime::jit::{GENERATED_MODULE, JitEvents, JitLogs, JitNamer};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;

/// Improves names, and never trades one for a poorer.
pub struct Renamer {
    locator: Locator,
    downloads: Option<Box<dyn DebugFileSource + Send>>,
    symbolizers: FxHashMap<String, Option<BinarySymbolizer>>,
    jit: JitNamer,
    jit_logs: Option<JitLogs>,
    only_from_folders: bool,
    /// Files that were refused and servers that failed.
    pub notes: Vec<Note>,
    /// The paths of the modules in which some frame got a better name.
    pub improved: std::collections::BTreeSet<String>,
}

impl Renamer {
    /// Looks where `locator` does, and then asks `downloads`.
    pub fn new(locator: Locator, downloads: Option<Box<dyn DebugFileSource + Send>>) -> Self {
        Self {
            locator,
            downloads,
            symbolizers: FxHashMap::default(),
            jit: JitNamer::default(),
            jit_logs: None,
            only_from_folders: false,
            notes: Vec::new(),
            improved: [].into(),
        }
    }

    /// Looks for perf maps too, as befits a profile that was made on this machine just now.
    pub fn with_jit_logs(self, jit_logs: Option<JitLogs>) -> Self {
        Self { jit_logs, ..self }
    }

    /// Passes over the modules of which the locator's folders have no file, and so does not read the system's again.
    pub fn only_from_folders(self, only_from_folders: bool) -> Self {
        Self { only_from_folders, ..self }
    }

    /// Renames the frames of `profile` for which more is known now.
    pub fn rename(&mut self, profile: &mut Profile) {
        for module in profile.modules.values() {
            if matches!(module.kind, ModuleKind::Program | ModuleKind::Library)
                && !self.symbolizers.contains_key(&module.build_id)
            {
                let symbolizer =
                    self.find(module).map(|binary| BinarySymbolizer::new(Arc::new(binary), module.name()));
                self.symbolizers.insert(module.build_id.clone(), symbolizer);
            }
        }
        let mut frames: Vec<Frame> = profile.frames.values().cloned().collect();
        let symbolizers: Vec<_> =
            profile.modules.values().map(|m| self.symbolizers.get(&m.build_id)?.as_ref()).collect();
        for frame in &mut frames {
            let module = &profile.modules[frame.module];
            let Some(symbolizer) = symbolizers[frame.module.index()] else { continue };
            // A file that could not be opened at the time left no segments.
            let Some(address) = module
                .address_of(frame.offset)
                .map(LinkAddress)
                .or_else(|| symbolizer.address_of(FileOffset(frame.offset)))
            else {
                continue;
            };
            let (new, old) = (symbolizer.name(address), &frame.locations);
            let old_worth =
                old.first().map(|at| (profile.functions[at.function].named, at.file.is_some(), old.len()));
            if new.first().map(|at| (at.named, at.file.is_some(), new.len())) > old_worth {
                if !self.improved.contains(&module.path) {
                    self.improved.insert(module.path.clone());
                }
                frame.locations = intern_locations(profile, frame.module, &new);
            }
        }
        profile.set_frames(frames);
        self.jit.name(profile, JitEvents { logs: self.jit_logs.clone(), ..JitEvents::default() });
        if self.jit.has_named {
            self.improved.insert(GENERATED_MODULE.into());
        }
        let is_outdated =
            |note: &Note| note.unnamed_module.as_ref().is_some_and(|path| self.improved.contains(path));
        profile.account.notes.retain(|note| !is_outdated(note));
    }

    fn find(&mut self, module: &Module) -> Option<Binary> {
        let build_id = hex::decode(&module.build_id).ok()?;
        if self.only_from_folders {
            self.locator.indexed(&build_id).next()?;
        }
        let mut refused = Vec::new();
        let mut found = self.locator.find(Path::new(&module.path), &build_id, &mut refused);
        // First the debug file, and then the dwz file that it may turn out to need.
        for _ in 0..2 {
            let wanted = match &found {
                Some(binary) if binary.has_dwarf() => binary.missing_shared_file(),
                _ => Some(&build_id[..]).filter(|id| !id.is_empty()),
            };
            let fetched = wanted.and_then(|id| self.downloads.as_mut()?.fetch(id, &mut self.notes));
            let Some(path) = fetched else { break };
            self.locator.add(&path);
            refused.clear();
            found = self.locator.find(Path::new(&module.path), &build_id, &mut refused);
        }
        self.notes.extend(refused.into_iter().chain(found.iter().flat_map(|binary| binary.notes.clone())));
        found
    }
}
