//! Stops the threads whose stacks are too deep for the kernel's copy, and reads those stacks.
//!
//! A thread is stopped by a [`Trigger`], which goes by its own CPU clock. One that blocks or handles the signals
//! for that is *polled* instead: it is asked to stop whenever it is found running. So is one that begins to block
//! its trigger's signal, if only now and then.

use super::trigger::Trigger;
use crate::Clock;
use crate::engine::jitter::jittered;
use crate::engine::memory::{MAX_STACK, Mappings, StackReader};
use crate::engine::tracer::{self, Policy, Stop, Tracer};
use crate::proc::{self, Stat};
use crate::system::now;
use calor_perf_event::{Attributes, Task};
use calor_profile::NO_CPU;
use calor_resolve::{Record, Sample, ShortCopy, Stopping, UserStack};
use calor_unwind::Arch;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{Receiver, Sender};

const MS: u64 = 1_000_000;
/// How long a thread goes on being stopped after its last short copy.
const LINGER: u64 = 2000 * MS;
/// How often the tracer looks for new threads and for those that need it no more.
pub(super) const TICK: u64 = 50 * MS;
/// A thread is stopped as often as it is sampled until that has cost it this much, so that a brief or idle one has
/// as many whole stacks as any. Then stops take at most one part in `THRIFT` of its time.
const FREE_STOPS_NS: u64 = 5 * MS;
const THRIFT: u64 = 40;
/// Of the time that passes, one part in this many is forgiven, for all threads together.
const FORGIVEN: u64 = 200;
/// What a stop costs the thread besides the time that reading it takes.
const SWITCHING_NS: u64 = 40_000;
/// A trigger faster than this would leave the thread no time to run.
const SHORTEST_PERIOD: u64 = 200_000;
/// Polling takes a tenth of the tracer's time if each thread adds this much to the interval.
const POLL_EACH: u64 = 100_000;
/// How often the signal masks are looked at, at most, and how small a part of the time that may take.
const MASK_INTERVAL: u64 = 4 * MS;
const MASK_THRIFT: u64 = 100;

/// What the engine knows of deep stacks, for a recording in which threads may be stopped.
#[derive(Clone, Copy)]
pub(super) struct StopSettings {
    pub arch: Arch,
    pub clock: Clock,
    /// See [`Trigger::open`].
    pub trigger: Attributes,
    /// The time between two ordinary samples.
    pub period_ns: u64,
}

/// A record, and its time on the samples' clock.
pub(super) struct TimedRecord {
    pub time: u64,
    pub record: Record<'static>,
}

pub(super) enum Order {
    Short(ShortCopy),
    Period(u64),
    /// Lets go of every thread.
    Pause,
}

/// A thread whose stacks are deep.
struct DeepThread {
    state: Stopping,
    trigger: Option<Trigger>,
    /// The signal of its last trigger.
    signal: Option<i32>,
    /// When it was last seen to block that signal, if that was within [`LINGER`].
    blocked_at: Option<u64>,
    /// When it is next looked at, if it is polled.
    next_poll: Option<u64>,
    /// It is not to be polled, since that has cut one of its writes short.
    is_spared: bool,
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

pub(super) struct Stopper {
    settings: StopSettings,
    orders: Receiver<Order>,
    outbox: Sender<TimedRecord>,
    threads: HashMap<Task, DeepThread>,
    last_tick: u64,
    next_masks: u64,
}

impl Stopper {
    pub fn new(settings: StopSettings, orders: Receiver<Order>, outbox: Sender<TimedRecord>) -> Self {
        Self { settings, orders, outbox, threads: HashMap::new(), last_tick: now(), next_masks: 0 }
    }

    fn tell(&self, record: Record<'static>) {
        self.outbox.send(TimedRecord { time: self.settings.clock.now(), record }).ok();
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
            blocked_at: None,
            next_poll: None,
            is_spared: false,
            wanted_until: now() + LINGER,
            reader: StackReader::new(self.settings.arch, MAX_STACK),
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
        if thread.trigger.is_none() && thread.next_poll.is_none() {
            self.begin_stops(short.task, tracer);
        }
    }

    fn begin_stops(&mut self, task: Task, tracer: &mut Tracer) {
        let state = match self.arm(task, tracer) {
            Some(true) => Stopping::On,
            Some(false) => Stopping::InProgram,
            None => Stopping::Refused,
        };
        self.set_state(task, state);
    }

    /// Polls the threads that have blocked their trigger's signal, until they have not done so for a while. Returns the
    /// time at which to look again.
    fn watch_masks(&mut self, tracer: &mut Tracer) -> u64 {
        let start = now();
        let mut changed = Vec::new();
        for (&task, thread) in &mut self.threads {
            let is_watched = thread.trigger.is_some() || thread.blocked_at.is_some();
            let Some(signal) = thread.signal.filter(|_| is_watched) else { continue };
            if Trigger::is_held_back(task, signal) {
                thread.blocked_at = Some(start);
            }
            if thread.blocked_at.is_some() && thread.trigger.take().is_some() {
                tracer.withdraw(task, signal);
                changed.push(task);
            } else if thread.blocked_at.take_if(|at| start > *at + LINGER).is_some() {
                thread.next_poll = None;
                changed.push(task);
            }
        }
        let next = start + MASK_INTERVAL.max(MASK_THRIFT * (now() - start));
        for task in changed {
            self.begin_stops(task, tracer);
        }
        next
    }

    /// Has a thread stopped from now on, if that is harmless. True if that may be wherever it is sampled.
    fn arm(&mut self, task: Task, tracer: &mut Tracer) -> Option<bool> {
        Stat::of_thread(task).filter(tracer::may_hold)?;
        if tracer.is_excused(task) || tracer::endangers_siblings(task) {
            return None;
        }
        let sees_kernel = self.settings.trigger.modifiers.kernel;
        let thread = self.threads.get_mut(&task)?;
        thread.samples_per_stop = thread.due_samples_per_stop(self.settings.period_ns);
        thread.mappings = Mappings(proc::areas(task).ok()?);
        let Some(signal) = Trigger::harmless_signal(task).filter(|_| thread.blocked_at.is_none()) else {
            if thread.is_spared {
                return None;
            }
            thread.next_poll = Some(0);
            self.hold_siblings(task, tracer);
            return Some(!sees_kernel);
        };
        tracer.hold(task).ok()?;
        thread.signal = Some(signal);
        let mut clock = self.settings.trigger;
        clock.modifiers.kernel = thread.stops_in_kernel;
        let period_ns = u64::from(thread.samples_per_stop) * self.settings.period_ns;
        self.hold_siblings(task, tracer);
        let trigger =
            Trigger::open(task, clock, signal, period_ns).inspect_err(|_| tracer.release_all()).ok()?;
        self.threads.get_mut(&task)?.trigger = Some(trigger);
        Some(clock.modifiers.kernel == sees_kernel)
    }

    /// Asks the polled threads that are due to stop. Returns the time at which the next is.
    fn poll(&mut self, tracer: &mut Tracer) -> Option<u64> {
        let time = now();
        let shortest = POLL_EACH * self.threads.values().filter(|it| it.next_poll.is_some()).count() as u64;
        let mut refused = Vec::new();
        for (&task, thread) in
            self.threads.iter_mut().filter(|(_, it)| it.next_poll.is_some_and(|at| at <= time))
        {
            let least = shortest.div_ceil(self.settings.period_ns).next_power_of_two() as u32;
            thread.samples_per_stop = thread.samples_per_stop.max(least);
            thread.next_poll =
                Some(time + jittered(u64::from(thread.samples_per_stop) * self.settings.period_ns));
            let is_running = Stat::of_thread(task).is_some_and(|stat| stat.state == 'R');
            if is_running
                && !tracer.is_busy(task)
                && tracer.interrupt(task).is_err()
                && !proc::is_ending(task)
            {
                thread.next_poll = None;
                refused.push(task);
            }
        }
        for task in refused {
            self.set_state(task, Stopping::Refused);
        }
        self.threads.values().filter_map(|thread| thread.next_poll).min()
    }

    /// Lets go of the threads that are deep no more, and holds the new siblings of the others.
    fn review(&mut self, tracer: &mut Tracer) {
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
        let armed =
            self.threads.iter().filter(|(_, thread)| thread.trigger.is_some() || thread.next_poll.is_some());
        let armed: Vec<_> = armed.map(|(&task, _)| task).collect();
        let processes: HashSet<_> = armed.iter().map(|task| task.pid).collect();
        if tracer.holds_any(|task| !processes.contains(&task.pid) && proc::is_running(task.pid)) {
            tracer.release_all();
        } else {
            for task in armed {
                self.hold_siblings(task, tracer);
            }
        }
    }

    fn hold_siblings(&self, task: Task, tracer: &mut Tracer) {
        if tracer::gets_signals(task) {
            for sibling in proc::threads(task.pid).into_iter().filter(|&sibling| sibling != task) {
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
                    self.review(tracer);
                }
            }
        }
        if now() >= self.last_tick + TICK {
            self.review(tracer);
        }
        if now() >= self.next_masks {
            self.next_masks = self.watch_masks(tracer);
        }
        let next_masks =
            self.threads.values().any(|thread| thread.signal.is_some()).then_some(self.next_masks);
        self.poll(tracer).into_iter().chain(next_masks).fold(self.last_tick + TICK, u64::min)
    }

    fn is_trigger(&self, task: Task, signal: i32) -> bool {
        // One may have been sent just before its trigger was closed.
        self.threads.get(&task).is_some_and(|thread| thread.signal == Some(signal))
    }

    fn read(&mut self, stop: &Stop) {
        let (task, start, time) = (stop.task, now(), self.settings.clock.now());
        let Some(thread) = self.threads.get_mut(&task) else { return };
        let Some(registers) = &stop.registers else { return };
        let samples = match &mut thread.trigger {
            Some(trigger) => match trigger.take_samples(stop) {
                Some(samples) => samples,
                None => {
                    thread.blocked_at = Some(start);
                    return;
                }
            },
            // A polled thread that is leaving a call may only just have woken up there.
            None if thread.next_poll.is_some() && !stop.is_leaving_call && !stop.was_waiting => vec![None],
            None => return,
        };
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
            self.outbox.send(TimedRecord { time, record: Record::Stop { sample, samples_per_stop } }).ok();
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
        let Some(thread) = self.threads.get_mut(&task) else { return };
        if thread.next_poll.take().is_some() {
            thread.is_spared = true;
            self.set_state(task, Stopping::Refused);
        } else if thread.stops_in_kernel {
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
