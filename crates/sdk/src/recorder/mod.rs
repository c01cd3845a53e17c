//! Takes samples into a log, and remembers which of them are still held. It runs inside the host's `malloc` and in
//! signal handlers.

mod convert;
mod log;
mod slot;

pub(crate) use convert::to_profile;
pub(crate) use log::{LoggedFrame, SampleLog};
pub(crate) use slot::{PROFILER, RecorderSlot, SAMPLER};

use crate::context::{self, Depths};
use crate::setting::Resource;
use crate::stack::{Frame, Loaded, Start, Walker};
use crate::sys::{self, CachedThread, Map, PageVec, Pages, RawFile};
use log::{Amount, Extent, FileRecord, Node, Row, ThreadRecord};
use nix::time::ClockId;

const MS: u64 = 1_000_000;

/// What is recorded, and how finely.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub resource: Resource,
    pub max_depth: usize,
    pub contexts: Depths,
    /// The stretch of time that a row covers. By default it is about a 32nd of the time so far, and at least 1 ms.
    pub period_ns: Option<u64>,
    /// The number of bytes between heap samples, if it is fixed.
    pub interval: Option<usize>,
    /// Smaller blocks are left out.
    pub min_size: usize,
}

impl Settings {
    /// Whole stacks of everything.
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            max_depth: usize::MAX,
            contexts: Depths::ALL,
            period_ns: None,
            interval: None,
            min_size: 0,
        }
    }
}

/// A sampled block, descriptor or thread that has not been given back.
#[derive(Clone, Copy)]
pub(crate) struct LiveSample {
    row: usize,
    weight: u64,
}

pub(crate) struct Recorder {
    pub settings: Settings,
    pub log: SampleLog,
    walker: Walker,
    /// The position of each record in the log, by what it stands for.
    files: Map<usize>,
    nodes: Map<usize>,
    threads: Map<usize>,
    rows: Map<usize>,
    /// The last stack from its root, with the node of each frame. Most of the next one is the same.
    previous_stack: PageVec<(Frame, usize)>,
    path_buffer: Pages<u8>,
    live: Map<LiveSample>,
    live_weight: u64,
    peak_weight: u64,
}

/// The main thread's name, padded with zeros.
fn process_name() -> [u8; 16] {
    let mut name = [0; 16];
    match RawFile::open(c"/proc/self/comm").map_or(0, |file| file.read(&mut name)) {
        0 => name = sys::thread_name(),
        len => name[len - 1] = 0,
    }
    name
}

impl Recorder {
    pub fn new(settings: Settings) -> Option<Self> {
        let (pid, start_ns) = (std::process::id(), sys::now(ClockId::CLOCK_MONOTONIC));
        Some(Self {
            settings,
            log: SampleLog { pid, process: process_name(), start_ns, ..SampleLog::default() },
            walker: Walker::new()?,
            files: Map::default(),
            nodes: Map::default(),
            threads: Map::default(),
            rows: Map::default(),
            previous_stack: PageVec::default(),
            path_buffer: Pages::new(libc::PATH_MAX as usize)?,
            live: Map::default(),
            live_weight: 0,
            peak_weight: 0,
        })
    }

    /// Adds a sample of the calling thread that stands for `weight` in `blocks` parts.
    pub fn add(&mut self, start: Start<'_>, weight: u64, blocks: f64) -> Option<LiveSample> {
        let Some(position) = self.row(start) else {
            self.log.lost += 1;
            return None;
        };
        let row = &mut self.log.rows[position];
        row.total.weight += weight;
        row.total.samples += 1;
        row.blocks += blocks;
        Some(LiveSample { row: position, weight })
    }

    /// Counts a sample as live until `handle` is released. False if there is no memory for that.
    pub fn hold(&mut self, handle: u64, sample: LiveSample) -> bool {
        self.release(handle);
        if self.live.insert([handle, 1], sample).is_none() {
            self.log.lost += 1;
            return false;
        }
        self.change_live(sample, 1);
        if self.live_weight > self.peak_weight {
            self.peak_weight = self.live_weight;
            self.log.peaks += 1;
        }
        true
    }

    pub fn release(&mut self, handle: u64) -> Option<LiveSample> {
        let sample = self.live.remove([handle, 1])?;
        self.change_live(sample, -1);
        Some(sample)
    }

    pub fn handles(&self) -> impl Iterator<Item = u64> {
        self.live.iter().map(|([handle, _], _)| handle)
    }

    pub fn release_if(&mut self, is_gone: impl Fn(u64) -> bool) {
        for (key, sample) in std::mem::take(&mut self.live).iter() {
            if is_gone(key[0]) || self.live.insert(key, sample).is_none() {
                self.change_live(sample, -1);
            }
        }
    }

    fn change_live(&mut self, sample: LiveSample, sign: i64) {
        let at_peak = self.log.at_peak(&self.log.rows[sample.row]);
        let row = &mut self.log.rows[sample.row];
        (row.live_at_peak, row.peak) = (at_peak, self.log.peaks);
        row.live.weight = row.live.weight.wrapping_add_signed(sign * sample.weight as i64);
        row.live.samples = row.live.samples.wrapping_add_signed(sign);
        self.live_weight = self.live_weight.wrapping_add_signed(sign * sample.weight as i64);
    }

    /// Takes note of the file whose `malloc` the process uses.
    pub fn set_allocator(&mut self, allocator: &Loaded) {
        self.log.allocator = self.file(allocator);
    }

    /// Walks the calling thread's stack, and returns the position of its row.
    fn row(&mut self, start: Start<'_>) -> Option<usize> {
        let end = self.walker.walk(start, self.settings.max_depth);
        context::append_current(&mut self.walker, self.settings.contexts);
        let elapsed = sys::now(ClockId::CLOCK_MONOTONIC).saturating_sub(self.log.start_ns);
        let (node, thread) = (self.node()?, self.thread(elapsed / MS)?);
        let period = self.settings.period_ns.unwrap_or(MS * (elapsed / (64 * MS)).next_power_of_two());
        let since = elapsed - elapsed % period;
        let key = [((node as u64) << 32 | thread as u64) + 1, (since / 1000) << 8 | end as u64];
        let (time, none) = (self.log.start_ns + since, Amount::default());
        let row = Row {
            node,
            thread,
            time,
            end,
            blocks: 0.0,
            total: none,
            live: none,
            live_at_peak: none,
            peak: 0,
        };
        self.rows.get_or_insert_with(key, || self.log.rows.push(row))
    }

    /// Asking for the thread's id and name costs as much as a walk, so that is done once a millisecond.
    fn thread(&mut self, millisecond: u64) -> Option<usize> {
        let (cache, recording) = (&sys::local().cached_thread, self.log.start_ns);
        if (cache.get().recording, cache.get().millisecond) == (recording, millisecond) {
            return Some(cache.get().position);
        }
        let (tid, name) = (sys::thread_id(), sys::thread_name());
        let digest = u128::from_le_bytes(name);
        let key = [tid.into(), digest as u64 ^ ((digest >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)];
        let position =
            self.threads.get_or_insert_with(key, || self.log.threads.push(ThreadRecord { tid, name }))?;
        cache.set(CachedThread { recording, millisecond, position });
        Some(position)
    }

    /// The node of the last walk's leaf.
    fn node(&mut self) -> Option<usize> {
        let from_root = self.walker.frames().iter().rev();
        let shared =
            from_root.zip(&*self.previous_stack).take_while(|(frame, known)| **frame == known.0).count();
        self.previous_stack.truncate(shared);
        let mut caller = self.previous_stack.last().map(|&(_, node)| node);
        for depth in shared..self.walker.frames().len() {
            let frame = self.walker.frames()[self.walker.frames().len() - 1 - depth];
            let key = [frame.digest(), caller.map_or(1, |caller| caller as u64 + 2)];
            let node = match self.nodes.get(key) {
                Some(known) => known,
                None => {
                    let node = Node { caller, frame: self.logged(frame)?, depth };
                    self.nodes.get_or_insert_with(key, || self.log.nodes.push(node))?
                }
            };
            self.previous_stack.push((frame, node))?;
            caller = Some(node);
        }
        caller
    }

    fn logged(&mut self, frame: Frame) -> Option<LoggedFrame> {
        let (key, address) = match frame {
            Frame::Cut => return Some(LoggedFrame::Cut),
            Frame::Async => return Some(LoggedFrame::Async),
            Frame::Code { file, address } => (file, address),
        };
        // A file may have been unloaded after an async context was acquired in it.
        match Loaded::at(address).filter(|loaded| Some(loaded.key) == key) {
            Some(loaded) => Some(LoggedFrame::InFile {
                file: self.file(&loaded)?,
                address: address - loaded.image.bias(),
            }),
            None => Some(LoggedFrame::Anonymous(address)),
        }
    }

    fn file(&mut self, loaded: &Loaded) -> Option<usize> {
        fn append<T: Copy>(list: &mut PageVec<T>, items: impl Iterator<Item = T>) -> Option<Extent> {
            let start = list.len();
            for item in items {
                list.push(item)?;
            }
            Some(Extent { start, end: list.len() })
        }
        self.files.get_or_insert_with([loaded.key.get(), 1], || {
            let record = FileRecord {
                path: append(&mut self.log.bytes, loaded.path(&mut self.path_buffer).iter().copied())?,
                build_id: append(&mut self.log.bytes, loaded.build_id().iter().copied())?,
                segments: append(&mut self.log.segments, loaded.code_segments())?,
                is_program: loaded.is_program(),
            };
            self.log.files.push(record)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Boundary;
    use calor_profile::StackEnd;

    /// Holds a weight, from a stack of this depth.
    #[inline(never)]
    fn hold(recorder: &mut Recorder, handle: u64, weight: u64, depth: u64) {
        if depth > 0 {
            hold(recorder, handle, weight, depth - 1);
        } else {
            let sample = recorder.add(Start::Above(&Boundary::default()), weight, 1.0).unwrap();
            recorder.hold(handle, sample);
        }
        std::hint::black_box(depth);
    }

    #[test]
    fn the_peak_is_what_was_live_when_the_total_was_highest() {
        let mut recorder = Recorder::new(Settings::new(Resource::Heap)).unwrap();
        for (handle, weight) in
            [(1, Some(10)), (2, Some(20)), (1, None), (3, Some(40)), (2, None), (4, Some(5))]
        {
            match weight {
                Some(weight) => hold(&mut recorder, handle, weight, 1000 * handle),
                None => assert!(recorder.release(handle).is_some()),
            }
        }
        let log = recorder.log;
        let rows: Vec<_> =
            log.rows.iter().map(|it| [it.total, log.at_peak(it), it.live].map(|it| it.weight)).collect();
        assert_eq!(rows, [[10, 0, 0], [20, 20, 0], [40, 40, 40], [5, 0, 5]]);
        assert!(log.lost == 0 && log.rows.iter().all(|row| row.end == StackEnd::Root));
    }
}
