//! Reads the stacks that the kernel's copy does not hold.
//!
//! A copy that stopped at an untouched page is mended from outside. A thread whose stacks are too deep, or go on
//! in another place, is handed to the [`KernelCopier`] where there is one. Otherwise it goes to the [`Stopper`] for as
//! long as that lasts.

use super::bpf::KernelCopier;
use super::governor::SPARING_HZ;
use super::new_stacks::SeemsDeep;
use super::stopper::{Order, StopSettings, Stopper, TICK, TimedRecord};
use crate::engine::memory::touch_pages;
use crate::engine::sink::RecordSink;
use crate::engine::tracer::Tracing;
use crate::system::now;
use calor_perf_event::Task;
use calor_resolve::{Record, ShortCopy, StopReaders, Stopping};
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, Sender};

/// A thread is traced once this many of its last 64 copies were too short.
const ENOUGH_SHORT_COPIES: u32 = 3;
/// How many samples are deep is judged by this many, or at a low rate by those of this long.
const WINDOW_SAMPLES: u64 = 256;
const WINDOW_NS: u64 = 250_000_000;
const MIN_WINDOW_SAMPLES: u64 = 32;
/// Once nearly all samples have been deep for this long, they say no more than the stops do.
const STEADY_NS: u64 = 400_000_000;
const MOSTLY_DEEP_HZ: u64 = SPARING_HZ;
const ALWAYS_DEEP_HZ: u64 = SPARING_HZ / 4;

pub(super) struct DeepStacks {
    copy_bytes: u64,
    has_copier: bool,
    runtimes: StopReaders,
    /// `None` if no thread is to be traced.
    settings: Option<StopSettings>,
    /// It is started when it is first needed.
    stopper: Option<RunningStopper>,
    /// The threads that it has been told of lately, and when.
    told: HashMap<Task, u64>,
    share: DeepShare,
    /// Whether a runtime's frames have been asked for. A thread has no more stops than samples, and those need many.
    reads_runtime: bool,
}

struct RunningStopper {
    /// `None` once it has been told to end.
    tracing: Option<Tracing>,
    orders: Sender<Order>,
    records: Receiver<TimedRecord>,
}

/// Follows the share of the samples that are too deep for the kernel's copy. Their own copies are of no use, so a
/// lower rate pays for the stops.
#[derive(Default)]
struct DeepShare {
    /// The time and the number of samples at the start of this window, and how many since have been deep.
    window_at: u64,
    samples_before: u64,
    deep: u64,
    nearly_all_since: Option<u64>,
    highest_frequency: Option<u64>,
}

impl DeepShare {
    fn update(&mut self, all_samples: u64, time: u64) {
        let samples = all_samples - self.samples_before;
        if samples < if time < self.window_at + WINDOW_NS { WINDOW_SAMPLES } else { MIN_WINDOW_SAMPLES } {
            return;
        }
        let deep = std::mem::take(&mut self.deep);
        (self.window_at, self.samples_before) = (time, all_samples);
        if 10 * deep > 9 * samples {
            let since = *self.nearly_all_since.get_or_insert(time);
            self.highest_frequency =
                Some(if time - since >= STEADY_NS { ALWAYS_DEEP_HZ } else { MOSTLY_DEEP_HZ });
        } else {
            self.nearly_all_since = None;
            self.highest_frequency = (2 * deep > samples).then_some(MOSTLY_DEEP_HZ);
        }
    }
}

impl DeepStacks {
    pub fn new(
        copy_bytes: u64,
        settings: Option<StopSettings>,
        has_copier: bool,
        runtimes: StopReaders,
    ) -> Self {
        let share = DeepShare { window_at: now(), ..DeepShare::default() };
        Self {
            copy_bytes,
            has_copier,
            runtimes,
            settings,
            stopper: None,
            told: HashMap::new(),
            share,
            reads_runtime: false,
        }
    }

    /// See [`calor_resolve::Setup::deep_from`].
    pub fn deep_from(&self) -> Option<u64> {
        (self.settings.is_some() || self.has_copier).then(|| self.sure_bytes())
    }

    /// A record's other fields take some of the largest copy's room.
    pub fn sure_bytes(&self) -> u64 {
        self.copy_bytes.min(62 << 10)
    }

    /// Whether a short copy has nothing wrong with it but an untouched page.
    fn ended_early(&self, short: &ShortCopy) -> bool {
        short.wanted <= self.sure_bytes()
    }

    /// Does what will make the next copies of these threads whole.
    pub fn mend(
        &mut self,
        shorts: &[ShortCopy],
        mut copier: Option<&mut KernelCopier>,
        sink: &mut dyn RecordSink,
    ) {
        let (mut touched, time) = (HashSet::new(), now());
        self.told.retain(|_, told| time < *told + TICK);
        for &short in shorts {
            self.share.deep += u64::from(!short.is_stop && !short.is_wait && !self.ended_early(&short));
            if short.is_stop && !copier.as_ref().is_some_and(|copier| copier.has(short.task)) {
                self.send(Order::Short(short));
            } else if self.ended_early(&short) {
                if touched.insert(short.task) {
                    touch_pages(short.task, short.sp, self.copy_bytes as usize);
                }
            } else if !short.is_wait && !self.told.contains_key(&short.task) {
                let has_runtime = self.runtimes.of(short.task.pid).iter().any(|it| it.is_always_needed());
                self.reads_runtime |= has_runtime;
                if copier.as_mut().is_some_and(|copier| copier.serve(&short, self.settings.is_some())) {
                    continue;
                }
                // If a runtime's frames are outside the stack, the next copies will lack them as this one did.
                if has_runtime || short.recent >= ENOUGH_SHORT_COPIES {
                    self.told.insert(short.task, time);
                    self.trace(short, sink);
                }
            }
        }
    }

    fn trace(&mut self, short: ShortCopy, sink: &mut dyn RecordSink) {
        self.start_stopper();
        self.send(Order::Short(short));
        if self.has_copier && self.stopper.is_none() {
            sink.push(Record::Stopping { task: short.task, state: Stopping::Refused });
        }
    }

    /// Has a thread stopped for a short while, and for longer if its walks confirm that it is deep.
    pub fn stop_on_trial(&mut self, thread: SeemsDeep, copier: Option<&mut KernelCopier>) {
        let SeemsDeep { task, sp, bytes } = thread;
        let short = ShortCopy {
            task,
            sp,
            wanted: bytes,
            has_crossed: false,
            recent: 0,
            is_wait: false,
            is_stop: false,
        };
        if !copier.is_some_and(|copier| copier.serve(&short, self.settings.is_some())) {
            self.start_stopper();
            self.send(Order::Trial(thread));
        }
    }

    /// The highest frequency that pays for the stops, after this many samples in all. `None` if any does.
    pub fn highest_frequency(&mut self, samples: u64, copier: Option<&KernelCopier>) -> Option<u64> {
        self.share.update(samples, now());
        let has_stops = self.stopper.is_some() || copier.is_some_and(KernelCopier::is_in_use);
        let most = self.share.highest_frequency.filter(|_| has_stops)?;
        Some(if self.reads_runtime { MOSTLY_DEEP_HZ } else { most })
    }

    fn start_stopper(&mut self) {
        let (Some(settings), None) = (&self.settings, &self.stopper) else { return };
        let ((orders, their_orders), (outbox, records)) = (mpsc::channel(), mpsc::channel());
        match Tracing::start(Stopper::new(settings.clone(), their_orders, outbox)) {
            Ok(tracing) => self.stopper = Some(RunningStopper { tracing: Some(tracing), orders, records }),
            Err(cause) => {
                log::warn!(target: "Record", "no tracer for deep stacks: {cause}");
                self.settings = None;
            }
        }
    }

    fn send(&self, order: Order) {
        if let Some(RunningStopper { tracing: Some(tracing), orders, .. }) = &self.stopper {
            orders.send(order).ok();
            tracing.wake();
        }
    }

    /// Takes note of a new time between two ordinary samples.
    pub fn set_period(&mut self, period_ns: u64) {
        if let Some(settings) = &mut self.settings {
            settings.period_ns = period_ns;
        }
        self.send(Order::Period(period_ns));
    }

    /// The records of the stops so far with their times, oldest first.
    pub fn take_records(&mut self) -> impl Iterator<Item = TimedRecord> {
        self.stopper.iter().flat_map(|stopper| stopper.records.try_iter())
    }

    /// Lets go of every thread.
    pub fn pause(&mut self) {
        self.send(Order::Pause);
    }

    /// The same, for good. See [`Tracing::end`].
    pub fn stop(&mut self) -> Option<Tracing> {
        self.settings = None;
        self.stopper.as_mut()?.tracing.take()?.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_goes_down_twice_while_nearly_all_samples_are_deep_and_comes_back_after() {
        let (mut share, mut samples) = (DeepShare::default(), 0);
        let mut window = |ms: u64, all, deep| {
            samples += all;
            share.deep += deep;
            share.update(samples, ms * 1_000_000);
            share.highest_frequency.unwrap_or(4048)
        };
        assert_eq!([window(64, 256, 100), window(128, 256, 200), window(380, 250, 250)], [4048, 1012, 1012]);
        assert_eq!([window(640, 256, 256), window(900, 256, 256), window(1000, 25, 0)], [1012, 253, 253]);
        assert_eq!(window(1150, 37, 0), 4048);
    }
}
