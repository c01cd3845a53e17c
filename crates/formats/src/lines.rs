//! Text, however it was saved.

use crate::Error;
use crate::error::check_limit;
use crate::limits::MAX_RECORD;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

const CHUNK: u64 = 1 << 16;
/// How much of a bad line its message shows.
const MAX_QUOTED_BYTES: usize = 60;

/// `input` as UTF-8, from UTF-8 or from whatever its byte-order mark says.
pub(crate) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input)
}

/// Says what is wrong with a line, and how it starts.
pub(crate) fn quote_line(problem: &str, line: &str) -> String {
    let line = line.trim();
    let shown = &line[..line.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("{problem}: \"{shown}{}\"", if shown.len() < line.len() { "…" } else { "" })
}

/// Gives `take` each line and its number. An error that names no line is put down to the line at hand.
pub(crate) fn for_each(
    input: impl Read,
    mut take: impl FnMut(u64, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    match for_each_finished(input, &mut take)? {
        Some((number, line)) => take(number, &line).map_err(|cause| at(number, cause)),
        None => Ok(()),
    }
}

/// Puts an error down to the line with this number, unless it names one already.
pub(crate) fn at(number: u64, cause: Error) -> Error {
    match cause {
        Error::Line(..) => cause,
        _ => Error::Line(number, cause.to_string()),
    }
}

/// The same as [`for_each`], but a last line that has no line end is returned instead, with its number.
pub(crate) fn for_each_finished(
    input: impl Read,
    mut take: impl FnMut(u64, &str) -> Result<(), Error>,
) -> Result<Option<(u64, String)>, Error> {
    let mut input = decoded(input);
    let (mut buffer, mut number, mut after_return) = (Vec::new(), 1, false);
    loop {
        let known = buffer.len();
        check_limit(known, MAX_RECORD, "bytes in a line").map_err(|cause| at(number, cause))?;
        if input.by_ref().take(CHUNK).read_to_end(&mut buffer)? == 0 {
            let rest = String::from_utf8(buffer).map_err(Error::invalid)?;
            let rest = rest.trim_start_matches('\u{feff}');
            return Ok((!rest.is_empty()).then(|| (number, rest.into())));
        }
        let whole = memchr::memrchr2(b'\n', b'\r', &buffer[known..]).map_or(0, |last| known + last + 1);
        let text = std::str::from_utf8(&buffer[..whole]).map_err(Error::invalid)?;
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            let line = &text[start..end];
            start = end + 1;
            let is_return = buffer[end] == b'\r';
            let is_end_of_crlf = after_return && line.is_empty() && !is_return;
            after_return = is_return;
            if !is_end_of_crlf {
                // Files that were joined with `cat` have a byte-order mark each.
                take(number, line.trim_start_matches('\u{feff}')).map_err(|cause| at(number, cause))?;
                number += 1;
            }
        }
        buffer.drain(..whole);
    }
}
