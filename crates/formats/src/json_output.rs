//! JSON that is safe to show.

use calor_profile::printable;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use std::borrow::Cow;
use std::io::{self, Write};

/// The same JSON, with escapes for the characters that it allows in strings but a terminal acts on.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    let acts = |c: char| c >= '\x7f' && matches!(printable(c.encode_utf8(&mut [0; 4])), Cow::Owned(_));
    if !json.contains(acts) {
        return json.into();
    }
    json.chars().map(|c| if acts(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        out.write_all(inert_json(fragment).as_bytes())
    }
}

/// Writes a value on one line, without ending the line.
pub(crate) fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, Inert))?)
}

/// Writes `[`, each item with commas between, and `]`.
pub(crate) fn write_list<W: Write, T>(
    out: &mut W,
    items: impl IntoIterator<Item = T>,
    mut write_item: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write_item(out, item)?;
    }
    out.write_all(b"]")
}
