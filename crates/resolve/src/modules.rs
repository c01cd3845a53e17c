//! The files whose code has been mapped, each opened once however many processes map it.

use crate::module::{LoadedModule, ModuleKey};
use crate::processes::{OpenError, Processes};
use crate::source_frames::SourceFrames;
use crate::unwind_info::{UnwindCache, UnwindInfo};
use calor_binary::Binary;
use calor_process::{FileIdentity, Mapping, Task};
use calor_profile::{Module, ModuleKind, Synthetic};
use calor_runtime::jit::{BYTECODE_MODULE, GENERATED_MODULE};
use calor_runtime::{Detector, is_logged_code_file};
use calor_unwind::{Arch, FileOffset, Pc};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// A file that no process maps is closed after this many segments. Builds run the same tools again and again.
const MAX_IDLE_SEGMENTS: u32 = 30;
/// Or sooner, once this many are open.
const MANY_FILES: usize = 2000;

/// A file that has been mapped.
struct KnownFile {
    module: ModuleKey,
    /// For how many segments no process has mapped it.
    idle_segments: u32,
}

/// The modules of all processes, and what has been worked out about their addresses.
pub(crate) struct Modules {
    pub arch: Arch,
    pub unwind: UnwindCache,
    pub source_frames: SourceFrames,
    detectors: &'static [Detector],
    by_key: FxHashMap<ModuleKey, Arc<LoadedModule>>,
    by_file: FxHashMap<(Vec<u8>, FileIdentity), KnownFile>,
    next_key: ModuleKey,
}

impl Modules {
    pub fn new(arch: Arch, detectors: &'static [Detector]) -> Self {
        let fixed = [
            (ModuleKey::CUT, Module::synthetic(Synthetic::Cut)),
            (ModuleKey::KERNEL, Module::bare(ModuleKind::Kernel, "[kernel]")),
            (ModuleKey::ANONYMOUS, Module::bare(ModuleKind::Anonymous, GENERATED_MODULE)),
            (ModuleKey::BYTECODE, Module::bare(ModuleKind::Anonymous, BYTECODE_MODULE)),
            (ModuleKey::WAITING, Module::synthetic(Synthetic::Waiting)),
            (ModuleKey::PREEMPTED, Module::synthetic(Synthetic::Preempted)),
            (ModuleKey::STOPPED, Module::synthetic(Synthetic::Stopped)),
            (ModuleKey::UNMAPPED, Module::bare(ModuleKind::Anonymous, "[unknown]")),
        ];
        let loaded = |(key, module)| (key, Arc::new(LoadedModule::without_binary(key, module)));
        Self {
            arch,
            unwind: UnwindCache::new(arch),
            source_frames: SourceFrames::default(),
            detectors,
            by_key: fixed.into_iter().map(loaded).collect(),
            by_file: FxHashMap::default(),
            next_key: ModuleKey::FIRST_FILE,
        }
    }

    /// Makes the files of `original` known here, for a thread that walks stacks beside it with a cache of its own.
    pub fn mirror(&mut self, original: &Self) {
        if self.next_key != original.next_key || self.by_key.len() != original.by_key.len() {
            (self.by_key, self.next_key) = (original.by_key.clone(), original.next_key);
            self.unwind.retain(|key| original.by_key.contains_key(&key));
        }
    }

    pub fn get(&self, key: ModuleKey) -> &Arc<LoadedModule> {
        self.by_key.get(&key).unwrap_or_else(|| &self.by_key[&ModuleKey::UNMAPPED])
    }

    /// The module of a file mapping. The file is opened now, while it most likely still exists.
    pub fn load(
        &mut self,
        task: Task,
        mapping: &Mapping,
        seen_at: Option<SystemTime>,
        processes: &dyn Processes,
    ) -> ModuleKey {
        let file = (mapping.path.clone(), mapping.identity.clone());
        let known = self.by_file.get(&file).map(|known| known.module);
        if let Some(key) = known
            && (key == ModuleKey::ANONYMOUS
                || self.get(key).binary.as_ref().is_some_and(|it| it.elf.is_intact()))
        {
            return key;
        }
        let opened = match processes.open(task, mapping) {
            Ok(binary) if seen_at.is_some_and(|time| is_written_since(&binary, time)) => {
                Err(OpenError::Unreadable)
            }
            opened => opened,
        };
        if let (Some(key), Err(_)) = (known, &opened) {
            return key;
        }
        let key = if holds_logged_code(task, mapping)
            || is_mere_memory(mapping)
                && opened.as_ref().ok().is_none_or(|binary| self.is_copy_of_text(binary))
        {
            ModuleKey::ANONYMOUS
        } else {
            self.add(mapping, opened)
        };
        self.by_file.insert(file, KnownFile { module: key, idle_segments: 0 });
        key
    }

    fn add(&mut self, mapping: &Mapping, opened: Result<Binary, OpenError>) -> ModuleKey {
        let key = self.next_key;
        self.next_key.0 += 1;
        let mut loaded = LoadedModule::without_binary(key, module_of(mapping, opened.as_ref().ok()));
        match opened.map(Arc::new) {
            Ok(binary) => {
                loaded.runtimes =
                    self.detectors.iter().filter_map(|detect| detect(&loaded.module, &binary)).collect();
                loaded.binary = Some(binary);
            }
            Err(cause) => loaded.is_unreadable = cause == OpenError::Unreadable,
        }
        self.by_key.insert(key, Arc::new(loaded));
        key
    }

    /// Whether this is only the start of a file that is open already. Text that has been moved may begin with
    /// its file's headers.
    fn is_copy_of_text(&self, part: &Binary) -> bool {
        let mut open = self.by_key.values().filter_map(|module| module.binary.as_ref());
        !part.elf.has_section(".text")
            && !part.elf.build_id().is_empty()
            && open.any(|whole| whole.elf.has_section(".text") && whole.elf.build_id() == part.elf.build_id())
    }

    /// The build id of a file that has been loaded.
    pub fn build_id(&self, mapping: &Mapping) -> Option<&[u8]> {
        let known = self.by_file.get(&(mapping.path.clone(), mapping.identity.clone()))?;
        Some(self.get(known.module).binary.as_ref()?.elf.build_id()).filter(|id| !id.is_empty())
    }

    #[inline]
    pub fn unwind_info(&mut self, key: ModuleKey, pc: Pc<FileOffset>) -> UnwindInfo {
        if key == ModuleKey::ANONYMOUS {
            return UnwindInfo::GENERATED;
        }
        self.unwind.known(key, pc).unwrap_or_else(|| {
            let module = self.get(key).clone();
            self.unwind.examine(&module, pc)
        })
    }

    /// Closes files that have long been out of use. Called between segments.
    pub fn sweep(&mut self, mapped: &FxHashSet<ModuleKey>) {
        let max_idle = if self.by_file.len() > MANY_FILES { 0 } else { MAX_IDLE_SEGMENTS };
        self.by_file.retain(|_, file| {
            file.idle_segments = if mapped.contains(&file.module) { 0 } else { file.idle_segments + 1 };
            file.idle_segments <= max_idle
        });
        let known: FxHashSet<_> = self.by_file.values().map(|file| file.module).collect();
        self.by_key
            .retain(|key, _| key.0 < ModuleKey::FIRST_FILE.0 || known.contains(key) || mapped.contains(key));
        self.unwind.retain(|key| self.by_key.contains_key(&key));
        self.source_frames.end_segment();
    }
}

/// A time in the future says only that some clock is wrong.
fn is_written_since(binary: &Binary, time: SystemTime) -> bool {
    binary.elf.modified_at().is_some_and(|written| written > time && written <= SystemTime::now())
}

/// Whether a file that is no binary only backs memory: a JIT's memfd, or huge pages from hugetlbfs.
fn is_mere_memory(mapping: &Mapping) -> bool {
    let path = String::from_utf8_lossy(&mapping.path);
    path.starts_with("/memfd:") || path.contains("huge") && mapping.file_path() != mapping.path
}

/// The process may have a root folder of its own, or may have ended.
fn holds_logged_code(task: Task, mapping: &Mapping) -> bool {
    let path = String::from_utf8_lossy(mapping.file_path());
    [&format!("/proc/{}/root{path}", task.pid), &*path].iter().any(|it| is_logged_code_file(Path::new(it)))
}

fn module_of(mapping: &Mapping, binary: Option<&Binary>) -> Module {
    let path = String::from_utf8_lossy(mapping.file_path());
    let mut module = Module::bare(ModuleKind::Library, &path);
    if let FileIdentity::BuildId(id) = &mapping.identity {
        module.build_id = hex::encode(id);
    }
    if let Some(Binary { elf, .. }) = binary {
        module.build_id = hex::encode(elf.build_id());
        module.segments = elf.code_segments();
        let is_named_as_library = module.name().contains(".so") || module.name().ends_with(".node");
        if elf.soname().is_none() && !is_named_as_library {
            module.kind = ModuleKind::Program;
        }
    }
    module
}
