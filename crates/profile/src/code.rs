//! Where a sample was: modules, functions, frames and stacks.

use crate::{Category, FileId, FrameId, FunctionId, ModuleId, StackId, Synthetic, Unsampled};
use serde::{Deserialize, Serialize, Serializer};
use std::sync::Arc;

/// What kind of code a [`Module`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    /// A program's own executable.
    Program,
    /// A shared library, or the vDSO.
    Library,
    /// The kernel or one of its modules.
    Kernel,
    /// Code with no file behind it, as a JIT makes.
    Anonymous,
    /// No code: a frame that Calor adds, such as `[cut]`.
    Synthetic(Synthetic),
}

impl ModuleKind {
    /// Whether its frames are Calor's own remarks.
    pub fn is_synthetic(self) -> bool {
        matches!(self, Self::Synthetic(_))
    }

    /// The name under which it is stored. All synthetic kinds share one, and differ in their module's path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Program => "program",
            Self::Library => "library",
            Self::Kernel => "kernel",
            Self::Anonymous => "anonymous",
            Self::Synthetic(_) => "marker",
        }
    }

    /// The kind of a stored module, from its kind's [`name`](Self::name) and its path.
    pub fn from_stored(name: &str, path: &str) -> Option<Self> {
        let synthetic = Self::Synthetic(Synthetic::from_label(path));
        let all = [Self::Program, Self::Library, Self::Kernel, Self::Anonymous, synthetic];
        all.into_iter().find(|kind| kind.name() == name)
    }
}

impl Serialize for ModuleKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// An executable part of a file, and the address that the file's symbols give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoadSegment {
    /// Where it starts in the file.
    pub offset: u64,
    /// Its length in the file.
    pub size: u64,
    /// Its link-time address.
    pub address: u64,
}

impl LoadSegment {
    /// The link-time address of a file offset, if it lies in this segment.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset).filter(|&distance| distance < self.size)?;
        Some(self.address.wrapping_add(distance))
    }
}

/// A binary, or whatever else holds code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "StoredModule")]
pub struct Module {
    /// What it holds.
    pub kind: ModuleKind,
    /// The path as the process saw it, or a name in brackets.
    pub path: String,
    /// The GNU build id in hex, or empty.
    pub build_id: String,
    /// Kept so that a debug file alone can name the frames later: its own file offsets mean nothing.
    pub segments: Vec<LoadSegment>,
}

#[derive(Deserialize)]
struct StoredModule {
    kind: String,
    path: String,
    build_id: String,
    segments: Vec<LoadSegment>,
}

impl TryFrom<StoredModule> for Module {
    type Error = &'static str;

    fn try_from(stored: StoredModule) -> Result<Self, Self::Error> {
        let StoredModule { kind, path, build_id, segments } = stored;
        let kind = ModuleKind::from_stored(&kind, &path).ok_or("an unknown kind of module")?;
        Ok(Self { kind, path, build_id, segments })
    }
}

impl Module {
    /// A module of which only the name is known.
    pub fn bare(kind: ModuleKind, path: &str) -> Self {
        Self { kind, path: path.into(), build_id: String::new(), segments: Vec::new() }
    }

    /// The module of the synthetic frames of one kind.
    pub fn synthetic(kind: Synthetic) -> Self {
        Self::bare(ModuleKind::Synthetic(kind), kind.label())
    }

    /// The reason, if this is the module of the frames that show gaps.
    pub fn unsampled(&self) -> Option<Unsampled> {
        match self.kind {
            ModuleKind::Synthetic(Synthetic::Unsampled(reason)) => Some(reason),
            _ => None,
        }
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        if self.path.starts_with('[') { &self.path } else { self.path.rsplit('/').next().unwrap_or_default() }
    }

    /// The link-time address of a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.address_of(offset))
    }
}

/// A function of a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The module that holds its code.
    pub module: ModuleId,
    /// The full demangled name.
    pub name: Arc<str>,
    /// False where no symbol was found, and `name` is made of the module and an address.
    pub named: bool,
    /// Where it is defined, if that is known. It keeps functions of one name apart.
    pub source: Option<FunctionSource>,
}

impl Function {
    /// A function whose source is not known.
    pub fn new(module: ModuleId, name: impl Into<Arc<str>>, named: bool) -> Self {
        Self { module, name: name.into(), named, source: None }
    }
}

/// Where a function's definition begins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionSource {
    /// The path of the source file.
    pub file: Arc<str>,
    /// The function's first line, or 0 if unknown.
    pub line: u32,
}

/// A place in a function's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The function.
    pub function: FunctionId,
    /// The source file, if known.
    pub file: Option<FileId>,
    /// The line, or 0 if unknown.
    pub line: u32,
}

/// One code address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The module that was mapped there.
    pub module: ModuleId,
    /// The offset in the module's file, or the address itself where there is no file. In a caller it
    /// is the last byte of the call, not the return address, which may belong to the next line.
    pub offset: u64,
    /// The machine function, then each function inlined there. Empty until the frame is named.
    pub locations: Box<[Location]>,
    /// What a language runtime was doing there, such as interpreting or collecting garbage.
    pub tag: Option<Category>,
}

/// A frame under its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The rest of the stack, or `None` at the root.
    pub caller: Option<StackId>,
    /// The innermost frame.
    pub frame: FrameId,
}
