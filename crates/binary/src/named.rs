//! What an address is named by: a function, its file and a line.

use std::sync::Arc;

/// One function at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// The demangled name, or `module+0xSTART` where there is none.
    pub name: Arc<str>,
    /// Whether a name was found.
    pub named: bool,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line, or 0.
    pub line: u32,
}

impl Named {
    /// A function with no file and no line.
    pub fn bare(name: impl Into<Arc<str>>, named: bool) -> Self {
        Self { name: name.into(), named, file: None, line: 0 }
    }
}
