//! Follows a file that a runtime is still writing.

use super::change::{Change, text};
use super::map::Sequence;
use super::{CodeMap, PerfMapLine, dump};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const CHUNK: u64 = 1 << 20;
/// This much of what was read last must still be there, or the file has been written anew.
const TAIL_BYTES: usize = 64;

/// The kinds of log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines with no times, of which it is known only that they were written before they were read.
    PerfMap,
    /// Records with times on the monotonic clock.
    JitDump,
}

/// What has been read, and has yet to reach the map.
enum Queued {
    Change(Change),
    /// The untimed changes before this one had all been written.
    Settled(Sequence),
}

/// A runtime's log, and its code as it was at some time.
pub struct Log<R = File> {
    file: R,
    format: Format,
    parser: dump::Parser,
    /// The start of a line or a record whose end has not been written yet.
    partial: Vec<u8>,
    tail: Vec<u8>,
    /// What has been read, and lies after the time of `map`.
    queued: VecDeque<(u64, Queued)>,
    /// Whether the times in the file are of use.
    has_times: bool,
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
        let (parser, partial, tail, queued, map) = Default::default();
        Self {
            file,
            format,
            parser,
            partial,
            tail,
            queued,
            map,
            has_times: true,
            is_broken: false,
            unread_lines: 0,
        }
    }

    /// For samples whose times are not on the monotonic clock. Nothing then tells which of two functions had an
    /// address, so it gets neither name. Do not [`advance`](Self::advance) such a log.
    pub fn without_times(self) -> Self {
        Self { has_times: false, ..self }
    }

    /// Takes in what has been written since the last call. `on_label` sees each new label, in order.
    pub fn read_new(&mut self, on_label: impl FnMut(&str)) {
        self.read_new_by(monotonic_now, on_label);
    }

    fn read_new_by(&mut self, now: impl FnOnce() -> u64, mut on_label: impl FnMut(&str)) {
        let mut has_untimed = false;
        self.is_broken = self.is_broken || self.read(&mut has_untimed, &mut on_label).is_err();
        if has_untimed && self.has_times {
            self.queued.push_back((now(), Queued::Settled(self.map.next_sequence())));
        }
    }

    fn read(&mut self, has_untimed: &mut bool, on_label: &mut impl FnMut(&str)) -> io::Result<()> {
        // Java writes its whole map again each time that it is asked.
        let mut found = Vec::new();
        self.file.seek(SeekFrom::Current(-(self.tail.len() as i64)))?;
        self.file.by_ref().take(self.tail.len() as u64).read_to_end(&mut found)?;
        if found != self.tail {
            self.file.rewind()?;
            (self.parser, self.partial, self.tail, self.queued) = Default::default();
            self.map.clear();
        }
        loop {
            let count = self.file.by_ref().take(CHUNK).read_to_end(&mut self.partial)?;
            if count == 0 {
                return Ok(());
            }
            self.tail = self.partial[self.partial.len() - count.min(TAIL_BYTES)..].to_vec();
            let mut take = |time: Option<u64>, change| {
                if let Change::Load { label, .. } = &change {
                    on_label(label);
                }
                match time {
                    Some(time) if self.has_times => self.queued.push_back((time, Queued::Change(change))),
                    _ => {
                        *has_untimed = true;
                        self.map.apply_untimed(change);
                    }
                }
            };
            let done = match self.format {
                Format::JitDump => self.parser.parse(&self.partial, take).ok(),
                Format::PerfMap => {
                    let done = memchr::memrchr(b'\n', &self.partial).map_or(0, |end| end + 1);
                    for line in self.partial[..done].split(|&byte| byte == b'\n').map(text) {
                        match PerfMapLine::parse(&line) {
                            Some(PerfMapLine { start, size, label }) => {
                                take(None, Change::Load { start, size, label: label.into() })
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
        while let Some((_, entry)) = self.queued.pop_front_if(|(then, _)| *then <= time) {
            match entry {
                Queued::Change(change) => self.map.apply(change),
                Queued::Settled(end) => self.map.settle(end),
            }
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

#[cfg(target_os = "linux")]
fn monotonic_now() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now();
    now.map_or(u64::MAX, |time| std::time::Duration::from(time).as_nanos() as u64)
}

/// Nothing is recorded on other systems, so no sample has a time to compare.
#[cfg(not(target_os = "linux"))]
fn monotonic_now() -> u64 {
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jit::dump::tests::{header, record};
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
        log.read_new(|_| {});
        for (time, expected) in
            [(9, ["", "", ""]), (10, ["first", "first", ""]), (30, ["second", "", "first"])]
        {
            log.advance(time);
            assert_eq!([105, 140, 549].map(|address| label_at(&log, address)), expected, "{time}");
        }
    }

    #[test]
    fn a_reused_address_of_a_perf_map_has_no_name_while_either_function_may_have_had_it() {
        let mut log = Log::new(Cursor::new(Vec::new()), Format::PerfMap);
        let mut write = |time, text: &str| {
            log.file.get_mut().extend(text.bytes());
            log.read_new_by(|| time, |_| {});
            [time - 1, time].map(|time| {
                log.advance(time);
                [0x10, 0x18].map(|address| label_at(&log, address)).join(",")
            })
        };
        assert_eq!(write(100, "10 10 old\n"), ["old,old", "old,old"]);
        assert_eq!(write(200, "18 8 new\n"), ["old,", ",new"]);
        assert_eq!(write(300, "10 8 brief\n10 8 last\n18 8 new\n"), [",new", "last,new"]);
    }

    #[test]
    fn without_comparable_times_a_reused_address_has_no_name() {
        let file = [
            header(),
            record(0, 10, &[0, 0, 100, 50, 0], "first\0"),
            record(0, 30, &[0, 0, 90, 20, 0], "second\0"),
        ];
        let mut log = Log::new(Cursor::new(file.concat()), Format::JitDump).without_times();
        log.read_new(|_| {});
        assert_eq!([95, 105, 140].map(|address| label_at(&log, address)), ["second", "", "first"]);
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
            log.read_new(|_| {});
            assert_eq!(
                ([0x10, 0x27].map(|address| label_at(&log, address)), log.is_damaged()),
                (expected, false)
            );
        }
        log.file.get_mut().extend(b"no line of a map\n");
        log.read_new(|_| {});
        assert!(log.is_damaged());
    }
}
