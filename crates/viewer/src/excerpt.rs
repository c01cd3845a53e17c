//! Which lines of a source file a page shows.

use crate::data::{SourceFile, SourceLine};
use calor_annotate::SourceText;
use std::collections::{BTreeMap, BTreeSet};

const CONTEXT_LINES: u32 = 3;
/// A saved page has at most this many lines of a script's function, besides those near its samples.
const MAX_FUNCTION_LINES: usize = 400;
/// A minified script is one line.
const MAX_LINE_BYTES: usize = 2000;
/// Words that open a block which is no function.
const STATEMENTS: [&str; 7] = ["if", "for", "while", "do", "switch", "try", "with"];

/// What is wanted of a file.
pub(crate) enum Excerpt<'a> {
    Whole,
    /// These lines, and a few around each.
    Near(&'a BTreeSet<u32>),
    /// The same, and the whole function that begins at the first of them. A script's profile may give no other.
    Function(&'a BTreeSet<u32>),
}

pub(crate) fn source_file(path: &str, source: &SourceText, excerpt: Excerpt) -> SourceFile {
    let wanted = match excerpt {
        Excerpt::Whole => source.lines.keys().copied().collect(),
        Excerpt::Near(lines) => lines.clone(),
        Excerpt::Function(lines) => {
            let body = lines.first().into_iter().flat_map(|&first| first..=last_line(&source.lines, first));
            body.chain(lines.iter().copied()).collect()
        }
    };
    let mut lines = Vec::new();
    for (&number, text) in &source.lines {
        let context = number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES);
        if wanted.range(context).next().is_some() {
            lines.push(SourceLine { number, text: shortened(text) });
        }
    }
    let has_more = lines.last().map(|line| &line.number) != source.lines.keys().next_back();
    SourceFile { path: path.into(), is_newer: source.is_newer, lines, has_more }
}

fn shortened(line: &str) -> String {
    if line.len() <= MAX_LINE_BYTES {
        line.into()
    } else {
        format!("{}…", &line[..line.floor_char_boundary(MAX_LINE_BYTES)])
    }
}

/// Where the function at `first` ends, by its indentation. That line is its heading, or in ArkTS its first statement.
fn last_line(lines: &BTreeMap<u32, String>, first: u32) -> u32 {
    let indent = |text: &str| text.len() - text.trim_start().len();
    let mut filled =
        lines.range(first..).take(MAX_FUNCTION_LINES).filter(|(_, text)| !text.is_empty()).peekable();
    let Some((_, start)) = filled.next() else { return first };
    let word =
        start.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or_default();
    let is_heading =
        !STATEMENTS.contains(&word) && filled.peek().is_some_and(|(_, next)| indent(next) > indent(start));
    // A heading of several lines ends in a bracket under its start.
    let is_inside = |text: &str| {
        indent(text) > indent(start)
            || indent(text) == indent(start) && (!is_heading || text.trim_start().starts_with(')'))
    };
    filled.take_while(|(_, text)| is_inside(text)).last().map_or(first, |(&number, _)| number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(text: &str) -> BTreeMap<u32, String> {
        (1..).zip(text.lines().map(String::from)).collect()
    }

    #[test]
    fn a_function_ends_where_its_indentation_does() {
        for (text, first, last) in [
            ("function f() {\n  a();\n\n  b();\n}\ng();", 1, 4),
            ("def f(\n    a,\n):\n    return a\ndef g():\n    pass", 1, 4),
            ("draw() {\n  if (a) {\n    b()\n  }\n  c()\n}\nother() {\n}", 2, 5),
            ("f()", 9, 9),
        ] {
            assert_eq!(last_line(&numbered(text), first), last, "{text}");
        }
    }

    #[test]
    fn a_long_function_is_shown_whole_and_what_follows_is_marked() {
        let text = format!("function f() {{\n{}}}\n{}", "  step();\n".repeat(63), "other();\n".repeat(50));
        let source = SourceText { lines: numbered(&text), is_newer: false };
        let file = source_file("a.js", &source, Excerpt::Function(&[1].into()));
        assert_eq!((file.lines.len(), &*file.lines[64].text, file.has_more), (67, "}", true));
        let file = source_file("a.js", &source, Excerpt::Whole);
        assert_eq!((file.lines.len(), file.has_more), (115, false));
    }
}
