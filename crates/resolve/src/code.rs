//! The files whose code has been mapped, each opened once however many processes map it.

use crate::Processes;
use crate::site::{Sites, Step};
use calor_binary::Binary;
use calor_process::{FileIdentity, Mapping, Task};
use calor_profile::{CUT, Module, ModuleKind};
use calor_unwind::Arch;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A file that no process maps is closed after this many segments. Builds run the same tools again and again.
const IDLE_SEGMENTS: u32 = 30;
/// Or sooner, once this many are open.
const MANY_FILES: usize = 2000;

/// The modules of code and of V8's bytecode that no log has named. Their frames have addresses for offsets.
pub(crate) const GENERATED_MODULE: &str = "[anonymous code]";
pub(crate) const BYTECODE_MODULE: &str = "[interpreted JS]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CodeId(pub u32);

impl CodeId {
    pub const CUT: Self = Self(0);
    pub const KERNEL: Self = Self(1);
    pub const ANONYMOUS: Self = Self(2);
    pub const WAITING: Self = Self(3);
    pub const PREEMPTED: Self = Self(4);
    pub const BYTECODE: Self = Self(5);
    pub const STOPPED: Self = Self(6);
    pub const UNMAPPED: Self = Self(7);
}

/// An instruction, the same in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub code: CodeId,
    /// The offset in the file, or the address where there is no file.
    pub offset: u64,
}

impl Place {
    /// The one place of a marker, or of code that is nowhere.
    pub fn only(code: CodeId) -> Self {
        Self { code, offset: 0 }
    }
}

/// A module and its files.
pub(crate) struct Code {
    pub id: CodeId,
    pub module: Module,
    pub binary: Option<Arc<Binary>>,
    /// Why there is no binary, where there should be one.
    pub trouble: Option<String>,
}

impl Code {
    /// The file's bytes in a range of offsets, as far as it has them.
    pub fn bytes(&self, from: u64, to: u64) -> &[u8] {
        let file = self.binary.as_ref().map_or(&[][..], |binary| binary.elf.bytes());
        file.get(from as usize..file.len().min(to as usize)).unwrap_or_default()
    }

    /// Room for one instruction before `offset`, and for two from it on.
    pub fn around(&self, offset: u64) -> (&[u8], &[u8]) {
        (self.bytes(offset.saturating_sub(8), offset), self.bytes(offset, offset.saturating_add(16)))
    }
}

pub(crate) struct Codes {
    pub arch: Arch,
    pub sites: Sites,
    by_id: FxHashMap<CodeId, Arc<Code>>,
    /// Each file's code, and for how many segments it has been unmapped.
    by_file: FxHashMap<(Vec<u8>, FileIdentity), (CodeId, u32)>,
    next_id: u32,
}

impl Codes {
    pub fn new(arch: Arch) -> Self {
        let fixed = [
            (CodeId::CUT, ModuleKind::Synthetic, CUT),
            (CodeId::KERNEL, ModuleKind::Kernel, "[kernel]"),
            (CodeId::ANONYMOUS, ModuleKind::Anonymous, GENERATED_MODULE),
            (CodeId::BYTECODE, ModuleKind::Anonymous, BYTECODE_MODULE),
            (CodeId::WAITING, ModuleKind::Synthetic, "[waiting]"),
            (CodeId::PREEMPTED, ModuleKind::Synthetic, "[waiting for a CPU]"),
            (CodeId::STOPPED, ModuleKind::Synthetic, "[waiting for Calor to read its stack]"),
            (CodeId::UNMAPPED, ModuleKind::Anonymous, "[unknown]"),
        ];
        let code = |(id, kind, name)| {
            (id, Arc::new(Code { id, module: Module::bare(kind, name), binary: None, trouble: None }))
        };
        Self {
            arch,
            sites: Sites::new(arch),
            by_id: fixed.map(code).into_iter().collect(),
            by_file: FxHashMap::default(),
            next_id: fixed.len() as u32,
        }
    }

    pub fn get(&self, id: CodeId) -> &Arc<Code> {
        self.by_id.get(&id).unwrap_or_else(|| &self.by_id[&CodeId::UNMAPPED])
    }

    /// The code of a file mapping. The file is opened now, while it most likely still exists.
    pub fn load(&mut self, task: Task, mapping: &Mapping, processes: &dyn Processes) -> CodeId {
        let key = (mapping.path.clone(), mapping.identity.clone());
        let known = self.by_file.get(&key).map(|&(id, _)| id);
        if let Some(id) = known
            && (id == CodeId::ANONYMOUS || self.get(id).binary.as_ref().is_some_and(|it| it.elf.is_intact()))
        {
            return id;
        }
        let opened = processes.open(task, mapping);
        if let (Some(id), Err(_)) = (known, &opened) {
            return id;
        }
        if is_mere_memory(mapping) && opened.as_ref().ok().is_none_or(|binary| self.is_copy_of_text(binary)) {
            self.by_file.insert(key, (CodeId::ANONYMOUS, 0));
            return CodeId::ANONYMOUS;
        }
        let id = CodeId(self.next_id);
        self.next_id += 1;
        let module = module_of(mapping, opened.as_ref().ok());
        let trouble = opened.as_ref().err().filter(|cause| !cause.is_empty()).cloned();
        self.by_id.insert(id, Arc::new(Code { id, module, binary: opened.ok().map(Arc::new), trouble }));
        self.by_file.insert(key, (id, 0));
        id
    }

    /// Whether this is only the start of a file that is open already. Text that has been moved may begin with
    /// its file's headers.
    fn is_copy_of_text(&self, part: &Binary) -> bool {
        let mut open = self.by_id.values().filter_map(|code| code.binary.as_ref());
        !part.elf.has_section(".text")
            && !part.elf.build_id().is_empty()
            && open.any(|whole| whole.elf.has_section(".text") && whole.elf.build_id() == part.elf.build_id())
    }

    /// The build id of a file that has been loaded.
    pub fn build_id(&self, mapping: &Mapping) -> Option<&[u8]> {
        let &(id, _) = self.by_file.get(&(mapping.path.clone(), mapping.identity.clone()))?;
        Some(self.get(id).binary.as_ref()?.elf.build_id()).filter(|id| !id.is_empty())
    }

    /// How to unwind from `place`, which is an instruction or the byte before a return address.
    #[inline]
    pub fn step_at(&mut self, place: Place, is_return: bool) -> Step {
        if place.code == CodeId::ANONYMOUS {
            return Step::Generated;
        }
        self.sites.known(place, is_return).unwrap_or_else(|| {
            let code = self.get(place.code).clone();
            self.sites.examine(&code, place.offset, is_return)
        })
    }

    /// Closes files that have long been out of use. Called between segments.
    pub fn sweep(&mut self, mapped: &FxHashSet<CodeId>) {
        let patience = if self.by_file.len() > MANY_FILES { 0 } else { IDLE_SEGMENTS };
        self.by_file.retain(|_, (id, idle)| {
            *idle = if mapped.contains(id) { 0 } else { *idle + 1 };
            *idle <= patience
        });
        let known: FxHashSet<_> = self.by_file.values().map(|&(id, _)| id).collect();
        self.by_id.retain(|id, _| id.0 <= CodeId::UNMAPPED.0 || known.contains(id) || mapped.contains(id));
        self.sites.retain(|id| self.by_id.contains_key(&id));
    }
}

/// Whether a file that is no binary only backs memory: a JIT's memfd, or huge pages from hugetlbfs.
fn is_mere_memory(mapping: &Mapping) -> bool {
    let path = String::from_utf8_lossy(&mapping.path);
    path.starts_with("/memfd:") || path.contains("huge") && mapping.file_path() != mapping.path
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
        if elf.soname().is_none() && !module.name().contains(".so") {
            module.kind = ModuleKind::Program;
        }
    }
    module
}
