//! Samples allocations by bytes.
//!
//! Each thread counts down a number of bytes that is drawn from an exponential distribution. A block of
//! `size` bytes is then sampled with the probability `p = 1 - exp(-size / interval)`, whatever came before
//! it, and stands for `1 / p` blocks. That makes every total an unbiased estimate, even if the interval
//! changes between samples. Blocks of the interval's size or more are all kept, and stand for themselves.

use super::dispatch;
use crate::ledger::{Held, PROFILER, Recorder};
use crate::profiler::Resource;
use crate::stack::Boundary;
use crate::sys::{self, local};
use nix::time::ClockId;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

/// Unless it is fixed, the interval is this fraction of what the process has lately allocated, within the
/// bounds below. That comes to some 4,000 samples for each second of CPU time, so a program is measured as
/// finely as that cost allows.
const FINENESS: f64 = 2048.0;
/// Over this much CPU time, earlier allocations fade to 1/e.
const MEMORY_NS: f64 = 5e8;
const SHORTEST: usize = 256;
const LONGEST: usize = 128 << 10;

/// How fast the process allocates.
#[derive(Default)]
pub(crate) struct Pace {
    recent_bytes: f64,
    samples: u64,
    faded_at: u64,
}

impl Pace {
    /// Takes in a sample, and returns the next interval.
    fn after(&mut self, bytes: u64) -> usize {
        // Reading this clock is a system call.
        if self.samples.is_multiple_of(32) {
            let now = sys::now(ClockId::CLOCK_PROCESS_CPUTIME_ID);
            self.recent_bytes *= (-(now.saturating_sub(self.faded_at) as f64) / MEMORY_NS).exp();
            self.faded_at = now;
        }
        self.samples += 1;
        // One huge block costs one sample, and must not coarsen all that follow.
        self.recent_bytes += bytes.min(16 * INTERVAL.load(Relaxed) as u64) as f64;
        ((self.recent_bytes / FINENESS) as usize).clamp(SHORTEST, LONGEST)
    }
}

/// The number of the profile that is running, or 0.
static SESSION: AtomicU64 = AtomicU64::new(0);
static INTERVAL: AtomicUsize = AtomicUsize::new(0);
/// How many sampled blocks start in each 256 bytes of the heap, which is folded onto 256 MB. It spares
/// nearly every `free` the lock. Neighbouring blocks share a cache line here, as they would not in a hash.
static SAMPLED: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; 1 << 20];

#[inline(always)]
fn counter(address: usize) -> &'static AtomicU8 {
    &SAMPLED[(address >> 8).wrapping_add(address >> 28 << 9) % SAMPLED.len()]
}

/// Only under the recorder's lock. A counter that has overflowed stays full.
fn count(address: usize, change: i8) {
    let counter = counter(address);
    let old = counter.load(Relaxed);
    counter.store(if old == u8::MAX { old } else { old.saturating_add_signed(change) }, Relaxed);
}

/// Starts sampling into the profiler's recorder. The hooks must be in place.
pub(crate) fn start(interval: Option<usize>) {
    static LAST: AtomicU64 = AtomicU64::new(0);
    INTERVAL.store(interval.unwrap_or(SHORTEST), Relaxed);
    SESSION.store(LAST.fetch_add(1, Relaxed) + 1, Relaxed);
}

pub(crate) fn stop(recorder: &Recorder) {
    SESSION.store(0, Relaxed);
    recorder.handles().for_each(|address| counter(address as usize).store(0, Relaxed));
}

/// A recorder's first entry.
pub(crate) fn note_allocator(recorder: &mut Recorder) {
    dispatch::foreign_allocator().inspect(|allocator| recorder.note_allocator(allocator));
}

/// Counts an allocation. False if [`sample`] must look at it.
#[inline(always)]
pub(crate) fn passes(size: usize) -> bool {
    let thread = local();
    let left = thread.bytes_left.get();
    let passes =
        size < left && size < thread.interval.get() && thread.heap_session.get() == SESSION.load(Relaxed);
    if passes {
        // One more, so that empty blocks are sampled too.
        thread.bytes_left.set(left - size - 1);
    }
    passes
}

/// Starts the thread's countdown anew.
fn draw() {
    let (thread, interval) = (local(), INTERVAL.load(Relaxed));
    let seed = match thread.random.get() {
        0 => sys::now(ClockId::CLOCK_MONOTONIC) ^ u64::from(sys::thread_id()) << 40,
        seed => seed,
    };
    let mut random = fastrand::Rng::with_seed(seed);
    thread.bytes_left.set((-(1.0 - random.f64()).ln() * interval as f64) as usize);
    thread.interval.set(interval);
    thread.random.set(random.get_seed());
}

#[cold]
#[inline(never)]
pub(crate) fn sample(address: usize, size: usize, boundary: &Boundary) {
    let (thread, session) = (local(), SESSION.load(Relaxed));
    if thread.heap_session.replace(session) != session || session == 0 {
        if session == 0 {
            thread.bytes_left.set(usize::MAX);
            return thread.interval.set(usize::MAX);
        }
        draw();
        if passes(size) {
            return;
        }
    }
    let interval = thread.interval.get();
    let blocks =
        if size >= interval { 1.0 } else { -1.0 / (-((size + 1) as f64) / interval as f64).exp_m1() };
    if address != 0 && !thread.own.get() {
        PROFILER.for_sample(boundary, |place, start| {
            if place.is_none() {
                // This is a forked child, which only `calor record --heap` follows.
                *place = crate::preload::recorder();
                place.is_none().then(|| SESSION.store(0, Relaxed));
            }
            let recorder = place.as_mut().filter(|it| it.settings.resource == Resource::Heap)?;
            (size >= recorder.settings.smallest).then_some(())?;
            let bytes = (size as f64 * blocks).round() as u64;
            let held = recorder.add(start, bytes, blocks);
            recorder.note_interval(interval);
            if recorder.settings.interval.is_none() {
                INTERVAL.store(recorder.pace.after(bytes), Relaxed);
            }
            recorder.hold(address as u64, held?).then(|| count(address, 1))
        });
    }
    draw();
}

#[inline(always)]
pub(crate) fn may_be_sampled(address: usize) -> bool {
    counter(address).load(Relaxed) != 0
}

/// A sample that was released, and the profile that it belongs to.
pub(crate) struct Released(Held, u64);

#[cold]
#[inline(never)]
pub(crate) fn release(address: usize) -> Option<Released> {
    PROFILER.with(|recorder| {
        (recorder.settings.resource == Resource::Heap).then_some(())?;
        let held = recorder.release(address as u64).inspect(|_| count(address, -1))?;
        Some(Released(held, recorder.start_ns))
    })
}

/// Takes a release back, after `realloc` has failed.
#[cold]
pub(crate) fn keep(address: usize, Released(held, start_ns): Released) {
    PROFILER.with(|it| (it.start_ns == start_ns && it.hold(address as u64, held)).then(|| count(address, 1)));
}
