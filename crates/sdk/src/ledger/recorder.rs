//! Takes samples into a ledger, and remembers which of them are still held.

use super::{Book, Ledger, head, kind, row};
use crate::context::{self, Depths};
use crate::hooks::heap::Pace;
use crate::profiler::Resource;
use crate::stack::{Frame, Loaded, Start, Walker};
use crate::sys::{self, Map, Pages};
use calor_profile::MAX_STACK_DEPTH;
use nix::time::ClockId;

/// What is recorded, and how finely.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub resource: Resource,
    pub max_depth: usize,
    pub contexts: Depths,
    /// The stretch of time that a row covers. With 0 it is a 32nd of the time so far, or 1 ms.
    pub period_ns: u64,
    /// The mean number of bytes between heap samples, if it is fixed.
    pub interval: Option<usize>,
    /// Smaller blocks are left out.
    pub smallest: usize,
}

impl Settings {
    /// Whole stacks of everything.
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            max_depth: usize::MAX,
            contexts: Depths::ALL,
            period_ns: 0,
            interval: None,
            smallest: 0,
        }
    }
}

/// A sampled block, descriptor or thread that has not been given back.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    row: u32,
    amount: u64,
}

pub(crate) struct Recorder {
    pub settings: Settings,
    pub pid: u32,
    pub pace: Pace,
    pub start_ns: u64,
    walker: Walker,
    book: Book,
    /// The position of each record, by what it stands for.
    files: Map<u32>,
    nodes: Map<u32>,
    threads: Map<u32>,
    rows: Map<u32>,
    /// The last stack from its root, as file, address and node. Most of the next one is the same.
    trail: Pages<[u64; 3]>,
    trail_len: usize,
    path: Pages<u8>,
    held: Map<Held>,
    live: u64,
    peak: u64,
}

fn words_of(name: [u8; 16]) -> [u64; 2] {
    let name = u128::from_le_bytes(name);
    [name as u64, (name >> 64) as u64]
}

/// The main thread's name, padded with zeros.
fn process_name() -> [u8; 16] {
    use rustix::fs::{Mode, OFlags};
    let mut name = [0; 16];
    let file = rustix::fs::open(c"/proc/self/comm", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    match file.and_then(|file| rustix::io::read(file, &mut name)) {
        Ok(len @ 1..) => name[len - 1] = 0,
        _ => name = sys::thread_name(),
    }
    name
}

impl Recorder {
    pub fn new(settings: Settings, mut book: Book) -> Option<Self> {
        let (pid, start_ns) = (std::process::id(), sys::now(ClockId::CLOCK_MONOTONIC));
        book.append(kind::HEAD, head::LEN, |words| {
            (words[head::PID], words[head::START]) = (pid.into(), start_ns);
            words[head::NAME..].copy_from_slice(&words_of(process_name()));
        })?;
        Some(Self {
            settings,
            pid,
            pace: Pace::default(),
            start_ns,
            walker: Walker::new()?,
            book,
            files: Map::default(),
            nodes: Map::default(),
            threads: Map::default(),
            rows: Map::default(),
            trail: Pages::new(MAX_STACK_DEPTH)?,
            trail_len: 0,
            path: Pages::new(libc::PATH_MAX as usize)?,
            held: Map::default(),
            live: 0,
            peak: 0,
        })
    }

    /// Adds a sample of the calling thread that stands for `amount` in `blocks` parts.
    pub fn add(&mut self, start: Start<'_>, amount: u64, blocks: f64) -> Option<Held> {
        let Some(position) = self.row(start) else {
            self.book.record(head::AT)[head::LOST] += 1;
            return None;
        };
        let words = self.book.record(position);
        words[row::TOTAL] += amount;
        words[row::TOTAL + 1] += 1;
        words[row::BLOCKS] = (f64::from_bits(words[row::BLOCKS]) + blocks).to_bits();
        Some(Held { row: position, amount })
    }

    /// Counts a sample as live until `handle` is released. False if it is not, or if the handle was live.
    pub fn hold(&mut self, handle: u64, held: Held) -> bool {
        let was_live = self.release(handle).is_some();
        if self.held.insert([handle, 1], held).is_none() {
            self.book.record(head::AT)[head::LOST] += 1;
            return false;
        }
        self.change(held, 1);
        if self.live > self.peak {
            self.peak = self.live;
            self.book.record(head::AT)[head::EPOCH] += 1;
        }
        !was_live
    }

    pub fn release(&mut self, handle: u64) -> Option<Held> {
        self.held.remove([handle, 1]).inspect(|&held| self.change(held, -1))
    }

    pub fn handles(&self) -> impl Iterator<Item = u64> {
        self.held.iter().map(|([handle, _], _)| handle)
    }

    pub fn release_if(&mut self, is_gone: impl Fn(u64) -> bool) {
        for ([handle, _], held) in std::mem::take(&mut self.held).iter() {
            if is_gone(handle) || self.held.insert([handle, 1], held).is_none() {
                self.change(held, -1);
            }
        }
    }

    fn change(&mut self, held: Held, sign: i64) {
        let epoch = self.book.record(head::AT)[head::EPOCH];
        let words = self.book.record(held.row);
        if words[row::EPOCH] != epoch {
            words.copy_within(row::LIVE..row::LIVE + 2, row::PEAK);
            words[row::EPOCH] = epoch;
        }
        words[row::LIVE] = words[row::LIVE].wrapping_add_signed(sign * held.amount as i64);
        words[row::LIVE + 1] = words[row::LIVE + 1].wrapping_add_signed(sign);
        self.live = self.live.wrapping_add_signed(sign * held.amount as i64);
    }

    pub fn note_interval(&mut self, interval: usize) {
        let longest = &mut self.book.record(head::AT)[head::INTERVAL];
        *longest = (interval as u64).max(*longest);
    }

    pub fn note_allocator(&mut self, allocator: &Loaded) {
        let file = self.file(Frame { file: allocator.key, address: allocator.range.start });
        self.book.record(head::AT)[head::ALLOCATOR] = file.unwrap_or(0);
    }

    pub fn finish(self) -> Option<Ledger> {
        Ledger::parse(&self.book.words())
    }

    fn row(&mut self, start: Start<'_>) -> Option<u32> {
        let end = self.walker.walk(start, self.settings.max_depth) as u64;
        context::append_current(&mut self.walker, self.settings.contexts);
        let elapsed = sys::now(ClockId::CLOCK_MONOTONIC).saturating_sub(self.start_ns);
        let (node, stamp) = (self.node()?, [self.start_ns, elapsed / 1_000_000]);
        // Asking for the thread's id and name costs as much as a walk.
        let thread = match sys::local().identity.get() {
            [start, time, thread] if [start, time] == stamp => thread,
            _ => self.thread().inspect(|&thread| sys::local().identity.set([stamp[0], stamp[1], thread]))?,
        };
        let period = match self.settings.period_ns {
            0 => 1_000_000 * (elapsed / 64_000_000).next_power_of_two(),
            period => period,
        };
        let since = elapsed - elapsed % period;
        let key = [node << 32 | thread, (since / 1000) << 8 | end];
        let book = &mut self.book;
        known(&mut self.rows, key, || {
            book.append(kind::ROW, row::LEN, |words| {
                (words[row::NODE], words[row::THREAD]) = (node, thread);
                (words[row::TIME], words[row::END]) = (self.start_ns + since, end);
            })
        })
    }

    fn thread(&mut self) -> Option<u64> {
        let (tid, [first, second]) = (u64::from(sys::thread_id()), words_of(sys::thread_name()));
        let key = [tid, first ^ second.rotate_left(29).wrapping_mul(0x9e37_79b9_7f4a_7c15)];
        known(&mut self.threads, key, || self.book.push(kind::THREAD, &[tid, first, second])).map(u64::from)
    }

    /// The node of the last walk's leaf.
    fn node(&mut self) -> Option<u64> {
        let trail = &self.trail[..self.trail_len];
        let same = |(frame, known): &(Frame, &[u64; 3])| [frame.file, frame.address] == known[..2];
        self.trail_len = self.walker.frames().rev().zip(trail).take_while(same).count();
        let mut node = self.trail[..self.trail_len].last().map_or(0, |known| known[2]);
        while let Some(frame) = self.walker.frame_from_root(self.trail_len) {
            let key = [frame.address ^ frame.file.rotate_left(17), node + 1];
            node = u64::from(match self.nodes.get(key) {
                Some(known) => known,
                None => {
                    let words = match frame {
                        Frame::CUT | Frame::ASYNC => [node, kind::REMARK, frame.file],
                        _ => [node, self.file(frame)?, frame.address],
                    };
                    known(&mut self.nodes, key, || self.book.push(kind::NODE, &words))?
                }
            });
            self.trail[self.trail_len] = [frame.file, frame.address, node];
            self.trail_len += 1;
        }
        Some(node)
    }

    /// 0 for code without a file, or whose file was unloaded after an async context was acquired in it.
    fn file(&mut self, frame: Frame) -> Option<u64> {
        if let Some(known) = self.files.get([frame.file, 1]) {
            return Some(known.into());
        }
        let Some(loaded) = Loaded::at(frame.address).filter(|it| it.key == frame.file) else {
            return Some(0);
        };
        let (image, path) = (loaded.image, loaded.path(&mut self.path));
        let (segments, build_id) = (image.code_segments(), image.build_id());
        let lengths = [segments.clone().count(), build_id.len(), path.len()].map(|len| len as u64);
        let packed = build_id.chunks(8).chain(path.chunks(8));
        let words = [image.bias, loaded.is_program().into()]
            .into_iter()
            .chain(lengths)
            .chain(segments.flat_map(|it| [it.offset, it.size, it.address]))
            .chain(packed.map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))));
        let len = words.clone().count();
        let fill = |body: &mut [u64]| body.iter_mut().zip(words).for_each(|(place, word)| *place = word);
        known(&mut self.files, [frame.file, 1], || self.book.append(kind::FILE, len, fill)).map(u64::from)
    }
}

/// The position of a record, which is appended if it is new.
fn known(index: &mut Map<u32>, key: [u64; 2], append: impl FnOnce() -> Option<u32>) -> Option<u32> {
    index.get(key).or_else(|| append().inspect(|&position| _ = index.insert(key, position)))
}
