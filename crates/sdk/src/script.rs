//! Names for the code that a JIT has made, from the process's perf map.

use calor_runtime::jit::{Format, Label, Log, perf_map_of, script_path};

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

/// The perf map of one process, which may appear and grow at any time.
pub(crate) struct Scripts {
    pub pid: u32,
    log: Option<(String, Log)>,
}

impl Scripts {
    pub fn of(pid: u32) -> Self {
        Self { pid, log: None }
    }

    pub fn at(&mut self, address: u64) -> Option<Script> {
        if self.log.is_none() {
            let log = Log::open(&perf_map_of(self.pid)?, Format::PerfMap).ok()?;
            self.log = Some((format!("/tmp/perf-{}.map", self.pid), log));
        }
        let (map, log) = self.log.as_mut()?;
        log.read_new(|_| {});
        log.advance(u64::MAX);
        let (code, relative_pc) = log.map().find(address)?;
        let label = Label::parse(&code.label);
        let Label { script, line, column, .. } = label;
        let function = if label.name.is_empty() { "(anonymous)".into() } else { label.full_name() };
        let url = script_path(script).into_owned();
        let package = package_of(&url).into();
        Some(Script { relative_pc, function, url, line, column, package, map: map.clone() })
    }
}

/// As in `yaml` or `@scope/yaml`.
fn package_of(path: &str) -> &str {
    let Some((_, inside)) = path.rsplit_once("/node_modules/") else { return "" };
    let end = inside.match_indices('/').nth(inside.starts_with('@').into());
    end.map_or("", |(end, _)| &inside[..end])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_belongs_to_the_innermost_package_around_it() {
        for (path, package) in [
            ("/app/node_modules/a/node_modules/b/lib/x.js", "b"),
            ("/app/node_modules/@scope/c/x.js", "@scope/c"),
            ("/app/node_modules/x.js", ""),
            ("/app/x.js", ""),
        ] {
            assert_eq!(super::package_of(path), package);
        }
    }
}
