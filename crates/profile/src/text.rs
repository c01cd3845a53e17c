//! Names come from the profiled program, and may hold anything.

use std::borrow::Cow;

/// `text` with its control characters written as escapes, so that it stays one line of plain text.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The second group reorders the text around it.
    let special = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(special) {
        return text.into();
    }
    text.chars().map(|c| if special(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escape_sequences_and_line_ends_become_text() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), "a\\u{1b}[2J\\nb\\u{202e}");
        assert_eq!(printable("größe<T>"), "größe<T>");
    }
}
