//! Reads the stacks that the kernel's copy does not hold.
//!
//! A copy that stopped at an untouched page is mended from outside. A thread whose stacks are too deep, or go on
//! in another place, is handed to the [`Stopper`] for as long as that lasts.

use super::stopper::{Order, Settings, Stopper, TICK, Timed};
use crate::engine::memory::touch_pages;
use crate::engine::tracer::Tracing;
use crate::system::now;
use calor_perf_event::Task;
use calor_resolve::ShortCopy;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, Sender};

/// A thread is traced once this many of its last 64 copies were too short.
const ENOUGH_SHORT_COPIES: u32 = 3;
/// Whether most samples are deep is judged by this many.
const WINDOW: u64 = 256;

pub(super) struct DeepStacks {
    copy_bytes: u64,
    /// `None` if no thread is to be traced.
    settings: Option<Settings>,
    /// The tracer is started when it is first needed.
    tracer: Option<(Tracing<Stopper>, Sender<Order>, Receiver<Timed>)>,
    /// The threads that it has been told of lately, and when.
    told: HashMap<Task, u64>,
    /// The number of samples at the start of this window, and how many since have been too deep.
    window: (u64, u64),
    was_mostly_deep: bool,
}

impl DeepStacks {
    pub fn new(copy_bytes: u64, settings: Option<Settings>) -> Self {
        Self {
            copy_bytes,
            settings,
            tracer: None,
            told: HashMap::new(),
            window: (0, 0),
            was_mostly_deep: false,
        }
    }

    /// See [`calor_resolve::Setup::deep_from`].
    pub fn deep_from(&self) -> Option<u64> {
        self.settings.map(|_| self.sure_bytes())
    }

    /// A record's other fields take some of the largest copy's room.
    fn sure_bytes(&self) -> u64 {
        self.copy_bytes.min(62 << 10)
    }

    /// Whether a short copy has nothing wrong with it but an untouched page.
    pub fn ended_early(&self, short: &ShortCopy) -> bool {
        short.wanted <= self.sure_bytes()
    }

    /// Does what will make the next copies of these threads whole.
    pub fn mend(&mut self, shorts: &[ShortCopy]) {
        let (mut touched, time) = (HashSet::new(), now());
        self.told.retain(|_, told| time < *told + TICK);
        for &short in shorts {
            self.window.1 += u64::from(!short.is_stop && !short.is_wait && !self.ended_early(&short));
            if short.is_stop {
                self.send(Order::Short(short));
            } else if self.ended_early(&short) {
                if touched.insert(short.task) {
                    touch_pages(short.task, short.sp, self.copy_bytes as usize);
                }
            } else if !short.is_wait
                && short.recent >= ENOUGH_SHORT_COPIES
                && !self.told.contains_key(&short.task)
            {
                self.told.insert(short.task, time);
                self.start_tracer();
                self.send(Order::Short(short));
            }
        }
    }

    /// Whether most of the latest of all these `samples` have had their stacks from stops.
    pub fn is_mostly_deep(&mut self, samples: u64) -> bool {
        let (start, deep) = self.window;
        if samples >= start + WINDOW {
            (self.window, self.was_mostly_deep) = ((samples, 0), 2 * deep > samples - start);
        }
        self.was_mostly_deep && self.tracer.is_some()
    }

    fn start_tracer(&mut self) {
        let (Some(settings), None) = (self.settings, &self.tracer) else { return };
        let ((orders, their_orders), (outbox, records)) = (mpsc::channel(), mpsc::channel());
        match Tracing::start(Stopper::new(settings, their_orders, outbox)) {
            Ok(tracing) => self.tracer = Some((tracing, orders, records)),
            Err(cause) => {
                log::warn!(target: "Record", "no tracer for deep stacks: {cause}");
                self.settings = None;
            }
        }
    }

    fn send(&self, order: Order) {
        if let Some((tracing, orders, _)) = &self.tracer {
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
    pub fn take_records(&mut self) -> impl Iterator<Item = Timed> {
        self.tracer.iter().flat_map(|(_, _, records)| records.try_iter())
    }

    /// Lets go of every thread.
    pub fn pause(&mut self) {
        self.send(Order::Pause);
    }

    /// The same, for good, and waits until that is done.
    pub fn stop(&mut self) {
        self.settings = None;
        if let Some((tracing, ..)) = &mut self.tracer {
            tracing.finish();
        }
    }
}
