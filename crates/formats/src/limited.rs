//! Input that may not be longer than a limit.

use crate::Error;
use crate::limits::MAX_WHOLE;
use std::io::{self, Read};

/// The whole of an input that cannot be read as a stream.
pub(crate) fn read_whole(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Limited::new(input, MAX_WHOLE).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Fails where [`Read::take`] would make a long input look short.
pub(crate) struct Limited<R> {
    input: R,
    count: u64,
    limit: u64,
}

impl<R> Limited<R> {
    pub fn new(input: R, limit: u64) -> Self {
        Self { input, count: 0, limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.count += count as u64;
        if self.count > self.limit {
            return Err(io::Error::other(Error::Limit { limit: self.limit >> 30, what: "GB of input" }));
        }
        Ok(count)
    }
}
