//! Reads the stacks that the kernel's copy does not hold.
//!
//! A copy that stopped at an untouched page is mended from outside. A thread whose stacks are too deep, or go on
//! in another place, is traced for as long as that lasts, and stopped by a [`Trigger`].

use super::trigger::Trigger;
use crate::Clock;
use crate::engine::jittered;
use crate::engine::memory::{LARGEST_STACK, Mappings, StackReader, touch_pages};
use crate::engine::tracer::{self, Policy, Stop, Tracer, Tracing};
use crate::proc::{self, Stat};
use crate::system::now;
use calor_perf_event::{Attributes, Task};
use calor_profile::NO_CPU;
use calor_resolve::{Record, Sample, ShortCopy, Stopping, UserStack};
use calor_unwind::Arch;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, Sender};

const MS: u64 = 1_000_000;
/// A thread is traced once this many of its last 64 copies were too short, and for this long after.
const ENOUGH_SHORT_COPIES: u32 = 3;
const LINGER: u64 = 2000 * MS;
/// How often the tracer looks for new threads and for those that need it no more.
const TICK: u64 = 50 * MS;
/// A thread is stopped as often as it is sampled until that has cost it this much, so that a brief or idle one has
/// as many whole stacks as any. Then stops take at most one part in `THRIFT` of its time.
const FREE_STOPS_NS: u64 = 5 * MS;
const THRIFT: u64 = 20;
/// Of the time that passes, one part in this many is forgiven, for all threads together.
const FORGIVEN: u64 = 100;
/// What a stop costs the thread besides the time that reading it takes.
const SWITCHING_NS: u64 = 40_000;
/// A trigger faster than this would leave the thread no time to run.
const SHORTEST_PERIOD: u64 = 200_000;

/// What the engine knows of deep stacks, for a recording in which threads may be stopped.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub arch: Arch,
    pub clock: Clock,
    /// See [`Trigger::open`].
    pub trigger: Attributes,
    /// The time between two ordinary samples.
    pub period_ns: u64,
}

/// A record, and its time on the samples' clock.
pub(super) type Timed = (u64, Record<'static>);

enum Order {
    Short(ShortCopy),
    Period(u64),
    /// Lets go of every thread.
    Pause,
}

/// The engine's side.
pub(super) struct DeepStacks {
    copy_bytes: u64,
    /// `None` if no thread is to be traced.
    settings: Option<Settings>,
    /// The tracer is started when it is first needed.
    tracer: Option<(Tracing<Stopper>, Sender<Order>, Receiver<Timed>)>,
    /// The threads that it has been told of lately, and when.
    told: HashMap<Task, u64>,
}

impl DeepStacks {
    pub fn new(copy_bytes: u64, settings: Option<Settings>) -> Self {
        Self { copy_bytes, settings, tracer: None, told: HashMap::new() }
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

    fn start_tracer(&mut self) {
        let (Some(settings), None) = (self.settings, &self.tracer) else { return };
        let ((orders, their_orders), (outbox, records)) = (mpsc::channel(), mpsc::channel());
        let stopper =
            Stopper { settings, orders: their_orders, outbox, threads: HashMap::new(), last_tick: now() };
        match Tracing::start(stopper) {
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

/// A thread whose stacks are deep.
struct DeepThread {
    state: Stopping,
    trigger: Option<Trigger>,
    /// The signal of its last trigger.
    signal: Option<i32>,
    wanted_until: u64,
    reader: StackReader,
    mappings: Mappings,
    /// Whether it may be stopped in the kernel.
    stops_in_kernel: bool,
    samples_per_stop: u32,
    /// What its stops have cost it and is not forgiven, and what one has cost lately.
    spent_ns: u64,
    usual_cost_ns: u64,
}

/// The tracer's side.
struct Stopper {
    settings: Settings,
    orders: Receiver<Order>,
    outbox: Sender<Timed>,
    threads: HashMap<Task, DeepThread>,
    last_tick: u64,
}

impl Stopper {
    fn tell(&self, record: Record<'static>) {
        self.outbox.send((self.settings.clock.now(), record)).ok();
    }

    fn set_state(&mut self, task: Task, state: Stopping) {
        if self
            .threads
            .get_mut(&task)
            .is_some_and(|thread| std::mem::replace(&mut thread.state, state) != state)
        {
            self.tell(Record::Stopping { task, state });
        }
    }

    fn want(&mut self, short: ShortCopy, tracer: &mut Tracer) {
        let thread = self.threads.entry(short.task).or_insert_with(|| DeepThread {
            state: Stopping::Off,
            trigger: None,
            signal: None,
            wanted_until: now() + LINGER,
            reader: StackReader::new(self.settings.arch, LARGEST_STACK),
            mappings: Mappings::default(),
            stops_in_kernel: self.settings.trigger.modifiers.kernel,
            samples_per_stop: 1,
            spent_ns: 0,
            usual_cost_ns: 0,
        });
        thread.reader.reach_further(short.wanted);
        if short.is_stop {
            return;
        }
        thread.wanted_until = now() + LINGER;
        if thread.trigger.is_none() {
            let is_everywhere = thread.stops_in_kernel == self.settings.trigger.modifiers.kernel;
            let state = match self.arm(short.task, tracer) {
                Some(()) if is_everywhere => Stopping::On,
                Some(()) => Stopping::InProgram,
                None => Stopping::Refused,
            };
            self.set_state(short.task, state);
        }
    }

    fn arm(&mut self, task: Task, tracer: &mut Tracer) -> Option<()> {
        let signal = Trigger::harmless_signal(task)?;
        Stat::of_thread(task).filter(tracer::may_hold)?;
        if tracer.is_excused(task) || tracer::endangers_siblings(task) {
            return None;
        }
        tracer.hold(task).ok()?;
        let thread = self.threads.get_mut(&task)?;
        (thread.signal, thread.mappings) = (Some(signal), Mappings(proc::areas(task).unwrap_or_default()));
        thread.samples_per_stop = thread.due_samples_per_stop(self.settings.period_ns);
        let mut clock = self.settings.trigger;
        clock.modifiers.kernel = thread.stops_in_kernel;
        let period_ns = u64::from(thread.samples_per_stop) * self.settings.period_ns;
        self.hold_siblings(task, tracer);
        let trigger =
            Trigger::open(task, clock, signal, period_ns).inspect_err(|_| tracer.release_all()).ok()?;
        self.threads.get_mut(&task)?.trigger = Some(trigger);
        Some(())
    }

    fn hold_siblings(&self, task: Task, tracer: &mut Tracer) {
        if tracer::gets_signals(task) {
            for sibling in proc::threads(task.pid) {
                tracer.hold_sibling(sibling);
            }
        }
    }
}

impl DeepThread {
    /// A power of two, so that it seldom changes.
    fn due_samples_per_stop(&self, period_ns: u64) -> u32 {
        let thrifty = if self.spent_ns < FREE_STOPS_NS { 0 } else { THRIFT * self.usual_cost_ns };
        let due = thrifty.max(SHORTEST_PERIOD).div_ceil(period_ns).next_power_of_two() as u32;
        // It comes down only if it would come down twice.
        if due * 2 == self.samples_per_stop && thrifty > 0 { self.samples_per_stop } else { due }
    }
}

impl Policy for Stopper {
    fn tick(&mut self, tracer: &mut Tracer) -> u64 {
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Short(short) => self.want(short, tracer),
                Order::Period(period_ns) => self.settings.period_ns = period_ns,
                Order::Pause => {
                    for thread in self.threads.values_mut() {
                        thread.wanted_until = 0;
                    }
                }
            }
        }
        let time = now();
        let passed = time - std::mem::replace(&mut self.last_tick, time);
        let forgiven_ns = passed / FORGIVEN / self.threads.len().max(1) as u64;
        for thread in self.threads.values_mut() {
            thread.spent_ns = thread.spent_ns.saturating_sub(forgiven_ns);
        }
        let unwanted = self.threads.iter().filter(|(_, thread)| time > thread.wanted_until);
        for task in unwanted.map(|(&task, _)| task).collect::<Vec<_>>() {
            self.set_state(task, Stopping::Off);
            self.threads.remove(&task);
        }
        let armed = self.threads.iter().filter(|(_, thread)| thread.trigger.is_some());
        let armed: Vec<_> = armed.map(|(&task, _)| task).collect();
        let processes: HashSet<_> = armed.iter().map(|task| task.pid).collect();
        if tracer.holds_any(|task| !processes.contains(&task.pid) && proc::is_running(task.pid)) {
            tracer.release_all();
        } else {
            for task in armed {
                self.hold_siblings(task, tracer);
            }
        }
        time + TICK
    }

    fn is_trigger(&self, task: Task, signal: i32) -> bool {
        // One may have been sent just before its trigger was closed.
        self.threads.get(&task).is_some_and(|thread| thread.signal == Some(signal))
    }

    fn read(&mut self, stop: &Stop) {
        let (task, start, time) = (stop.task, now(), self.settings.clock.now());
        let Some(thread) = self.threads.get_mut(&task) else { return };
        let (Some(trigger), Some(registers)) = (&mut thread.trigger, &stop.registers) else { return };
        let samples = trigger.take_samples();
        if registers.get(self.settings.arch.sp()).is_some_and(|sp| thread.mappings.area_of(sp).is_none()) {
            thread.mappings = Mappings(proc::areas(task).unwrap_or_default());
        }
        let snapshot = thread.reader.snapshot(task, registers.clone(), &thread.mappings);
        let cost_ns = now() - start + SWITCHING_NS;
        thread.spent_ns = (thread.spent_ns + cost_ns).min(2 * FREE_STOPS_NS);
        thread.usual_cost_ns = (15 * thread.usual_cost_ns + cost_ns) / 16;

        let samples_per_stop = thread.samples_per_stop;
        for (kernel, snapshot) in samples.iter().cloned().zip(std::iter::repeat_n(snapshot, samples.len())) {
            let user = UserStack::Snapshot(snapshot);
            let sample = Sample { task, time, cpu: NO_CPU, kernel, user, ..Sample::default() };
            self.outbox.send((time, Record::Stop { sample, samples_per_stop })).ok();
        }
        thread.samples_per_stop = thread.due_samples_per_stop(self.settings.period_ns);
        // A steady period would keep step with the program, and with the samples.
        if let Some(trigger) = &thread.trigger {
            trigger.set_period(jittered(u64::from(thread.samples_per_stop) * self.settings.period_ns));
        }
    }

    fn resumed(&mut self, _: Task) {}

    /// A stop in the program cuts no call short. The next short copy opens a trigger that fires only there.
    fn repaired_write(&mut self, task: Task, _: u64) {
        if let Some(thread) = self.threads.get_mut(&task).filter(|thread| thread.stops_in_kernel) {
            (thread.stops_in_kernel, thread.trigger) = (false, None);
            self.set_state(task, Stopping::InProgram);
        }
    }

    fn released(&mut self, task: Task) {
        if self.threads.get_mut(&task).is_some_and(|thread| thread.trigger.take().is_some()) {
            self.set_state(task, Stopping::Off);
        }
    }
}
