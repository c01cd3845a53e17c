//! The text of `perf script`, and of simpleperf's `report_sample.py`.
//!
//! ```text
//! my app 120/123 [001] 11989.052110:    2000000 cpu-clock:
//!             11e8 sixty+0x8 (/opt/my app)
//!   spin.h:12
//! ```
//!
//! `perf script -F` can leave out any field, and names hold spaces, so fields are told by their form and by
//! the widths that perf pads them to.

mod frame;
mod header;
mod read;
mod width;
mod write;

pub(crate) use frame::{split_module, without_offset};
pub use read::read;
pub use write::write;

/// What perf puts in the place of the module of an inlined function.
const INLINED: &str = "inlined";

/// Whether a line is one that only `perf script` would write.
pub(crate) fn is_typical(line: &str) -> bool {
    let header = header::parse(line);
    // A folded stack can have colons in its names, and its count may stand in a column of its own.
    let is_count = |word: &Word| is_decimal(word.text) && line[word.end()..].trim().is_empty();
    let has_fields = header.event.is_some() && (header.tid.is_some() || header.period.is_some())
        || line.contains("PERF_RECORD_")
        || words(line).any(|word| word.is_padded_address() && !is_count(&word));
    header.time.is_some()
        || has_fields && !line.contains(';')
        || line.starts_with('\t') && line.ends_with(')')
}

/// Whether a line has the fields that start a sample: a time, or an event after a thread or a period.
pub(crate) fn starts_sample(line: &str) -> bool {
    let header = header::parse(line);
    let has_event = header.event.is_some() && (header.tid.is_some() || header.period.is_some());
    (header.time.is_some() || has_event) && !line.contains(';')
}

/// Whether a line is a frame by its words alone, however it is indented. Many words are also addresses, as in
/// `a bad line`, so it takes a module, or an address that no prose would have.
pub(crate) fn is_frame(line: &str) -> bool {
    let Some((frame, address)) = frame::parse(line).zip(words(line).next()) else { return false };
    let is_long = address.text.len() >= 4 && address.text.contains(|digit: char| digit.is_ascii_digit());
    is_long || frame.module.starts_with(['/', '[']) || frame.module == INLINED || line.trim() == address.text
}

/// A word of a line.
#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    start: usize,
    /// Its length together with the spaces before it.
    width: usize,
}

impl Word<'_> {
    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn address(&self) -> Option<u64> {
        u64::from_str_radix(self.text, 16).ok().filter(|_| !self.text.starts_with('+'))
    }

    /// perf pads an address to 16 columns, after a space or a tab.
    fn is_padded_address(&self) -> bool {
        self.width > 16 && self.address().is_some()
    }
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> + Clone {
    let (bytes, mut end) = (line.as_bytes(), 0);
    std::iter::from_fn(move || {
        let last_end = end;
        let start = end + bytes[end..].iter().position(|byte| !byte.is_ascii_whitespace())?;
        end = bytes[start..]
            .iter()
            .position(u8::is_ascii_whitespace)
            .map_or(bytes.len(), |length| start + length);
        Some(Word { text: &line[start..end], start, width: end - last_end })
    })
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
