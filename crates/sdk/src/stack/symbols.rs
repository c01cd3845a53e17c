//! Names the frames of a process from its files.

use super::Loaded;
use crate::warning::SdkWarning;
use calor_binary::{Binary, Elf, Locator, ModuleNamer};
use calor_profile::{LoadSegment, Module, ModuleKind, Note};
use calor_unwind::LinkAddress;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What it takes to find a loaded file again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileIdentity {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub segments: Vec<LoadSegment>,
    pub is_program: bool,
}

impl FileIdentity {
    pub fn of(loaded: &Loaded) -> Self {
        Self {
            path: OsStr::from_bytes(loaded.path(&mut vec![0; libc::PATH_MAX as usize])).into(),
            build_id: loaded.build_id().into(),
            segments: loaded.code_segments().collect(),
            is_program: loaded.is_program(),
        }
    }
}

/// A file, with its symbols if it could be opened.
pub(crate) struct OpenFile {
    pub namer: ModuleNamer,
    pub notes: Vec<Note>,
}

/// A frame of native code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name {
    /// The address as the file's symbols have it.
    pub relative_pc: u64,
    /// The distance from the start of the function.
    pub function_offset: u64,
    /// The file.
    pub path: String,
    /// The demangled name, or nothing if the file is stripped.
    pub function: String,
    /// The file's GNU build id in hex, or nothing.
    pub build_id: String,
}

/// As OpenHarmony prints a frame.
impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.path.is_empty() { "[Unknown]" } else { &self.path };
        write!(out, "pc {:016x} {}", self.relative_pc, calor_profile::printable(path))?;
        if !self.function.is_empty() {
            write!(out, "({}+{})", calor_profile::printable(&self.function), self.function_offset)?;
        }
        if self.build_id.is_empty() { Ok(()) } else { write!(out, "({})", self.build_id) }
    }
}

impl OpenFile {
    /// `address` is a link-time address.
    pub fn name(&self, address: u64) -> Name {
        let Module { path, build_id, .. } = self.namer.module().clone();
        let mut name = Name { relative_pc: address, path, build_id, ..Name::default() };
        if let Some(symbols) = self.namer.symbolizer() {
            let function =
                symbols.name(LinkAddress(address)).into_iter().next().filter(|function| function.named);
            name.function = function.map(|function| function.name.to_string()).unwrap_or_default();
            name.function_offset =
                symbols.extent(LinkAddress(address)).map_or(0, |extent| address - extent.start.0);
        }
        name
    }
}

/// Opens each file once.
pub(crate) struct Symbols {
    locator: Locator,
    files: FxHashMap<FileIdentity, OpenFile>,
}

impl Symbols {
    pub fn new() -> Self {
        // The host's handler of SIGBUS must stay its own.
        calor_binary::leave_signals_alone();
        Self { locator: Locator::default(), files: FxHashMap::default() }
    }

    pub fn file(&mut self, identity: &FileIdentity) -> &OpenFile {
        if !self.files.contains_key(identity) {
            self.files.insert(identity.clone(), self.open(identity));
        }
        &self.files[identity]
    }

    fn open(&self, identity: &FileIdentity) -> OpenFile {
        let path = identity.path.canonicalize().unwrap_or_else(|_| identity.path.clone());
        let module = Module {
            kind: if identity.is_program { ModuleKind::Program } else { ModuleKind::Library },
            path: path.to_string_lossy().into_owned(),
            build_id: hex::encode(&identity.build_id),
            segments: identity.segments.clone(),
        };
        let binary = self.find(identity, &path);
        let notes = match &binary {
            Some(binary) => binary.notes.clone(),
            None => vec![SdkWarning::FileGone(module.path.clone()).into()],
        };
        OpenFile { namer: ModuleNamer::new(module, binary.map(Arc::new)), notes }
    }

    fn find(&self, identity: &FileIdentity, path: &Path) -> Option<Binary> {
        let is_it =
            |elf: &Elf| elf.build_id() == identity.build_id && elf.code_segments() == identity.segments;
        let at = |path: &Path| Elf::open(path).ok().filter(is_it);
        let elf = if path == "[vdso]" {
            calor_binary::own_vdso()
        } else {
            // A program that is upgraded while it runs can still open itself.
            at(path).or_else(|| at(Path::new("/proc/self/exe")))
        };
        match elf {
            Some(elf) => Some(self.locator.complete(elf, path, Path::new("/"))),
            None => self.locator.find(path, &identity.build_id, &mut Vec::new()),
        }
    }
}
