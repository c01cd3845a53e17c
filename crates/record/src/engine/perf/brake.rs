//! Lowers the rate when a ring is about to overflow and the recorder does not come.
//!
//! Without root, a thread that has overrun its time slice waits until all that want its CPU have had a turn. If a program
//! starts hundreds of threads just then, the recorder is away for far longer than a ring lasts. The brake is a thread that
//! does next to nothing, so the scheduler lets it run as soon as it wakes.

use super::events::{Events, Levels};
use super::governor::CROWD_LEVEL;
use super::plan::RingKind;
use crate::scheduling::{ask_for_shortest_slice, ask_to_run_promptly};
use crate::system::now;
use calor_perf_event::RingGauge;
use calor_target::proc::RunnableThreads;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// The level for a ring that is more than so full, the fullest first. The last level shortens copies, so it comes late.
const STEPS: [(f64, usize); 3] = [(0.92, CROWD_LEVEL), (0.8, CROWD_LEVEL - 1), (0.65, 1)];
/// The same where more than so many threads want each CPU. The brake may then be too late for a further step.
const STEPS_IN_CROWD: [(f64, usize); 2] = [(0.8, CROWD_LEVEL), (0.65, CROWD_LEVEL - 1)];
const FEW_THREADS: u64 = 6;
/// Among hundreds, even the brake waits. So it also brakes if so many more threads have lately come to want each CPU,
/// and it looks often while a program starts, when the recorder has the most to do.
const STEPS_BY_NEWCOMERS: [(u64, usize); 3] = [(48, CROWD_LEVEL), (12, CROWD_LEVEL - 1), (7, 1)];
const START_NS: u64 = 200_000_000;
const START_INTERVAL_NS: u64 = 1_000_000;
/// It sleeps for at least this share of the time in which a ring fills.
const MIN_SLEEP: f64 = 0.03;

struct Shared {
    /// The level whose events are enabled, or `None` during a pause.
    enabled: Mutex<Option<usize>>,
    levels: Levels,
    /// How long a ring takes to fill at each level.
    ring_ns: Vec<u64>,
    gauges: Vec<RingGauge>,
    is_over: AtomicBool,
}

pub(super) struct Brake {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Brake {
    pub fn new(events: &Events, cpus: u64, is_paused: bool) -> Self {
        let rings = events.rings.iter().filter(|mapped| mapped.kind == RingKind::Samples);
        let shared = Arc::new(Shared {
            enabled: Mutex::new((!is_paused).then_some(0)),
            levels: events.levels(),
            ring_ns: (0..events.plan.levels.len()).map(|level| events.plan.ring_ns_at(level)).collect(),
            gauges: rings.map(|mapped| mapped.ring.gauge()).collect(),
            is_over: AtomicBool::new(false),
        });
        let its = shared.clone();
        let (is_ready, readiness) = mpsc::channel();
        let watch = move || {
            ask_to_run_promptly();
            ask_for_shortest_slice(true);
            is_ready.send(()).ok();
            its.watch(cpus);
        };
        let thread = Some(watch)
            .filter(|_| shared.ring_ns.len() > 1)
            .and_then(|it| crate::thread("brake").spawn(it).ok());
        readiness.recv().ok();
        Self { shared, thread }
    }

    /// The level that is enabled, unless sampling is paused.
    pub fn level(&self) -> Option<usize> {
        *self.shared.enabled()
    }

    /// Has `change` enable another level or none, and gives it the present one. The brake stays off meanwhile.
    pub fn change_to(&self, level: Option<usize>, change: impl FnOnce(&Levels, Option<usize>)) {
        let mut enabled = self.shared.enabled();
        change(&self.shared.levels, std::mem::replace(&mut enabled, level));
        drop(enabled);
        self.wake();
    }

    fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for Brake {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::SeqCst);
        self.wake();
        if let Some(thread) = self.thread.take() {
            crate::joined(thread.join());
        }
    }
}

impl Shared {
    fn enabled(&self) -> MutexGuard<'_, Option<usize>> {
        self.enabled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, cpus: u64) {
        let (start_ends_at, threads) = (now() + START_NS, RunnableThreads::open());
        let runnable_per_cpu = || threads.count().unwrap_or(0) / cpus;
        // How many wanted each CPU at two earlier times, the older first, and the time of the later.
        let (mut before, mut counted_at) = ([runnable_per_cpu(); 2], now());
        while !self.is_over.load(Ordering::SeqCst) {
            let (is_start, runnable) = (now() < start_ends_at, runnable_per_cpu());
            let steps = if runnable > FEW_THREADS { &STEPS_IN_CROWD[..] } else { &STEPS };
            if now() > counted_at + START_NS {
                (before, counted_at) = ([before[1], runnable], now());
            }
            match self.look(steps, runnable.saturating_sub(before[0])) {
                Some(sleep_ns) if is_start => {
                    std::thread::park_timeout(Duration::from_nanos(sleep_ns.min(START_INTERVAL_NS)))
                }
                Some(sleep_ns) => std::thread::park_timeout(Duration::from_nanos(sleep_ns)),
                None => std::thread::park(),
            }
        }
    }

    /// Brakes if that is due. Returns how soon a ring can call for that next, unless there is no slower level.
    fn look(&self, steps: &[(f64, usize)], newcomers: u64) -> Option<u64> {
        let mut enabled = self.enabled();
        let level = enabled.as_mut()?;
        let fullness = self.gauges.iter().map(RingGauge::fullness).fold(0.0, f64::max);
        let slowest = self.ring_ns.len() - 1;
        let slower = step_for(steps, fullness).max(step_for(&STEPS_BY_NEWCOMERS, newcomers)).min(slowest);
        if slower > *level {
            // A fork in the middle of a change may inherit the old state, so it is made twice.
            for _ in 0..2 {
                self.levels.change(*level, slower);
            }
            *level = slower;
        }
        let (limit, _) = steps.iter().rfind(|&&(_, slower)| slower.min(slowest) > *level)?;
        Some(((limit - fullness).max(MIN_SLEEP) * self.ring_ns[*level] as f64) as u64)
    }
}

fn step_for<T: PartialOrd>(steps: &[(T, usize)], figure: T) -> usize {
    steps.iter().find(|(limit, _)| figure > *limit).map_or(0, |&(_, level)| level)
}
