//! jitdump, as Linux's tools/perf/Documentation/jitdump-specification.txt has it.

use super::change::{Change, text};

const MAGIC: u32 = 0x4a69_5444;
/// The header's flag for times that are the processor's own, and so no use here.
const PROCESSOR_TIMES: u64 = 1;
const RECORD_HEADER: usize = 16;
/// A record holds its code, and a whole WebAssembly module may be one piece.
const MAX_RECORD: usize = 256 << 20;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// Calor's Node agent writes it: the code's address, then pairs of 32-bit offsets in the code and in a script.
const POSITIONS: u32 = 0xca10;

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn long(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn string(bytes: &[u8], at: usize) -> Option<String> {
    bytes.get(at..)?.split(|&byte| byte == 0).next().map(text)
}

/// The file is no jitdump, or is damaged from here on.
#[derive(Debug, PartialEq)]
pub(super) struct Broken;

#[derive(Default)]
pub(super) struct Parser {
    /// Known once the header has been read.
    has_times: Option<bool>,
}

impl Parser {
    /// Gives each whole record's change to `take`, with its time if the file has times, and returns how many bytes are done with.
    pub fn parse(
        &mut self,
        bytes: &[u8],
        mut take: impl FnMut(Option<u64>, Change),
    ) -> Result<usize, Broken> {
        let mut done = 0;
        loop {
            let rest = &bytes[done..];
            let Some(size) = word(rest, if self.has_times.is_some() { 4 } else { 8 }) else {
                return Ok(done);
            };
            let size = size as usize;
            if !(RECORD_HEADER..=MAX_RECORD).contains(&size)
                || self.has_times.is_none() && word(rest, 0) != Some(MAGIC)
            {
                return Err(Broken);
            }
            let Some(record) = rest.get(..size) else { return Ok(done) };
            match self.has_times {
                None => self.has_times = Some(long(record, 32).ok_or(Broken)? & PROCESSOR_TIMES == 0),
                Some(has_times) => {
                    if let Some(change) = change(record) {
                        take(long(record, 8).filter(|_| has_times), change);
                    }
                }
            }
            done += size;
        }
    }
}

fn change(record: &[u8]) -> Option<Change> {
    let body = &record[RECORD_HEADER..];
    Some(match word(record, 0)? {
        LOAD => Change::Load { start: long(body, 16)?, size: long(body, 24)?, label: string(body, 40)? },
        MOVE => Change::Move { from: long(body, 16)?, to: long(body, 24)? },
        DEBUG_INFO => {
            Change::Source { start: long(body, 0)?, line: word(body, 24)?, file: string(body, 32)? }
        }
        POSITIONS => {
            let pairs = body.get(8..)?.chunks_exact(8).filter_map(|pair| word(pair, 0).zip(word(pair, 4)));
            Change::Positions { start: long(body, 0)?, pairs: pairs.collect() }
        }
        _ => return None,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn header() -> Vec<u8> {
        [MAGIC, 1, 40, 0, 0, 0, 0, 0, 0, 0].iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn record(kind: u32, time: u64, numbers: &[u64], rest: &str) -> Vec<u8> {
        let size = (RECORD_HEADER + 8 * numbers.len() + rest.len()) as u64;
        let longs = [u64::from(kind) | size << 32, time].into_iter().chain(numbers.iter().copied());
        longs.flat_map(u64::to_le_bytes).chain(rest.bytes()).collect()
    }

    #[test]
    fn a_file_gives_the_same_changes_wherever_its_writer_has_got_to() {
        let file = [
            header(),
            record(DEBUG_INFO, 1, &[0x100, 1, 0x100, 7], "A.java\0"),
            record(LOAD, 2, &[0, 0x100, 0x100, 3, 0], "f\0\x01\x02\x03"),
            record(4, 3, &[9], ""),
            record(MOVE, 4, &[0, 0x200, 0x100, 0x200, 3, 0], ""),
        ]
        .concat();
        let expected = [
            (Some(1), Change::Source { start: 0x100, file: "A.java".into(), line: 7 }),
            (Some(2), Change::Load { start: 0x100, size: 3, label: "f".into() }),
            (Some(4), Change::Move { from: 0x100, to: 0x200 }),
        ];
        for cut in 0..file.len() {
            let (mut parser, mut found) = (Parser::default(), Vec::new());
            let done = parser.parse(&file[..cut], |time, change| found.push((time, change))).unwrap();
            parser.parse(&file[done..], |time, change| found.push((time, change))).unwrap();
            assert_eq!(found, expected, "{cut}");
        }
    }

    #[test]
    fn another_file_or_a_record_with_no_size_is_broken() {
        for file in [vec![b'x'; 64], [header(), vec![0; 16]].concat()] {
            assert_eq!(Parser::default().parse(&file, |_, _| {}), Err(Broken));
        }
    }
}
