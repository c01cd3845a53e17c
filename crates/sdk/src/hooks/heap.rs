//! Samples allocations by bytes, in the way that the heap agent does.

use crate::recorder::{LiveSample, PROFILER, Recorder};
use crate::setting::Resource;
use crate::stack::Boundary;
use crate::sys::{self, local};
use calor_heap_agent::address_set::AddressSet;
use calor_heap_agent::sampling::Interval;
use nix::time::ClockId;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The number of the profile that is running, or 0.
static SESSION: AtomicU64 = AtomicU64::new(0);
static INTERVAL: Interval = Interval::new();
/// It spares nearly every `free` the recorder's lock.
static SAMPLED: AddressSet = AddressSet::new();

/// Starts sampling into the profiler's recorder. The hooks must be in place.
pub(crate) fn start(interval: Option<usize>) {
    static LAST: AtomicU64 = AtomicU64::new(0);
    INTERVAL.restart(interval);
    SESSION.store(LAST.fetch_add(1, Relaxed) + 1, Relaxed);
}

pub(crate) fn stop(recorder: &Recorder) {
    SESSION.store(0, Relaxed);
    for address in recorder.handles() {
        SAMPLED.remove(address as usize);
    }
}

/// Counts an allocation. False if [`sample`] must look at it.
#[inline(always)]
pub(crate) fn passes(size: usize) -> bool {
    let thread = local();
    thread.heap_session.get() == SESSION.load(Relaxed) && thread.countdown.passes(size)
}

#[cold]
#[inline(never)]
pub(crate) fn sample(address: usize, size: usize, boundary: &Boundary) {
    let (thread, session) = (local(), SESSION.load(Relaxed));
    if thread.heap_session.replace(session) != session {
        thread.countdown.reset();
    }
    if session == 0 {
        return thread.countdown.suspend(size);
    }
    let (time, interval) = (sys::now(ClockId::CLOCK_MONOTONIC), INTERVAL.get());
    let Some(weight) = thread.countdown.sample(size, interval, time) else { return };
    INTERVAL.update(weight, 1, time);
    if address == 0 || thread.is_in_library.get() {
        return;
    }
    PROFILER.for_sample(boundary, |recorder, start| {
        if recorder.settings.resource != Resource::Heap || size < recorder.settings.min_size {
            return;
        }
        if weight.bytes != size as u64 {
            recorder.log.longest_interval = recorder.log.longest_interval.max(interval as u64);
        }
        if let Some(sample) = recorder.add(start, weight.bytes, weight.blocks) {
            hold(recorder, address, sample);
        }
    });
}

fn hold(recorder: &mut Recorder, address: usize, sample: LiveSample) {
    if SAMPLED.insert(address) {
        recorder.hold(address as u64, sample);
    } else {
        recorder.log.lost += 1;
    }
}

#[inline(always)]
pub(crate) fn is_sampled(address: usize) -> bool {
    SAMPLED.contains(address)
}

/// A sample that was released.
pub(crate) struct Released {
    sample: LiveSample,
    /// The start of the profile that it belongs to.
    start_ns: u64,
}

#[cold]
#[inline(never)]
pub(crate) fn release(address: usize) -> Option<Released> {
    SAMPLED.remove(address);
    PROFILER.with(|recorder| {
        if recorder.settings.resource != Resource::Heap {
            return None;
        }
        Some(Released { sample: recorder.release(address as u64)?, start_ns: recorder.log.start_ns })
    })?
}

/// Takes a release back, after `realloc` has failed.
#[cold]
pub(crate) fn keep(address: usize, released: Released) {
    PROFILER.with(|recorder| {
        if recorder.log.start_ns == released.start_ns {
            hold(recorder, address, released.sample);
        }
    });
}
