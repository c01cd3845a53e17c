//! Where each version keeps the fields that Calor reads. All are offsets in bytes, on 64-bit systems.
//!
//! Those of 3.9 to 3.12 are from the versions' headers. From 3.13, `_PyRuntime` begins with a table of them,
//! `_Py_DebugOffsets`, and only the positions in that table are listed here.
//!
//! The heap agent compiles this file too, so it may use nothing but `core`.

use core::ffi::CStr;
use core::fmt;

/// A snapshot has the address of its thread's `PyThreadState` here, where no process has memory.
pub(super) const THREAD_STATE_SLOT: u64 = u64::MAX << 8;
/// The most characters that are read of a name or a path.
pub(super) const MAX_STRING: u64 = 4096;
/// From 3.14, a frame keeps flags in these bits of its references.
pub(super) const REFERENCE_TAGS: u64 = 3;
/// No structure is larger, so a table that says otherwise has been misread.
const MAX_OFFSET: u64 = 1 << 20;
/// A free-threaded build's objects have a header that is longer by this much.
const FREE_THREADED_HEADER: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    major: u8,
    minor: u8,
    /// Layouts may change until a version's first release candidate.
    is_alpha_or_beta: bool,
}

impl Version {
    /// `number` has the bytes of `Py_Version`, if there is one. `None` if it is older than 3.9.
    pub fn of(number: Option<&[u8]>, has_function: impl Fn(&CStr) -> bool) -> Option<Self> {
        if let Some(number) = number {
            let &[release, _, minor, major] = number.first_chunk()?;
            return Some(Self { major, minor, is_alpha_or_beta: release >> 4 < 0xc });
        }
        // `Py_Version` came in 3.11. Each of these came in the version beside it.
        let firsts = [(c"PyIter_Send", 10), (c"PyCMethod_New", 9)];
        let (_, minor) = firsts.into_iter().find(|(name, _)| has_function(name))?;
        Some(Self { major: 3, minor, is_alpha_or_beta: false })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}.{}{}",
            self.major,
            self.minor,
            if self.is_alpha_or_beta { " (pre-release)" } else { "" }
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub threads: ThreadLayout,
    pub chain: Chain,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub object: ObjectLayout,
    pub attributes: Attributes,
}

/// `_PyRuntimeState`, `PyInterpreterState` and `PyThreadState`.
#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadLayout {
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub pthread: u64,
    /// The innermost frame, or the `_PyCFrame` that points to it.
    pub current: u64,
}

/// How a thread's frames show which call of the evaluator runs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chain {
    /// Each frame has a call of its own. The field is where `_PyRuntime` has the main thread's `pthread_t`.
    OnePerCall { main_thread: u64 },
    /// Each call keeps a `_PyCFrame` on the C stack, which has these fields.
    CFrames { current: u64, previous: u64, entry: Entry },
    /// Each call keeps a shim frame on the C stack, which is known by the `owner` at this offset.
    Shims { owner: u64 },
}

/// What marks the end of one call's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// The outermost has a flag at this offset.
    Flag(u64),
    /// A shim follows them, which is known by the `owner` at this offset.
    Shim(u64),
}

/// `PyFrameObject`, and from 3.11 `_PyInterpreterFrame`.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    /// An index up to 3.10, and later a pointer.
    pub instruction: u64,
    pub locals: u64,
    /// Which of its code's copies of the bytecode it runs, where each thread has its own.
    pub bytecode_index: Option<u64>,
}

/// `PyCodeObject`.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodeLayout {
    pub file: u64,
    /// The qualified name, in the versions that have one.
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub line_format: LineFormat,
    /// The bytecode itself, from 3.11.
    pub bytecode: u64,
    /// The array of the threads' copies of it.
    pub bytecode_copies: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LineFormat {
    /// 3.9
    Lnotab,
    /// 3.10
    Ranges,
    /// From 3.11
    Locations,
}

/// Strings, and what all objects share.
#[derive(Clone, Copy, Debug)]
pub(super) struct ObjectLayout {
    /// The size of `PyObject`. Its last word is the type.
    pub header: u64,
    /// The first bit of `kind` in a string's state.
    pub kind_shift: u32,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub ascii: u64,
    pub compact: u64,
}

/// How a string keeps its characters.
#[derive(Clone, Copy)]
pub(super) struct StringForm {
    /// The bytes of each.
    pub width: u64,
    pub is_ascii: bool,
    /// Their distance from the start of the object, unless they lie apart from it.
    pub characters: Option<u64>,
}

impl ObjectLayout {
    /// `None` if `state` is no string's.
    pub fn string_form(&self, state: u32) -> Option<StringForm> {
        let state = state >> self.kind_shift;
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        let characters = is_compact.then_some(if is_ascii { self.ascii } else { self.compact });
        matches!(width, 1 | 2 | 4).then_some(StringForm { width, is_ascii, characters })
    }
}

/// Where an instance of a plain class has its attributes. `shared_keys` is the class's `ht_cached_keys`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Attributes {
    /// In a dictionary at the class's `tp_dictoffset`.
    Dictionary,
    /// A pointer to the values and one to a dictionary stand before the object.
    ValuesOrDictionary { shared_keys: u64 },
    /// One pointer stands before it, and its lowest bit says which of those it is.
    Tagged { shared_keys: u64 },
    /// The values follow the object, unless there is a dictionary in the pointer this far before it.
    Inline { shared_keys: u64, dictionary_before: u64 },
}

const V3_9: Layout = Layout {
    threads: ThreadLayout {
        first_interpreter: 32,
        next_interpreter: 0,
        first_thread: 8,
        next_thread: 8,
        pthread: 176,
        current: 24,
    },
    chain: Chain::OnePerCall { main_thread: 72 },
    frame: FrameLayout { previous: 24, code: 32, instruction: 104, locals: 360, bytecode_index: None },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        line_format: LineFormat::Lnotab,
        bytecode: 0,
        bytecode_copies: None,
    },
    object: ObjectLayout { header: 16, kind_shift: 2, ascii: 48, compact: 72 },
    attributes: Attributes::Dictionary,
};

const V3_10: Layout = Layout {
    frame: FrameLayout { instruction: 96, locals: 352, ..V3_9.frame },
    code: CodeLayout { line_format: LineFormat::Ranges, ..V3_9.code },
    ..V3_9
};

pub(super) const V3_11: Layout = Layout {
    threads: ThreadLayout {
        first_interpreter: 40,
        first_thread: 16,
        pthread: 152,
        current: 56,
        ..V3_9.threads
    },
    chain: Chain::CFrames { current: 8, previous: 16, entry: Entry::Flag(68) },
    frame: FrameLayout { previous: 48, code: 32, instruction: 56, locals: 72, bytecode_index: None },
    code: CodeLayout {
        file: 112,
        name: 128,
        first_line: 72,
        line_table: 136,
        line_format: LineFormat::Locations,
        bytecode: 184,
        bytecode_copies: None,
    },
    object: V3_9.object,
    attributes: Attributes::ValuesOrDictionary { shared_keys: 872 },
};

const V3_12: Layout = Layout {
    threads: ThreadLayout { first_thread: 72, pthread: 136, ..V3_11.threads },
    chain: Chain::CFrames { current: 0, previous: 8, entry: Entry::Shim(70) },
    frame: FrameLayout { previous: 8, code: 0, ..V3_11.frame },
    code: CodeLayout { first_line: 68, bytecode: 192, ..V3_11.code },
    object: ObjectLayout { ascii: 40, compact: 56, ..V3_11.object },
    attributes: Attributes::Tagged { shared_keys: 880 },
};

/// Where the sections of one version's `_Py_DebugOffsets` have the fields that move from version to version.
struct DebugOffsets {
    thread_next: usize,
    thread_current_frame: usize,
    thread_id: usize,
    /// `previous`, which `executable`, `instr_ptr`, `localsplus` and `owner` follow.
    frame_previous: usize,
    /// `filename`, which `name`, `qualname`, `linetable` and `firstlineno` follow.
    code_filename: usize,
    code_bytecode: usize,
    /// The frame's `tlbc_index` and the code's `co_tlbc`.
    thread_local_bytecode: Option<(usize, usize)>,
    ascii_size: usize,
    /// These two are offsets that the table lacks: of `ht_cached_keys` in a build with the GIL, and of a string's
    /// `kind` in one without.
    shared_keys: u64,
    free_threaded_kind_shift: u32,
}

const V3_13: DebugOffsets = DebugOffsets {
    thread_next: 168,
    thread_current_frame: 184,
    thread_id: 192,
    frame_previous: 232,
    code_filename: 280,
    code_bytecode: 344,
    thread_local_bytecode: None,
    ascii_size: 560,
    shared_keys: 880,
    free_threaded_kind_shift: 2,
};

const V3_14: DebugOffsets = DebugOffsets {
    thread_next: 192,
    thread_current_frame: 208,
    thread_id: 216,
    frame_previous: 256,
    code_filename: 320,
    code_bytecode: 384,
    thread_local_bytecode: Some((304, 392)),
    ascii_size: 640,
    shared_keys: 880,
    free_threaded_kind_shift: 8,
};

const V3_15: DebugOffsets = DebugOffsets {
    thread_id: 240,
    frame_previous: 320,
    code_filename: 384,
    code_bytecode: 448,
    thread_local_bytecode: Some((368, 456)),
    ascii_size: 736,
    shared_keys: 888,
    ..V3_14
};

impl Layout {
    /// `runtime` has the bytes of `_PyRuntime` as the binary's file has them.
    pub fn of(version: Version, runtime: &[u8]) -> Option<Self> {
        if version.major != 3 || version.is_alpha_or_beta {
            return None;
        }
        match version.minor {
            9 => Some(V3_9),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 => V3_13.read(runtime),
            14 => V3_14.read(runtime),
            15 => V3_15.read(runtime),
            _ => None,
        }
    }
}

impl DebugOffsets {
    fn read(&self, table: &[u8]) -> Option<Layout> {
        if !table.starts_with(b"xdebugpy") {
            return None;
        }
        let at = |position: usize| {
            Some(u64::from_le_bytes(*table.get(position..)?.first_chunk()?))
                .filter(|&value| value < MAX_OFFSET)
        };
        let is_free_threaded = at(16)? != 0;
        let longer = if is_free_threaded { FREE_THREADED_HEADER } else { 0 };
        let (bytecode_index, bytecode_copies) = match self.thread_local_bytecode {
            Some((index, copies)) if is_free_threaded => (Some(at(index)?), Some(at(copies)?)),
            _ => (None, None),
        };
        let ascii = at(self.ascii_size).filter(|&size| size == V3_12.object.ascii + longer)?;
        Some(Layout {
            threads: ThreadLayout {
                first_interpreter: at(40)?,
                next_interpreter: at(64)?,
                first_thread: at(72)?,
                next_thread: at(self.thread_next)?,
                pthread: at(self.thread_id)?,
                current: at(self.thread_current_frame)?,
            },
            chain: Chain::Shims { owner: at(self.frame_previous + 32)? },
            frame: FrameLayout {
                previous: at(self.frame_previous)?,
                code: at(self.frame_previous + 8)?,
                instruction: at(self.frame_previous + 16)?,
                locals: at(self.frame_previous + 24)?,
                bytecode_index,
            },
            code: CodeLayout {
                file: at(self.code_filename)?,
                name: at(self.code_filename + 16)?,
                line_table: at(self.code_filename + 24)?,
                first_line: at(self.code_filename + 32)?,
                line_format: LineFormat::Locations,
                bytecode: at(self.code_bytecode)?,
                bytecode_copies,
            },
            object: ObjectLayout {
                header: V3_12.object.header + longer,
                kind_shift: if is_free_threaded { self.free_threaded_kind_shift } else { 2 },
                ascii,
                compact: V3_12.object.compact + longer,
            },
            attributes: Attributes::Inline {
                shared_keys: self.shared_keys + longer,
                dictionary_before: if is_free_threaded { 8 } else { 24 },
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_a_beta_and_a_table_that_makes_no_sense_have_no_layout() {
        let version = |minor, is_alpha_or_beta| Version { major: 3, minor, is_alpha_or_beta };
        let mut table = [b"xdebugpy".as_slice(), &[0; 1000]].concat();
        assert!(Layout::of(version(14, false), &table).is_none());
        table[V3_14.ascii_size] = 40;
        assert!(Layout::of(version(14, false), &table).is_some());
        assert!(Layout::of(version(14, true), &table).is_none());
        assert!(Layout::of(version(16, false), &table).is_none());
        assert!(Layout::of(version(14, false), &table[..300]).is_none());
    }
}
