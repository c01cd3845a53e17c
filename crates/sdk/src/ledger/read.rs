//! Reads a ledger. The process that wrote it may have died at any point, or scribbled on it.

use super::{head, kind, row};
use crate::stack::{Frame, Identity};
use crate::sys::unpadded;
use calor_profile::{LoadSegment, MAX_STACK_DEPTH, StackEnd};
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// A link-time address in one of the ledger's files.
    InFile(usize, u64),
    /// An address in code without a file.
    Anonymous(u64),
    Cut,
    Async,
}

pub(crate) struct Node {
    pub caller: Option<usize>,
    pub place: Place,
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub amount: u64,
    pub samples: u64,
}

pub(crate) struct Row {
    pub node: usize,
    pub thread: usize,
    pub time: u64,
    pub end: StackEnd,
    pub blocks: f64,
    pub total: Level,
    pub live: Level,
    pub peak: Level,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub pid: u32,
    pub process: String,
    pub start_ns: u64,
    pub lost: u64,
    pub interval: u64,
    /// The file of a `malloc` that is not the C library's.
    pub allocator: Option<usize>,
    pub files: Vec<Identity>,
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    pub threads: Vec<(u32, String)>,
    pub rows: Vec<Row>,
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

struct Reader {
    ledger: Ledger,
    epoch: u64,
    biases: Vec<u64>,
    /// The index of each record in its list, by its kind and position.
    indexes: FxHashMap<(u64, u64), usize>,
}

impl Ledger {
    /// `None` if it has no head. A record that makes no sense counts as a lost sample.
    pub fn parse(words: &[u64]) -> Option<Self> {
        let (&tag, first) = words.split_first()?;
        let first = first.get(..head::LEN).filter(|_| tag == (head::LEN as u64) << 8 | kind::HEAD)?;
        let ledger = Self {
            pid: first[head::PID] as u32,
            process: unpadded(&bytes_of(&first[head::NAME..])).into(),
            start_ns: first[head::START],
            lost: first[head::LOST],
            interval: first[head::INTERVAL],
            ..Self::default()
        };
        let mut reader =
            Reader { ledger, epoch: first[head::EPOCH], biases: Vec::new(), indexes: <_>::default() };
        let mut at = 1 + head::LEN;
        while let Some(&tag) = words.get(at) {
            let (kind, position) = (tag & 0xff, at + 1);
            at = position + (tag >> 8) as usize;
            if kind != kind::UNFINISHED {
                match words.get(position..at).and_then(|body| reader.take(kind, body)) {
                    Some(_) if kind == kind::ROW => {}
                    Some(count) => _ = reader.indexes.insert((kind, position as u64), count - 1),
                    None => reader.ledger.lost = reader.ledger.lost.saturating_add(1),
                }
            }
        }
        Some(Self { allocator: reader.index(kind::FILE, first[head::ALLOCATOR]), ..reader.ledger })
    }
}

impl Reader {
    fn index(&self, kind: u64, position: u64) -> Option<usize> {
        self.indexes.get(&(kind, position)).copied()
    }

    /// Adds a record to its list, and returns the list's length.
    fn take(&mut self, kind: u64, body: &[u64]) -> Option<usize> {
        fn added<T>(list: &mut Vec<T>, item: T) -> Option<usize> {
            list.push(item);
            Some(list.len())
        }
        match (kind, body) {
            (kind::FILE, &[bias, is_program, count, id_len, path_len, ref rest @ ..]) => {
                let (segments, rest) = rest.split_at_checked((count as usize).checked_mul(3)?)?;
                let (id, path) = rest.split_at_checked(id_len.div_ceil(8) as usize)?;
                let segment = |&[offset, size, address]: &[u64; 3]| LoadSegment { offset, size, address };
                let identity = Identity {
                    path: OsString::from_vec(bytes_of(path).get(..path_len as usize)?.into()).into(),
                    build_id: bytes_of(id).get(..id_len as usize)?.into(),
                    segments: segments.as_chunks().0.iter().map(segment).collect(),
                    is_program: is_program != 0,
                };
                self.biases.push(bias);
                added(&mut self.ledger.files, identity)
            }
            (kind::NODE, &[caller, file, address]) => {
                let caller = if caller == 0 { None } else { Some(self.index(kind::NODE, caller)?) };
                let place = match file {
                    0 => Place::Anonymous(address),
                    kind::REMARK if address == Frame::ASYNC.file => Place::Async,
                    kind::REMARK => Place::Cut,
                    _ => {
                        let file = self.index(kind::FILE, file)?;
                        Place::InFile(file, address.wrapping_sub(self.biases[file]))
                    }
                };
                let depth = caller.map_or(0, |caller| self.ledger.nodes[caller].depth + 1);
                (depth < MAX_STACK_DEPTH).then_some(())?;
                added(&mut self.ledger.nodes, Node { caller, place, depth })
            }
            (kind::THREAD, &[tid, first, second]) => {
                added(&mut self.ledger.threads, (tid as u32, unpadded(&bytes_of(&[first, second])).into()))
            }
            (kind::ROW, _) if body.len() == row::LEN => {
                let level = |at: usize| Level { amount: body[at], samples: body[at + 1] };
                let row = Row {
                    node: self.index(kind::NODE, body[row::NODE])?,
                    thread: self.index(kind::THREAD, body[row::THREAD])?,
                    time: body[row::TIME],
                    end: StackEnd::from_code(body[row::END]),
                    blocks: f64::from_bits(body[row::BLOCKS]),
                    total: level(row::TOTAL),
                    live: level(row::LIVE),
                    peak: level(if body[row::EPOCH] == self.epoch { row::PEAK } else { row::LIVE }),
                };
                (row.live.amount.max(row.peak.amount) <= row.total.amount).then_some(())?;
                added(&mut self.ledger.rows, row)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Book, Recorder, Settings};
    use crate::profiler::Resource;
    use crate::stack::{Boundary, Start};

    /// Holds and releases amounts, each from a stack of its own, and returns the words of the file.
    fn words_after(steps: &[(u64, Option<u64>)]) -> Vec<u64> {
        #[inline(never)]
        fn add(recorder: &mut Recorder, handle: u64, amount: u64, depth: u64) {
            if depth > 0 {
                add(recorder, handle, amount, depth - 1);
            } else {
                let held = recorder.add(Start::Above(&Boundary::default()), amount, 1.0).unwrap();
                recorder.hold(handle, held);
            }
            std::hint::black_box(depth);
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        let book = Book::in_file(std::ffi::CString::new(path.to_str().unwrap()).unwrap());
        let mut recorder = Recorder::new(Settings::new(Resource::Heap), book).unwrap();
        for &(handle, amount) in steps {
            match amount {
                Some(amount) => add(&mut recorder, handle, amount, 1000 * handle),
                None => assert!(recorder.release(handle).is_some()),
            }
        }
        std::fs::read(path).unwrap().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    #[test]
    fn the_peak_is_what_was_live_when_the_total_was_highest() {
        let steps = [(1, Some(10)), (2, Some(20)), (1, None), (3, Some(40)), (2, None), (4, Some(5))];
        let ledger = Ledger::parse(&words_after(&steps)).unwrap();
        let rows: Vec<_> =
            ledger.rows.iter().map(|it| [it.total, it.peak, it.live].map(|it| it.amount)).collect();
        assert_eq!(rows, [[10, 0, 0], [20, 20, 0], [40, 40, 40], [5, 0, 5]]);
        assert!(ledger.lost == 0 && ledger.rows.iter().all(|row| row.end == StackEnd::Root));
    }

    #[test]
    fn a_ledger_that_was_scribbled_on_is_read_without_a_panic() {
        let (words, mut random) = (words_after(&[(0, Some(1))]), fastrand::Rng::with_seed(3));
        let used = words.iter().rposition(|&word| word != 0).unwrap() + 9;
        for _ in 0..3000 {
            let mut damaged = words[..used].to_vec();
            damaged[random.usize(1..used)] = random.u64(..) >> random.u32(..64);
            assert!(Ledger::parse(&damaged).unwrap().rows.len() <= 1);
        }
    }
}
