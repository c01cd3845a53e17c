//! Gives the frames of a segment their names and lines, as they come.

use crate::accounting;
use crate::module::{LoadedModule, ModuleKey};
use crate::segment::{NewFrame, NewFrames, UnnamedSegment};
use crate::source_frames::NamedFrame;
use crate::warning::ResolveWarning;
use calor_binary::{BoundedCache, ModuleNamer, Named, RunningKernel, intern_locations};
use calor_profile::{Frame, Location, Module, ModuleId, ModuleKind, Profile, Table};
use calor_runtime::jit::{JitNamer, source_frame};
use calor_unwind::FileOffset;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::sync::Arc;

/// Bounds the cache of named addresses at about 12 MB.
const MAX_CACHED: usize = 112_000;

type LazyKernel = LazyCell<RunningKernel, Box<dyn FnOnce() -> RunningKernel>>;

/// Makes profiles of what a [`Resolver`](crate::Resolver) hands over.
pub struct Namer {
    kernel: LazyKernel,
    namers: FxHashMap<ModuleKey, (Arc<LoadedModule>, ModuleNamer)>,
    cache: BoundedCache<(ModuleKey, FileOffset), Arc<[Named]>>,
    /// The tables of the segment in progress.
    tables: Profile,
    modules: FxHashMap<ModuleKey, ModuleId>,
    frames: Vec<Frame>,
    jit: JitNamer,
}

impl Namer {
    /// `kernel` is called when the first kernel frame arrives.
    pub fn new(kernel: impl FnOnce() -> RunningKernel + 'static) -> Self {
        Self {
            kernel: LazyCell::new(Box::new(kernel)),
            namers: FxHashMap::default(),
            cache: BoundedCache::new(MAX_CACHED),
            tables: Profile::default(),
            modules: FxHashMap::default(),
            frames: Vec::new(),
            jit: JitNamer::default(),
        }
    }

    /// Names the next frames of the segment in progress.
    pub fn extend(&mut self, frames: NewFrames) {
        // Binaries first: the kernel's symbols may still be loading on another thread.
        let mut modules = FxHashMap::default();
        for frame in &frames.0 {
            if let NewFrame::InModule(module, _) = frame {
                modules.insert(module.key, module);
            }
        }
        for module in modules.into_values() {
            self.open(module);
        }
        for frame in frames.0 {
            let frame = match frame {
                NewFrame::InModule(module, offset) => self.frame(&module, offset),
                NewFrame::Named(NamedFrame::Source(source)) => source_frame(&mut self.tables, &source),
                NewFrame::Named(NamedFrame::Script(script)) => {
                    self.jit.script_frame(&mut self.tables, &script)
                }
            };
            self.frames.push(frame);
        }
    }

    /// Names the rest of a segment.
    pub fn complete(&mut self, unnamed: UnnamedSegment) -> Profile {
        self.extend(unnamed.last_frames);
        let Profile { modules, functions, files, account, .. } = std::mem::take(&mut self.tables);
        let mut profile = Profile { modules, functions, files, ..unnamed.profile };
        profile.account.add(&account);
        profile.stacks = Table::from_distinct(unnamed.stacks);
        profile.set_frames(std::mem::take(&mut self.frames));
        for (key, _) in self.modules.drain() {
            let module = &self.namers[&key].0;
            for note in module.binary.iter().flat_map(|binary| &binary.notes) {
                profile.account.note(note.clone());
            }
            if module.is_unreadable {
                profile.account.note(ResolveWarning::Unreadable(module.module.path.clone()));
            }
        }
        self.namers.retain(|_, (module, _)| Arc::strong_count(module) > 1);

        self.jit.name(&mut profile, unnamed.jit_events);

        accounting::add_gaps(&mut profile, unnamed.gaps);
        profile
    }

    fn open(&mut self, module: &Arc<LoadedModule>) {
        let new = || (module.clone(), ModuleNamer::new(module.module.clone(), module.binary.clone()));
        self.namers.entry(module.key).or_insert_with(new);
        self.forget_if_overwritten(module);
    }

    fn forget_if_overwritten(&mut self, module: &LoadedModule) -> bool {
        let is_overwritten = module.binary.as_ref().is_some_and(|binary| !binary.elf.is_intact());
        if is_overwritten && let Some((_, namer)) = self.namers.get_mut(&module.key) {
            *namer = ModuleNamer::new(module.module.clone(), None);
            self.tables.account.note(ResolveWarning::Overwritten(module.module.path.clone()));
        }
        is_overwritten
    }

    fn frame(&mut self, loaded: &LoadedModule, offset: u64) -> Frame {
        let module = *self
            .modules
            .entry(loaded.key)
            .or_insert_with(|| self.tables.modules.intern(loaded.module.clone()));
        let locations = match loaded.module.kind {
            ModuleKind::Kernel => self.kernel_locations(module, offset),
            ModuleKind::Program | ModuleKind::Library => {
                let names = self.names_in_file(loaded, FileOffset(offset));
                intern_locations(&mut self.tables, module, &names)
            }
            kind => intern_locations(
                &mut self.tables,
                module,
                &[Named::bare(&*loaded.module.path, kind.is_synthetic())],
            ),
        };
        Frame { module, offset, locations, tag: None }
    }

    fn kernel_locations(&mut self, kernel: ModuleId, address: u64) -> Box<[Location]> {
        let found = LazyCell::force_mut(&mut self.kernel).find(address);
        let module = match found {
            Some((_, Some(module))) => self.tables.modules.intern(Module::bare(ModuleKind::Kernel, module)),
            _ => kernel,
        };
        let name = Named::bare(found.map_or("[kernel]", |(name, _)| name), found.is_some());
        intern_locations(&mut self.tables, module, &[name])
    }

    fn names_in_file(&mut self, module: &LoadedModule, offset: FileOffset) -> Arc<[Named]> {
        if let Some(known) = self.cache.get((module.key, offset)) {
            return known;
        }
        let mut names = self.namers[&module.key].1.names(offset);
        // Opening the other files may have taken long.
        if self.forget_if_overwritten(module) {
            names = self.namers[&module.key].1.names(offset);
        }
        let names: Arc<[Named]> = names.into();
        self.cache.insert((module.key, offset), names.clone());
        names
    }
}
