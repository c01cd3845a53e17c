//! JavaScript's strings may hold half a surrogate pair, and JSON can spell that, as `"\ud83d"`. Rust's strings
//! cannot, so the half becomes U+FFFD before the parser sees it.

use std::io::{self, Read};

const CHUNK: u64 = 1 << 16;
/// The length of `\uXXXX`.
const ESCAPE: usize = 6;
const REPLACEMENT: &[u8; ESCAPE] = b"\\ufffd";

/// JSON text in which every escaped surrogate has its other half.
pub struct WellFormed<R> {
    input: R,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    consumed: usize,
    /// How much of the buffer has been checked. The rest is the start of an escape.
    checked: usize,
}

impl<R> WellFormed<R> {
    /// Replaces the lone surrogates of `input` as it is read.
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), consumed: 0, checked: 0 }
    }
}

impl<R: Read> Read for WellFormed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.consumed == self.checked {
            self.buffer.drain(..self.checked);
            (self.consumed, self.checked) = (0, 0);
            let is_last = self.input.by_ref().take(CHUNK).read_to_end(&mut self.buffer)? == 0;
            self.checked = replace_lone_surrogates(&mut self.buffer, is_last);
            if is_last {
                break;
            }
        }
        let count = (&self.buffer[self.consumed..self.checked]).read(out)?;
        self.consumed += count;
        Ok(count)
    }
}

/// Replaces the lone surrogates in `text`. Returns how far it got, since a pair may go on in the next chunk.
fn replace_lone_surrogates(text: &mut [u8], is_last: bool) -> usize {
    let mut at = 0;
    while let Some(distance) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += distance;
        if !is_last && text.len() - at < 2 * ESCAPE {
            return at;
        }
        at += match code_unit(text, at) {
            Some(0xd800..=0xdbff) if matches!(code_unit(text, at + ESCAPE), Some(0xdc00..=0xdfff)) => {
                2 * ESCAPE
            }
            Some(0xd800..=0xdfff) => {
                text[at..at + ESCAPE].copy_from_slice(REPLACEMENT);
                ESCAPE
            }
            // This steps over the second backslash of `\\`.
            _ => 2,
        };
    }
    text.len()
}

/// The value of a `\uXXXX` that starts at `at`.
fn code_unit(text: &[u8], at: usize) -> Option<u16> {
    let digits = text.get(at..at + ESCAPE)?.strip_prefix(b"\\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_halves_are_replaced_wherever_a_chunk_ends() {
        let given = r"\ud83d\ude00 \\ud83d \ud83d\ud83d\ude00 \ude00\u00e9 \ud83d";
        let mended = r"\ud83d\ude00 \\ud83d \ufffd\ud83d\ude00 \ufffd\u00e9 \ufffd";
        for before_end in 0..=given.len() {
            let padding = " ".repeat(CHUNK as usize - before_end);
            let text = padding.clone() + given;
            assert!(io::read_to_string(WellFormed::new(text.as_bytes())).unwrap() == padding + mended);
        }
    }
}
