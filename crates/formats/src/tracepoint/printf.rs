//! The kernel's `printf`, by `Documentation/core-api/printk-formats.rst`.

use super::field::narrowed;
use super::value::Value;
use super::{MAX_TEXT, hex};
use std::net::{Ipv4Addr, Ipv6Addr};

const MAX_WIDTH: usize = 256;

/// `None` if a value is missing or of the wrong kind, or a conversion is not known here.
pub(super) fn print<'a>(
    template: &str,
    mut values: impl Iterator<Item = Option<Value<'a>>>,
) -> Option<String> {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((plain, after)) = rest.split_once('%') {
        text += plain;
        rest = after;
        if let Some(after) = rest.strip_prefix('%') {
            text.push('%');
            rest = after;
            continue;
        }
        let conversion = Conversion::take(&mut rest, &mut values)?;
        text += &conversion.print(values.next()??)?;
        if text.len() > MAX_TEXT {
            return None;
        }
    }
    Some(text + rest)
}

/// What follows a `%`.
struct Conversion<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    bits: u32,
    /// One letter, or `p` and those that say what it points to.
    kind: &'a str,
}

fn take_while<'a>(text: &mut &'a str, is_wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.len() - text.trim_start_matches(is_wanted).len());
    *text = rest;
    taken
}

impl<'a> Conversion<'a> {
    fn take<'v>(text: &mut &'a str, values: &mut impl Iterator<Item = Option<Value<'v>>>) -> Option<Self> {
        let mut size = |text: &mut &str| match take_while(text, |it| it.is_ascii_digit() || it == '*') {
            "" => Some(0),
            "*" => usize::try_from(values.next()??.number()?).ok(),
            digits => digits.parse().ok(),
        };
        let flags = take_while(text, |flag| "-+ #0".contains(flag));
        let width = size(text)?.min(MAX_WIDTH);
        let precision = if take_while(text, |it| it == '.').is_empty() { None } else { Some(size(text)?) };
        let bits = match take_while(text, |length| "hlLzZtj".contains(length)) {
            "hh" => 8,
            "h" => 16,
            "" => 32,
            _ => 64,
        };
        let kind = if text.starts_with('p') {
            take_while(text, |letter| letter.is_ascii_alphanumeric())
        } else {
            let (kind, rest) = text.split_at_checked(1)?;
            *text = rest;
            kind
        };
        Some(Self { flags, width, precision, bits, kind })
    }

    fn print(&self, value: Value<'_>) -> Option<String> {
        let text = match (self.kind, value) {
            ("s", value) => {
                let text = match value {
                    Value::Number(0) => "(null)".into(),
                    // The string stayed in the kernel.
                    Value::Number(address) => format!("{address:#x}"),
                    array => array.text()?,
                };
                text[..text.floor_char_boundary(self.precision.unwrap_or(usize::MAX))].into()
            }
            ("c", value) => char::from(value.number()? as u8).into(),
            // perf leaves this one to the C library.
            ("p", Value::Number(0)) => "(nil)".into(),
            // A profile names no address but those of its frames.
            ("p" | "px" | "pK" | "pS" | "ps" | "pF" | "pf", Value::Number(address)) => {
                format!("{address:#x}")
            }
            ("pI4", Value::Bytes(bytes)) => Ipv4Addr::from(*bytes.first_chunk::<4>()?).to_string(),
            ("pI6c", Value::Bytes(bytes)) => Ipv6Addr::from(*bytes.first_chunk::<16>()?).to_string(),
            ("pM", Value::Bytes(bytes)) => hex(bytes.get(..6)?, ":"),
            (_, value) => self.integer(value.number()?)?,
        };
        let width = self.width;
        Some(if self.flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") })
    }

    fn integer(&self, number: i64) -> Option<String> {
        let (signed, unsigned) =
            (narrowed(number, self.bits, true), narrowed(number, self.bits, false) as u64);
        let marked = |prefix| if self.flags.contains('#') && unsigned != 0 { prefix } else { "" };
        let (prefix, digits) = match self.kind {
            "d" | "i" if signed < 0 => ("-", signed.unsigned_abs().to_string()),
            "d" | "i" => (if self.flags.contains('+') { "+" } else { "" }, signed.to_string()),
            "u" => ("", unsigned.to_string()),
            "o" => (marked("0"), format!("{unsigned:o}")),
            "x" => (marked("0x"), format!("{unsigned:x}")),
            "X" => (marked("0X"), format!("{unsigned:X}")),
            _ => return None,
        };
        let is_filled = self.flags.contains('0') && !self.flags.contains('-');
        let filled = if is_filled { self.width.saturating_sub(prefix.len()) } else { 0 };
        let least = self.precision.unwrap_or(filled).min(MAX_WIDTH);
        Some(format!("{prefix}{digits:0>least$}"))
    }
}
