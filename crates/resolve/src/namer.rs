//! Gives the frames of a segment their names and lines, as they come.

use crate::code::{Code, CodeId};
use crate::ledger;
use crate::script::Scripts;
use crate::segment::{Places, Unnamed};
use calor_binary::{Named, RunningKernel, Symbolizer};
use calor_profile::{Frame, Function, Location, Module, ModuleId, ModuleKind, Profile};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::sync::Arc;

/// Bounds the cache of named addresses at about 6 MB.
const MAX_CACHED: usize = 56_000;

type LazyKernel = LazyCell<RunningKernel, Box<dyn FnOnce() -> RunningKernel>>;

/// Makes profiles of what a [`Resolver`](crate::Resolver) hands over.
pub struct Namer {
    kernel: LazyKernel,
    symbolizers: FxHashMap<CodeId, (Arc<Code>, Option<Symbolizer>)>,
    cache: FxHashMap<(CodeId, u64), Box<[Named]>>,
    /// The tables of the segment in progress.
    tables: Profile,
    modules: FxHashMap<CodeId, ModuleId>,
    frames: Vec<Frame>,
    scripts: Scripts,
}

impl Namer {
    /// `kernel` is called when the first kernel frame arrives.
    pub fn new(kernel: impl FnOnce() -> RunningKernel + 'static) -> Self {
        Self {
            kernel: LazyCell::new(Box::new(kernel)),
            symbolizers: FxHashMap::default(),
            cache: FxHashMap::default(),
            tables: Profile::default(),
            modules: FxHashMap::default(),
            frames: Vec::new(),
            scripts: Scripts::default(),
        }
    }

    /// Names the next frames of the segment in progress.
    pub fn extend(&mut self, places: Places) {
        // Binaries first: the kernel's symbols may still be loading on another thread.
        let codes: FxHashMap<_, _> = places.0.iter().map(|(code, _)| (code.id, code)).collect();
        for &code in codes.values() {
            let (_, symbolizer) = self.symbolizers.entry(code.id).or_insert_with(|| {
                (code.clone(), code.binary.clone().map(|binary| Symbolizer::new(binary, code.module.name())))
            });
            if code.binary.as_ref().is_some_and(|binary| !binary.elf.is_intact()) {
                *symbolizer = None;
                self.tables
                    .account
                    .note(format!("{} was overwritten before all its frames were named.", code.module.path));
            }
        }
        for (code, offset) in places.0 {
            let module = *self
                .modules
                .entry(code.id)
                .or_insert_with(|| self.tables.modules.intern(code.module.clone()));
            let locations = match code.module.kind {
                ModuleKind::Kernel => self.kernel_location(module, offset),
                ModuleKind::Program | ModuleKind::Library => self.file_locations(&code, module, offset),
                kind => locations(
                    &mut self.tables,
                    module,
                    &[only(&code.module.path, kind == ModuleKind::Synthetic)],
                ),
            };
            self.frames.push(Frame { module, offset, locations, tag: None });
        }
    }

    /// Names the rest of a segment.
    pub fn complete(&mut self, unnamed: Unnamed) -> Profile {
        self.extend(unnamed.last_places);
        let Profile { modules, functions, files, account, .. } = std::mem::take(&mut self.tables);
        let mut profile = Profile { modules, functions, files, ..unnamed.profile };
        profile.account.add(&account);
        profile.stacks.reserve(unnamed.stacks.len());
        for node in unnamed.stacks {
            profile.stacks.intern(node);
        }
        profile.set_frames(std::mem::take(&mut self.frames));
        for (id, _) in self.modules.drain() {
            let code = &self.symbolizers[&id].0;
            let notes = code.binary.iter().flat_map(|binary| &binary.notes).chain(&code.trouble);
            notes.for_each(|note| profile.account.note(note));
        }
        self.symbolizers.retain(|_, (code, _)| Arc::strong_count(code) > 1);

        self.scripts.name(&mut profile, unnamed.news);

        ledger::add_gaps(&mut profile, unnamed.gaps);
        profile
    }

    fn kernel_location(&mut self, kernel: ModuleId, address: u64) -> Box<[Location]> {
        let found = LazyCell::force_mut(&mut self.kernel).find(address);
        let module = match found {
            Some((_, Some(module))) => self.tables.modules.intern(Module::bare(ModuleKind::Kernel, module)),
            _ => kernel,
        };
        locations(
            &mut self.tables,
            module,
            &[only(found.map_or("[kernel]", |(name, _)| name), found.is_some())],
        )
    }

    fn file_locations(&mut self, code: &Code, module: ModuleId, offset: u64) -> Box<[Location]> {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let names = self.cache.entry((code.id, offset)).or_insert_with(|| {
            let address = code.module.address_of(offset);
            let names =
                self.symbolizers[&code.id].1.as_ref().zip(address).map(|(symbols, at)| symbols.name(at));
            names
                .unwrap_or_else(|| {
                    vec![only(&format!("{}+{:#x}", code.module.name(), address.unwrap_or(offset)), false)]
                })
                .into()
        });
        locations(&mut self.tables, module, names)
    }
}

fn only(name: &str, named: bool) -> Named {
    Named { name: name.into(), named, file: None, line: 0 }
}

/// Interns the functions at one address.
pub(crate) fn locations(profile: &mut Profile, module: ModuleId, names: &[Named]) -> Box<[Location]> {
    let location = |at: &Named| Location {
        function: profile.functions.intern(Function::new(module, at.name.clone(), at.named)),
        file: at.file.clone().map(|file| profile.files.intern(file)),
        line: at.line,
    };
    names.iter().map(location).collect()
}
