//! Follows a file that a runtime is still writing.

use super::{Change, CodeMap, PerfMapLine, dump, text};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const CHUNK: u64 = 1 << 20;
/// This much of what was read last must still be there, or the file has been written anew.
const WITNESS: usize = 64;

/// The kinds of log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines with no times, each of which holds from when it is read.
    PerfMap,
    /// Records with times on the monotonic clock.
    JitDump,
}

/// A runtime's log, and its code as it was at some time.
pub struct Log<R = File> {
    file: R,
    format: Format,
    parser: dump::Parser,
    /// The start of a line or a record whose end has not been written yet.
    partial: Vec<u8>,
    witness: Vec<u8>,
    /// What has been read, and lies after the time of `map`.
    later: VecDeque<(u64, Change)>,
    map: CodeMap,
    is_broken: bool,
    unread_lines: u64,
}

impl Log {
    /// Reads nothing yet.
    pub fn open(path: &Path, format: Format) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self::new(File::open(path)?, format))
    }
}

impl<R: Read + Seek> Log<R> {
    /// The same, of a file that is open.
    pub fn new(file: R, format: Format) -> Self {
        let (parser, partial, witness, later, map) = Default::default();
        Self { file, format, parser, partial, witness, later, map, is_broken: false, unread_lines: 0 }
    }

    /// Takes in what has been written since the last call. `on_label` sees each new label, in order.
    pub fn read_on(&mut self, mut on_label: impl FnMut(&str)) {
        self.is_broken = self.is_broken || self.read(&mut on_label).is_err();
    }

    fn read(&mut self, on_label: &mut impl FnMut(&str)) -> io::Result<()> {
        // Java writes its whole map again each time that it is asked.
        let mut found = Vec::new();
        self.file.seek(SeekFrom::Current(-(self.witness.len() as i64)))?;
        self.file.by_ref().take(self.witness.len() as u64).read_to_end(&mut found)?;
        if found != self.witness {
            self.file.rewind()?;
            (self.parser, self.partial, self.witness, self.later) = Default::default();
            self.map.clear();
        }
        loop {
            let count = self.file.by_ref().take(CHUNK).read_to_end(&mut self.partial)?;
            if count == 0 {
                return Ok(());
            }
            self.witness = self.partial[self.partial.len() - count.min(WITNESS)..].to_vec();
            let mut take = |time, change| {
                if let Change::Load { label, .. } = &change {
                    on_label(label);
                }
                match time {
                    0 if self.later.is_empty() => self.map.apply(change),
                    _ => self.later.push_back((time, change)),
                }
            };
            let done = match self.format {
                Format::JitDump => self.parser.parse(&self.partial, take).ok(),
                Format::PerfMap => {
                    let done = memchr::memrchr(b'\n', &self.partial).map_or(0, |end| end + 1);
                    for line in self.partial[..done].split(|&byte| byte == b'\n').map(text) {
                        match PerfMapLine::parse(&line) {
                            Some(PerfMapLine { start, size, label }) => {
                                take(0, Change::Load { start, size, label: label.into() })
                            }
                            None => self.unread_lines += u64::from(!line.trim().is_empty()),
                        }
                    }
                    (self.partial.len() - done < CHUNK as usize).then_some(done)
                }
            };
            self.partial.drain(..done.ok_or(io::ErrorKind::InvalidData)?);
        }
    }

    /// Brings the map up to `time`. It never goes back.
    pub fn advance(&mut self, time: u64) {
        while let Some((_, change)) = self.later.pop_front_if(|(then, _)| *then <= time) {
            self.map.apply(change);
        }
    }

    /// The code as it was at the latest time that was asked for.
    pub fn map(&self) -> &CodeMap {
        &self.map
    }

    /// Whether some of the file could not be read.
    pub fn is_damaged(&self) -> bool {
        self.is_broken || self.unread_lines > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use dump::tests::{header, record};
    use std::io::Cursor;

    fn label_at<R: Read + Seek>(log: &Log<R>, address: u64) -> &str {
        log.map().find(address).map_or("", |(code, _)| &code.label)
    }

    #[test]
    fn an_address_is_named_as_it_was_at_the_time() {
        let file = [
            header(),
            record(0, 10, &[0, 0, 100, 50, 0], "first\0"),
            record(1, 20, &[0, 0, 100, 500, 50, 0], ""),
            record(0, 30, &[0, 0, 90, 20, 0], "second\0"),
        ];
        let mut log = Log::new(Cursor::new(file.concat()), Format::JitDump);
        log.read_on(|_| {});
        for (time, expected) in
            [(9, ["", "", ""]), (10, ["first", "first", ""]), (30, ["second", "", "first"])]
        {
            log.advance(time);
            assert_eq!([105, 140, 549].map(|address| label_at(&log, address)), expected, "{time}");
        }
    }

    #[test]
    fn a_perf_map_is_followed_as_it_grows_and_when_it_is_written_anew() {
        let mut log = Log::new(Cursor::new(Vec::new()), Format::PerfMap);
        for (text, expected) in [
            ("10 8 one\n20 8 t", ["one", ""]),
            ("10 8 one\n20 8 two\n", ["one", "two"]),
            ("20 8 a longer name than both\n", ["", "a longer name than both"]),
        ] {
            *log.file.get_mut() = text.into();
            log.read_on(|_| {});
            assert_eq!(
                ([0x10, 0x27].map(|address| label_at(&log, address)), log.is_damaged()),
                (expected, false)
            );
        }
        log.file.get_mut().extend(b"no line of a map\n");
        log.read_on(|_| {});
        assert!(log.is_damaged());
    }
}
