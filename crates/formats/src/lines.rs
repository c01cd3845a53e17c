//! Text, however it was saved.

use crate::Error;
use crate::error::within;
use crate::limits::MAX_RECORD;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

const CHUNK: u64 = 1 << 16;
/// How much of a bad line its message shows.
const QUOTED: usize = 60;

/// `input` as UTF-8, from UTF-8 or from whatever its byte-order mark says.
pub(crate) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input)
}

/// Says what is wrong with a line, and how it starts.
pub(crate) fn complaint(problem: &str, line: &str) -> String {
    let line = line.trim();
    let shown = &line[..line.floor_char_boundary(QUOTED)];
    format!("{problem}: \"{shown}{}\"", if shown.len() < line.len() { "…" } else { "" })
}

/// Gives `take` each line and its number. An error that names no line is put down to the line at hand.
pub(crate) fn for_each(
    input: impl Read,
    mut take: impl FnMut(u64, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    let at = |number, cause| match cause {
        Error::Line(..) => cause,
        _ => Error::Line(number, cause.to_string()),
    };
    let mut input = decoded(input);
    let (mut buffer, mut number, mut after_return) = (Vec::new(), 1, false);
    loop {
        let known = buffer.len();
        within(known, MAX_RECORD, "bytes in a line").map_err(|cause| at(number, cause))?;
        let is_over = input.by_ref().take(CHUNK).read_to_end(&mut buffer)? == 0;
        if is_over && known > 0 {
            buffer.push(b'\n');
        }
        let whole = memchr::memrchr2(b'\n', b'\r', &buffer[known..]).map_or(0, |last| known + last + 1);
        let text = std::str::from_utf8(&buffer[..whole]).map_err(Error::invalid)?;
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            let is_return = buffer[end] == b'\r';
            if !(std::mem::replace(&mut after_return, is_return) && line.is_empty() && !is_return) {
                // Files that were joined with `cat` have a byte-order mark each.
                take(number, line.trim_start_matches('\u{feff}')).map_err(|cause| at(number, cause))?;
                number += 1;
            }
        }
        if is_over {
            return Ok(());
        }
        buffer.drain(..whole);
    }
}
