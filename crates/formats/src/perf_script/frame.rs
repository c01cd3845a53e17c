//! A frame's line, `ADDRESS SYMBOL+0xOFFSET (MODULE)`, and the line of its source that may follow it.

use super::{INLINED, is_decimal, words};

#[derive(Debug, PartialEq)]
pub(super) struct FrameLine<'a> {
    pub address: u64,
    /// Empty if perf had no name, or was not asked for it.
    pub symbol: &'a str,
    /// A path, [`INLINED`], or empty.
    pub module: &'a str,
}

pub(super) fn parse(line: &str) -> Option<FrameLine<'_>> {
    let word = words(line).next()?;
    let address = word.address().or_else(|| u64::from_str_radix(word.text.strip_prefix("0x")?, 16).ok())?;
    let (symbol, module) = split_module(line[word.end()..].trim_end());
    let symbol = without_offset(symbol.trim());
    let symbol = if ["[unknown]", "unknown"].contains(&symbol) { "" } else { symbol };
    Some(FrameLine { address, symbol, module: without_offset(module) })
}

/// Finds the frame of a sample with no call chain, in what follows its event.
pub(super) fn after_event(rest: &str, may_have_fields: bool) -> Option<FrameLine<'_>> {
    // Other fields that come after the frame, and the branch stack, which is all addresses and slashes.
    let is_trailer = |word: &str| {
        ["ilen:", "insn:"].contains(&word)
            || word.starts_with("ABI:")
            || word.starts_with("0x") && word.contains("/0x")
    };
    let rest = &rest[..words(rest).find(|word| is_trailer(word.text)).map_or(rest.len(), |word| word.start)];
    // With `-F +addr` the address of the data comes first.
    let padded = words(rest).filter(|word| word.is_padded_address()).last();
    let line = &rest[padded.map_or(0, |word| word.start)..];
    let closed = [" (/", " (["].iter().filter_map(|mark| line.find(mark)).min();
    let end = closed.and_then(|open| Some(open + line[open..].rfind(')')? + 1)).unwrap_or(line.len());
    parse(&line[..end])
        .filter(|frame| !may_have_fields || closed.is_some() || padded.is_some() && !frame.symbol.is_empty())
}

/// A tracepoint's fields, which are what follows its event less the frame of a sample with no call chain.
pub(super) fn fields(rest: &str) -> &str {
    let address = words(rest).filter(|word| word.is_padded_address()).last();
    let frame = address.filter(|_| after_event(rest, true).is_some());
    rest[..frame.map_or(rest.len(), |word| word.start)].trim()
}

/// Both a symbol and a path can hold brackets, as in `f(int) (/opt/app (deleted))`.
pub(crate) fn split_module(text: &str) -> (&str, &str) {
    let Some(inner) = text.strip_suffix(')') else { return (text, "") };
    let mut depth = 1;
    let balanced = inner.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    let open = balanced
        .filter(|&open| inner[..open].ends_with([' ', '\t']))
        .or_else(|| Some(inner.rfind(" (/")? + 1));
    open.map_or((text, ""), |open| (&inner[..open], &inner[open + 1..]))
}

pub(crate) fn without_offset(name: &str) -> &str {
    let digits = name.trim_end_matches(|digit: char| digit.is_ascii_hexdigit());
    digits.strip_suffix("+0x").filter(|_| digits.len() < name.len()).unwrap_or(name)
}

#[derive(Debug, PartialEq)]
pub(super) struct SourceLine<'a> {
    /// Empty if perf did not find it.
    pub file: &'a str,
    pub line: u32,
    pub is_inlined: bool,
}

/// Reads `FILE:LINE`, or the `MODULE[ADDRESS]` or `SYMBOL+OFFSET` that stands for one that was not found.
pub(super) fn parse_source(text: &str) -> Option<SourceLine<'_>> {
    let text = text.strip_prefix("  ").filter(|text| !text.starts_with(' '))?.trim_end();
    let (text, remark) = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).unwrap_or((text, ""));
    let is_inlined = remark == INLINED;
    if let Some((file, line)) = text.rsplit_once(':').filter(|(_, line)| is_decimal(line) || *line == "?") {
        let file = if file == "??" { "" } else { file };
        return Some(SourceLine { file, line: line.parse().unwrap_or(0), is_inlined });
    }
    let is_place = text.ends_with(']') || text.rsplit_once('+').is_some_and(|(_, offset)| is_decimal(offset));
    is_place.then_some(SourceLine { file: "", line: 0, is_inlined })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_spaces_stay_with_their_symbol_or_path() {
        for (line, symbol, module) in [
            ("\t1f f(int, char)+0x8 (/my app (deleted))", "f(int, char)", "/my app (deleted)"),
            (
                "\t1f std::function<void (int)>::operator()(int)",
                "std::function<void (int)>::operator()(int)",
                "",
            ),
            ("\t1f [unknown] (/a.so+0x1f)", "", "/a.so"),
            ("\t1f (/smile:))", "", "/smile:)"),
            ("\t1f add", "add", ""),
        ] {
            assert_eq!(parse(line), Some(FrameLine { address: 0x1f, symbol, module }));
        }
    }
}
