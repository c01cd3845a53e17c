//! Names for the code that a JIT has made, from the process's perf map.

/// A frame of a script.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// The distance from the start of the function's code.
    pub relative_pc: u64,
    /// The function's name.
    pub function: String,
    /// Its source, or nothing.
    pub url: String,
    /// Where it starts there, or 0.
    pub line: u32,
    /// The same for the column.
    pub column: u32,
    /// The npm package that the source is in, or nothing.
    pub package: String,
    /// The perf map that names it.
    pub map: String,
}

impl std::fmt::Display for Script {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { function, package, url, line, column, .. } = self;
        out.write_str(&calor_profile::printable(&format!("at {function} {package} ({url}:{line}:{column})")))
    }
}

pub(crate) struct Scripts;

impl Scripts {
    pub fn of(_pid: u32) -> Self {
        Self
    }

    pub fn at(&mut self, _address: u64) -> Option<Script> {
        None
    }
}
