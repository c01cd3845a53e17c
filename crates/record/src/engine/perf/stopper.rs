//! Stops the threads whose stacks are too deep for the kernel's copy, and reads those stacks.
//!
//! A thread is stopped by a [`Trigger`], which goes by its own CPU clock. One that blocks or handles the signals
//! for that is *polled* instead: it is asked to stop whenever it is found running. So is one that begins to block
//! its trigger's signal, if only now and then, and one that gets so many signals that staying traced would slow it.

use super::new_stacks::SeemsDeep;
use super::short_threads::ShortThreads;
use super::stop_rate::StopRate;
use super::trigger::Trigger;
use crate::Clock;
use crate::engine::jitter::jittered;
use crate::engine::memory::{MAX_STACK, Mappings, StackReader};
use crate::engine::tracer::{self, Policy, Stop, Tracer, Waking};
use crate::system::now;
use calor_perf_event::{Attributes, Task};
use calor_profile::NO_CPU;
use calor_resolve::{Record, ShortCopy, Stopping, UnresolvedSample, UserStack};
use calor_target::proc::{self, Schedstat, Stat};
use calor_unwind::Arch;
use nix::errno::Errno;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{Receiver, Sender};

const MS: u64 = 1_000_000;
/// How long a thread goes on being stopped after its last short copy.
const LINGER: u64 = 2000 * MS;
/// The same for a thread that only seems deep.
const TRIAL: u64 = 100 * MS;
/// How long a thread stays polled after it has blocked its trigger's signal for the first time. Each further time
/// multiplies that by four, up to [`LINGER`].
const FIRST_POLLING: u64 = 8 * MS;
/// A thread that ends this soon after it was first wanted has spent much of its life without stops.
const SHORT_LIFE: u64 = 20 * MS;
/// How often the tracer looks for new threads and for those that need it no more.
pub(super) const TICK: u64 = 50 * MS;
/// The time for free stops is refilled by one part in this many of the time that passes, for all threads together.
const REFILL_DIVISOR: u64 = 200;
/// What a stop costs the thread besides the time that reading it takes.
const SWITCHING_NS: u64 = 40_000;
/// What a sibling's stop costs. Nothing is read at it.
const GUARD_STOP_NS: u64 = 15_000;
/// Polling takes a tenth of the tracer's time if each thread adds this much to the interval.
const POLL_EACH: u64 = 100_000;
/// How often the signal masks are looked at, at most, and how small a part of the time that may take.
const MASK_INTERVAL: u64 = 4 * MS;
const MASK_BUDGET_DIVISOR: u64 = 100;
/// More signals than this in one [`TICK`] cost a held thread over 4% of its time.
const MAX_SIGNALS: u32 = (TICK / 25 / SWITCHING_NS) as u32;

/// What the engine knows of deep stacks, for a recording in which threads may be stopped.
#[derive(Clone)]
pub(super) struct StopSettings {
    pub runtimes: calor_resolve::StopReaders,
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
    Trial(SeemsDeep),
    /// Gives the new time between two ordinary samples.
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
    /// When it was last seen to block that signal, or to get too many others, if that was within `polling_ns`.
    blocked_at: Option<u64>,
    blocked_looks: u32,
    /// How many signals it has stopped for since the last review.
    signals: u32,
    polling_ns: u64,
    /// When it is next looked at, if it is polled.
    next_poll: Option<u64>,
    waking: Waking,
    /// It is not to be polled, since that has cut one of its writes short.
    has_cut_write: bool,
    wanted_since: u64,
    wanted_until: u64,
    reader: StackReader,
    mappings: Mappings,
    /// Whether it may be stopped in the kernel.
    stops_in_kernel: bool,
    rate: StopRate,
    /// What guarding its siblings has cost since its last stop.
    guard_ns: u64,
}

pub(super) struct Stopper {
    settings: StopSettings,
    orders: Receiver<Order>,
    outbox: Sender<TimedRecord>,
    threads: HashMap<Task, DeepThread>,
    short_threads: ShortThreads,
    last_tick: u64,
    next_masks: u64,
}

impl Stopper {
    pub fn new(settings: StopSettings, orders: Receiver<Order>, outbox: Sender<TimedRecord>) -> Self {
        let (threads, short_threads) = Default::default();
        Self { settings, orders, outbox, threads, short_threads, last_tick: now(), next_masks: 0 }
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
            log::debug!(target: "Record", "stops of {task:?}: {state:?}");
            self.tell(Record::Stopping { task, state });
        }
    }

    /// Has `bytes` of a thread's stack read at its stops, and has it stopped for `duration` from now on.
    fn want(&mut self, task: Task, bytes: u64, duration: u64, tracer: &mut Tracer) {
        let has_runtime = self.settings.runtimes.of(task.pid).iter().any(|it| it.is_always_needed());
        if has_runtime && task.tid != task.pid && proc::is_gone(task.tid) {
            return self.short_threads.missed(task.pid, now());
        }
        let thread = self.threads.entry(task).or_insert_with(|| DeepThread {
            state: Stopping::Off,
            trigger: None,
            signal: None,
            blocked_at: None,
            blocked_looks: 0,
            signals: 0,
            polling_ns: FIRST_POLLING,
            next_poll: None,
            waking: Waking::default(),
            has_cut_write: false,
            wanted_since: now(),
            wanted_until: 0,
            reader: StackReader::new(self.settings.arch, MAX_STACK, self.settings.runtimes.clone()),
            mappings: Mappings::default(),
            stops_in_kernel: self.settings.trigger.modifiers.kernel,
            rate: StopRate::new(),
            guard_ns: 0,
        });
        thread.reader.reach_further(bytes);
        thread.rate.has_runtime = has_runtime;
        thread.wanted_until = thread.wanted_until.max(now() + duration);
        if thread.trigger.is_none() && thread.next_poll.is_none() {
            self.begin_stops(task, tracer);
        }
    }

    fn begin_stops(&mut self, task: Task, tracer: &mut Tracer) {
        let state = self.arm(task, tracer).unwrap_or(Stopping::Refused);
        self.set_state(task, state);
        if state == Stopping::Refused && proc::is_ending(task) {
            self.thread_ended(task);
        }
    }

    /// Polls the threads that have blocked their trigger's signal, until they have not done so for a while. Returns the
    /// time at which to look again.
    fn watch_masks(&mut self, tracer: &mut Tracer) -> u64 {
        let start = now();
        let mut changed = Vec::new();
        for (&task, thread) in &mut self.threads {
            let is_watched = thread.trigger.is_some() || thread.blocked_at.is_some();
            let Some(signal) = thread.signal.filter(|_| is_watched) else { continue };
            if Trigger::is_held_back(task, signal, &mut thread.blocked_looks) {
                thread.blocked_at = Some(start);
            }
            if thread.blocked_at.is_some() && thread.trigger.take().is_some() {
                tracer.withdraw(task, signal);
                changed.push(task);
            } else if thread.blocked_at.take_if(|at| start > *at + thread.polling_ns).is_some() {
                thread.polling_ns = LINGER.min(4 * thread.polling_ns);
                thread.next_poll = None;
                changed.push(task);
            }
        }
        let next = start + MASK_INTERVAL.max(MASK_BUDGET_DIVISOR * (now() - start));
        for task in changed {
            self.begin_stops(task, tracer);
        }
        next
    }

    /// Has a thread stopped from now on, if that is harmless. Returns where it can be stopped.
    fn arm(&mut self, task: Task, tracer: &mut Tracer) -> Option<Stopping> {
        Stat::of_thread(task).filter(|stat| tracer::may_hold(stat) && !stat.is_kernel_worker)?;
        if tracer.is_exempt(task) || tracer::endangers_siblings(task) {
            return None;
        }
        let sees_kernel = self.settings.trigger.modifiers.kernel;
        let thread = self.threads.get_mut(&task)?;
        thread.rate.keep_apart(0, self.settings.period_ns);
        thread.mappings = match self.short_threads.mappings(task.pid) {
            Some(known) => known.clone(),
            None => Mappings(proc::areas(task).ok()?),
        };
        let Some(signal) = Trigger::harmless_signal(task).filter(|_| thread.blocked_at.is_none()) else {
            if thread.has_cut_write {
                return None;
            }
            thread.next_poll = Some(0);
            self.hold_siblings(task, tracer);
            return Some(if sees_kernel { Stopping::InProgram } else { Stopping::On });
        };
        thread.signal = Some(signal);
        let mut clock = self.settings.trigger;
        clock.modifiers.kernel = thread.stops_in_kernel;
        let period_ns = thread.rate.interval_ns(self.settings.period_ns);
        // They come first, since a signal may stop this thread as soon as it is held.
        self.hold_siblings(task, tracer);
        tracer.hold(task).ok()?;
        let trigger =
            Trigger::open(task, clock, signal, period_ns).inspect_err(|_| tracer.release_all()).ok()?;
        self.threads.get_mut(&task)?.trigger = Some(trigger);
        Some(if clock.modifiers.kernel == sees_kernel { Stopping::On } else { Stopping::InProgram })
    }

    /// Asks the polled threads that are due to stop. Returns the time at which the next is.
    fn poll(&mut self, tracer: &mut Tracer) -> Option<u64> {
        let time = now();
        let shortest = POLL_EACH * self.threads.values().filter(|it| it.next_poll.is_some()).count() as u64;
        let mut refused = Vec::new();
        for (&task, thread) in
            self.threads.iter_mut().filter(|(_, it)| it.next_poll.is_some_and(|at| at <= time))
        {
            thread.rate.keep_apart(shortest, self.settings.period_ns);
            thread.next_poll = Some(time + jittered(thread.rate.interval_ns(self.settings.period_ns)));
            let Some((figures, stat)) = Schedstat::of(task).zip(Stat::of_thread(task)) else { continue };
            thread.waking.look(figures, stat.is_blocked(), now());
            if stat.is_runnable()
                && !thread.waking.has_just_woken
                && !tracer.is_busy(task)
                && tracer.interrupt(task, thread.waking).is_err_and(|cause| cause != Errno::EBUSY)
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
        let refill_ns = passed / REFILL_DIVISOR / self.threads.len().max(1) as u64;
        for thread in self.threads.values_mut() {
            thread.rate.refill(refill_ns);
            thread.signals = 0;
        }
        let unwanted = self.threads.iter().filter(|(_, thread)| time > thread.wanted_until);
        for task in unwanted.map(|(&task, _)| task).collect::<Vec<_>>() {
            self.set_state(task, Stopping::Off);
            self.threads.remove(&task);
        }
        let armed =
            self.threads.iter().filter(|(_, thread)| thread.trigger.is_some() || thread.next_poll.is_some());
        let armed: Vec<_> = armed.map(|(&task, _)| task).collect();
        // One that is between two triggers stays held, since a signal that comes while it is let go can cut a call short.
        let stopped =
            self.threads.iter().filter(|(_, it)| matches!(it.state, Stopping::On | Stopping::InProgram));
        let mut processes: HashSet<_> =
            stopped.map(|(task, _)| task).chain(&armed).map(|task| task.pid).collect();
        self.short_threads.forget_older(time);
        processes.extend(self.short_threads.followed());
        if tracer.holds_any(|task| !processes.contains(&task.pid) && proc::is_running(task.pid)) {
            tracer.release_all();
        }
        // A release may be put off for long, so it is no reason to leave these out.
        for task in armed {
            self.hold_siblings(task, tracer);
        }
        for pid in self.short_threads.followed() {
            hold_parents(pid, tracer);
        }
    }

    fn hold_siblings(&self, task: Task, tracer: &mut Tracer) {
        // A held thread stops for each of its signals, and Go's scheduler spins until they are delivered.
        if tracer::gets_signals(task) && !tracer::handles_all_signals(task) {
            tracer.hold_siblings(task);
        }
    }
}

/// Holds all threads of a process with the threads that they start, if that is harmless.
fn hold_parents(pid: u32, tracer: &mut Tracer) {
    let mut threads = proc::threads(pid);
    threads.retain(|&task| Stat::of_thread(task).is_some_and(|stat| !stat.is_kernel_worker));
    let is_harmless = |&task: &Task| !tracer.is_exempt(task) && !tracer::endangers_siblings(task);
    if Stat::of_process(pid).is_some_and(|stat| tracer::may_hold(&stat)) && threads.iter().all(is_harmless) {
        // The first thread, which gets the signals, comes after its siblings.
        for task in threads.into_iter().rev() {
            tracer.hold_with_new_threads(task).ok();
        }
    }
}

impl Policy for Stopper {
    fn tick(&mut self, tracer: &mut Tracer) -> u64 {
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Short(short) if short.is_stop => {
                    if let Some(thread) = self.threads.get_mut(&short.task) {
                        thread.reader.reach_further(short.depth());
                    }
                }
                Order::Short(short) => self.want(short.task, short.depth(), LINGER, tracer),
                Order::Trial(SeemsDeep { task, bytes, .. }) => self.want(task, bytes, TRIAL, tracer),
                Order::Period(period_ns) => self.settings.period_ns = period_ns,
                Order::Pause => {
                    for thread in self.threads.values_mut() {
                        thread.wanted_until = 0;
                    }
                    self.short_threads = ShortThreads::default();
                    self.review(tracer);
                }
            }
        }
        for (task, thread) in self.threads.iter_mut().filter(|(task, _)| task.tid == task.pid) {
            thread.guard_ns += GUARD_STOP_NS * tracer.take_guard_stops(task.pid);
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
            if let Some(known) = self.short_threads.mappings(task.pid) {
                known.clone_from(&thread.mappings);
            }
        }
        let snapshot = thread.reader.snapshot(task, registers.clone(), &thread.mappings);
        let samples_per_stop = thread.rate.samples_per_stop();
        let cost_ns = now() - start + SWITCHING_NS + std::mem::take(&mut thread.guard_ns);
        thread.rate.add_stop(cost_ns, self.settings.period_ns);
        for (kernel, snapshot) in samples.iter().cloned().zip(std::iter::repeat_n(snapshot, samples.len())) {
            let user = UserStack::Snapshot(snapshot);
            let sample =
                UnresolvedSample { task, time, cpu: NO_CPU, kernel, user, ..UnresolvedSample::default() };
            self.outbox
                .send(TimedRecord {
                    time,
                    record: Record::Stop { sample, samples_per_stop, held_thread: true },
                })
                .ok();
        }
        // A steady period would keep step with the program, and with the samples.
        if let Some(trigger) = &thread.trigger {
            trigger.set_period(jittered(thread.rate.interval_ns(self.settings.period_ns)));
        }
    }

    /// A stop in the program cuts no call short. The next short copy opens a trigger that fires only there.
    fn repaired_write(&mut self, task: Task, _: u64) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        if thread.next_poll.take().is_some() {
            thread.has_cut_write = true;
            self.set_state(task, Stopping::Refused);
        } else if thread.stops_in_kernel {
            (thread.stops_in_kernel, thread.trigger) = (false, None);
            self.set_state(task, Stopping::InProgram);
        }
    }

    fn signalled(&mut self, task: Task, tracer: &mut Tracer) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        thread.signals += 1;
        if thread.signals > MAX_SIGNALS && thread.trigger.take().is_some() {
            (thread.blocked_at, thread.polling_ns) = (Some(now()), thread.polling_ns.max(2 * TICK));
            tracer.release_at_next_stop(task);
            self.begin_stops(task, tracer);
        }
    }

    fn thread_starting(&mut self, task: Task, tracer: &mut Tracer) {
        if self.short_threads.mappings(task.pid).is_some() {
            self.want(task, 0, TRIAL, tracer);
        }
    }

    fn thread_ended(&mut self, task: Task) {
        self.set_state(task, Stopping::Off);
        if let Some(thread) = self.threads.remove(&task)
            && thread.rate.has_runtime
            && task.tid != task.pid
            && now() < thread.wanted_since + SHORT_LIFE
        {
            self.short_threads.missed(task.pid, now());
        }
    }

    fn released(&mut self, task: Task) {
        if self.threads.get_mut(&task).is_some_and(|thread| thread.trigger.take().is_some()) {
            self.set_state(task, Stopping::Off);
        }
    }
}
