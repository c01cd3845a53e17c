//! Machine code and source lines, as they are gathered, packed and listed.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// All that annotating needs beside the profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourcesAndCode {
    /// The machine code of each function.
    pub bodies: Vec<Body>,
    /// The source files, by the paths that the compiler knew.
    pub sources: BTreeMap<String, SourceText>,
    /// Why a module has no code here, by its path.
    pub troubles: BTreeMap<String, String>,
}

/// The machine code of one function, or of one part of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Body {
    /// The path of its module.
    pub module: String,
    /// That module's build id.
    pub build_id: String,
    /// `x86_64` or `aarch64`.
    pub arch: String,
    /// Where it starts in the file.
    pub offset: u64,
    /// The address that the file's symbols give that.
    pub address: u64,
    /// The machine code, which a package keeps in an entry of its own.
    #[serde(skip)]
    pub code: Vec<u8>,
    /// From each of these addresses on: the function, then those inlined there.
    pub places: BTreeMap<u64, Vec<SourcePlace>>,
    /// The names of the addresses outside it that it jumps to or calls.
    pub targets: BTreeMap<u64, String>,
}

/// A place in a function's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourcePlace {
    /// The name of the function.
    pub function: String,
    /// The file, if it is known.
    pub file: Option<String>,
    /// The line, or 0.
    pub line: u32,
}

/// The part of a source file that matters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceText {
    /// The text of each line that was kept, by its number.
    pub lines: BTreeMap<u32, String>,
    /// Whether it was changed after its binary was built.
    pub is_newer: bool,
}
