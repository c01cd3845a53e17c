//! What V8, CPython and others mean by their labels of code.

use calor_profile::Category;
use std::borrow::Cow;

/// What V8 puts before a function's name.
const V8_FUNCTIONS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"];
/// Both a function's name and a script's may hold spaces. These begin a script's.
const SCRIPT_STARTS: [&str; 6] = [" /", " file:", " node:", " http:", " https:", " [worker eval]"];

/// A label taken apart.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Label<'a> {
    /// The label as it was.
    pub whole: &'a str,
    /// What [`full_name`](Self::full_name) puts before `name`.
    prefix: &'static str,
    /// What it puts after.
    suffix: &'static str,
    /// The function, without its tier. Empty if it has no name.
    pub name: &'a str,
    /// The path or URL of its script, or empty.
    pub script: &'a str,
    /// The line of its definition, from 1, or 0 if unknown.
    pub line: u32,
    /// The column of its definition, from 1, or 0 if unknown.
    pub column: u32,
    /// Its tier. `None` for a part of V8 itself.
    pub tag: Option<Category>,
}

impl<'a> Label<'a> {
    /// One in no known form is the name of compiled code.
    pub fn parse(whole: &'a str) -> Self {
        let plain = |name, tag| Self { whole, name, tag, ..Self::default() };
        if let Some((name, script)) = whole.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
            return Self { script, ..plain(name, Some(Category::Interpreted)) };
        }
        if let Some((name, tag)) = crate::dotnet::parse_label(whole) {
            return plain(name, Some(tag));
        }
        match whole.split_once(':') {
            Some((kind, rest)) if V8_FUNCTIONS.contains(&kind) && !rest.starts_with(':') => {
                Self { whole, ..v8_function(rest) }
            }
            Some(("Builtin", name)) => Self { prefix: "Builtins_", ..plain(name, None) },
            Some(("BytecodeHandler", name)) => {
                Self { prefix: "Builtins_", suffix: "Handler", ..plain(name, None) }
            }
            Some(("RegExp", source)) => Self { prefix: "RegExp: ", ..plain(source, Some(Category::Builtin)) },
            Some((kind, rest)) if kind.starts_with("RegExp.") => {
                let source = rest.strip_prefix(" '").and_then(|rest| rest.rsplit_once("' flags:"));
                Self {
                    prefix: "RegExp: ",
                    ..plain(source.map_or(rest, |(source, _)| source), Some(Category::Builtin))
                }
            }
            // HotSpot's.
            _ if whole == "Interpreter" => plain(whole, Some(Category::Interpreted)),
            _ => plain(whole, Some(Category::Jit)),
        }
    }

    /// The name that the same code has elsewhere, such as in the symbols of V8's builtins.
    pub fn full_name(&self) -> String {
        format!("{}{}{}", self.prefix, crate::dotnet::without_addresses(self.name), self.suffix)
    }

    /// Whether two labels differ at most in their tier.
    pub(crate) fn is_same_function(&self, other: &Label<'_>) -> bool {
        (self.prefix, self.name, self.suffix) == (other.prefix, other.name, other.suffix)
            && (self.script, self.line, self.column) == (other.script, other.line, other.column)
    }
}

/// As in `*'name /path/script.js:12:3`. `~` or no mark is the interpreter, `^`, `+` and `*` are compilers, an
/// `o` before those is for a loop that was entered midway, and a `'` is for one closure's code.
fn v8_function(text: &str) -> Label<'_> {
    const COMPILERS: [char; 3] = ['^', '+', '*'];
    let compiled = text.strip_prefix('o').unwrap_or(text).strip_prefix(COMPILERS);
    let mut rest =
        compiled.map_or(text.strip_prefix('~').unwrap_or(text), |rest| rest.trim_start_matches('\''));
    let mut numbers = Vec::new();
    while let Some((before, Ok(number))) =
        rest.rsplit_once(':').map(|(before, end)| (before, end.parse())).filter(|_| numbers.len() < 2)
    {
        numbers.insert(0, number);
        rest = before;
    }
    if numbers.is_empty()
        && let Some(name) = ["-liftoff", "-turbofan"].iter().find_map(|tier| rest.strip_suffix(tier))
    {
        return Label { name, tag: Some(Category::Jit), ..Label::default() };
    }
    let space = SCRIPT_STARTS.iter().filter_map(|start| rest.find(start)).min().or(rest.rfind(' '));
    let (name, script) =
        space.filter(|_| !numbers.is_empty()).map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
    let [line, column] = [0, 1].map(|index| numbers.get(index).copied().unwrap_or(0));
    let tag = Some(if compiled.is_some() { Category::Jit } else { Category::Interpreted });
    Label { name, script, line, column, tag, ..Label::default() }
}

/// The path of a `file:` URL. Anything else stays as it is.
pub fn script_path(script: &str) -> Cow<'_, str> {
    let path = || url::Url::parse(script).ok()?.to_file_path().ok()?.into_os_string().into_string().ok();
    if script.starts_with("file:")
        && let Some(path) = path()
    {
        return path.into();
    }
    script.into()
}

/// The name of a function that its own does not tell from others of its script.
pub fn placed_name(name: &str, script: &str, line: u32, column: u32) -> String {
    let script = script.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    match (line, column) {
        _ if script.is_empty() => name.into(),
        (0, _) => format!("{name} {script}"),
        (line, 0) => format!("{name} {script}:{line}"),
        (line, column) => format!("{name} {script}:{line}:{column}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Category::*;

    #[test]
    fn the_labels_of_node_python_and_java_are_taken_apart() {
        for (label, expected) in [
            ("JS:~fib /app/a.js:1:13", ("fib", "/app/a.js", 1, 13, Some(Interpreted))),
            ("JS:o*'fib /app/a.js:1:13", ("fib", "/app/a.js", 1, 13, Some(Jit))),
            ("JS:late [worker eval]:1:14", ("late", "[worker eval]", 1, 14, Some(Interpreted))),
            ("JS:open node:fs:7:2", ("open", "node:fs", 7, 2, Some(Interpreted))),
            ("JS:^get size file:///my app/a.mjs:2:3", ("get size", "file:///my app/a.mjs", 2, 3, Some(Jit))),
            ("Eval:~ [eval]:1:1", ("", "[eval]", 1, 1, Some(Interpreted))),
            ("LazyCompile:*old /a.js:5", ("old", "/a.js", 5, 0, Some(Jit))),
            ("JS:sum-3-liftoff", ("sum-3", "", 0, 0, Some(Jit))),
            ("BytecodeHandler:Add", ("Builtins_AddHandler", "", 0, 0, None)),
            ("RegExp:a+b", ("RegExp: a+b", "", 0, 0, Some(Builtin))),
            ("RegExp.< src: 'a+b' flags: 'g'", ("RegExp: a+b", "", 0, 0, Some(Builtin))),
            ("py::K.run:/app/a:b.py", ("K.run", "/app/a:b.py", 0, 0, Some(Interpreted))),
            ("long Main.fib(int)", ("long Main.fib(int)", "", 0, 0, Some(Jit))),
            ("Script::run()", ("Script::run()", "", 0, 0, Some(Jit))),
        ] {
            let label = Label::parse(label);
            assert_eq!((&*label.full_name(), label.script, label.line, label.column, label.tag), expected);
        }
    }
}
