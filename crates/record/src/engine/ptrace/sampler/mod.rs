//! The sampler's schedule: when it wakes, and what it does then.

mod crowds;
mod holding;
mod looks;
mod stops;

use super::deadline::Deadline;
use super::fairness::{Overtakings, SamplerThread};
use super::lookouts::{Lookouts, Summons};
use super::messages::Order;
use super::process_tree::{Origin, ProcessTree};
use super::short_lived::HarmlessPrograms;
use super::thread::MAX_REST_NS;
use super::ticks::Ticks;
use super::wakings::Wakings;
use crate::Clock;
use crate::engine::tracer::{Policy, Stop, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_resolve::UnresolvedSample;
use calor_unwind::Arch;
use crowds::CROWDED_NS;
use std::sync::mpsc::Receiver;

const MS: u64 = 1_000_000;
/// Threads come and go during a pause too, and at any rate they are looked for this often.
const MAX_TICK: u64 = 10 * MS;
/// How long finding threads may take in one tick, and looking at them. Measuring them all may take the second time.
const MAX_JOB_NS: u64 = 10 * MS;
const MAX_MEASURE_NS: u64 = 100 * MS;
/// A sampler that stands in the run queue for this long in one tick misses much.
const STARVED_NS: u64 = 200 * MS;
/// How often new processes are looked for while many are short-lived. Starting a program takes longer than this.
const QUICK_LOOK_INTERVAL: u64 = MS / 4;
/// A thread that has not run for this many ticks no longer decides where and how the sampler waits.
const RECENT_TICKS: u64 = 100;
/// While lookouts choose the ticks, the sampler's own timer steps in after this many periods.
const PERIODS_WITHOUT_SUMMONS: u64 = 4;
/// So many threads cannot keep the sampler from a CPU for long.
const FEW_THREADS: usize = 32;

pub(super) struct Sampler {
    tree: ProcessTree,
    orders: Receiver<Order>,
    arch: Arch,
    clock: Clock,
    period: u64,
    wants_callers: bool,
    own_thread: SamplerThread,
    lookouts: Lookouts,
    /// How often they have called, and what the present tick stands for if it is such a call.
    summonses: u64,
    spacing_ns: u64,
    wakings: Wakings,
    overtakings: Overtakings,
    harmless_programs: HarmlessPrograms,
    ticks: Ticks,
    /// The thread that the last tick's looks did not come to, if they ran out of time.
    next_to_look_at: Option<Task>,
    /// When each of its other jobs is next due.
    next_look: u64,
    next_quick_look: u64,
    next_release: u64,
    /// When a crowd's threads may next be stopped all together.
    next_crowd_stop: u64,
    /// Whether it waited long for a CPU during the last tick.
    was_crowded_out: bool,
    /// What was read at the stop in progress, how long that took, and the CPU time that the sample leaves to the next.
    taken: Option<UnresolvedSample<'static>>,
    read_ns: u64,
    carried_ns: u64,
}

impl Sampler {
    pub fn new(
        tree: ProcessTree,
        orders: Receiver<Order>,
        arch: Arch,
        clock: Clock,
        period: u64,
        wants_callers: bool,
    ) -> Self {
        Self {
            tree,
            orders,
            arch,
            clock,
            period,
            wants_callers,
            own_thread: SamplerThread::new(),
            lookouts: Lookouts::default(),
            summonses: 0,
            spacing_ns: 0,
            wakings: Wakings::default(),
            overtakings: Overtakings::default(),
            harmless_programs: HarmlessPrograms::default(),
            ticks: Ticks::new(period, now()),
            next_to_look_at: None,
            next_look: 0,
            next_quick_look: 0,
            next_release: 0,
            next_crowd_stop: 0,
            was_crowded_out: false,
            taken: None,
            read_ns: 0,
            carried_ns: 0,
        }
    }

    fn obey(&mut self, order: Order, tracer: &mut Tracer) {
        let time = self.clock.now();
        match order {
            Order::Pause if !self.tree.is_paused => {
                self.measure(true, Deadline::NONE, tracer);
                for task in self.tree.tasks() {
                    self.tree.settle(task, time);
                }
                self.tree.is_paused = true;
                tracer.release_all();
            }
            Order::Resume if self.tree.is_paused => {
                self.tree.add_new_tasks(Deadline::NONE, time);
                self.tree.resume(time);
                self.next_look = 0;
            }
            Order::Pause | Order::Resume => {}
            Order::Measure { ends_profile: true } => self.measure(true, Deadline::NONE, tracer),
            // It would use up the little CPU time that there is for stops.
            Order::Measure { ends_profile: false } if self.is_crowded_out() => {}
            Order::Measure { ends_profile: false } => {
                self.measure(false, Deadline::after(MAX_MEASURE_NS), tracer)
            }
            Order::MeasureAtExit => self.measure(false, Deadline::NONE, tracer),
            Order::Short(short) => {
                if let Some(thread) = self.tree.threads.get_mut(&short.task) {
                    thread.reader.reach_further(short.depth());
                }
                if short.is_wait {
                    self.look_again_at_wait(short.task);
                }
            }
            Order::Processes(reply) => {
                reply.send(self.tree.running_processes(time)).ok();
            }
            Order::Confirm(reply) => reply.send(()).unwrap_or_default(),
        }
    }

    /// Reports the CPU time for which no sample will come.
    fn measure(&mut self, ends_profile: bool, deadline: Deadline, tracer: &Tracer) {
        let start = now();
        self.tree.add_new_tasks(deadline, self.clock.now());
        for task in self.tree.tasks().into_iter().take_while(|_| !deadline.has_passed()) {
            self.look(task);
        }
        if self.tree.is_paused {
            return;
        }
        let time = self.clock.now();
        let pids: Vec<_> = self.tree.processes.keys().copied().collect();
        for pid in pids.into_iter().take_while(|_| !deadline.has_passed()) {
            self.tree.compare_clock(pid, time, deadline);
        }
        self.allow_for_own_work(start);
        for task in self.tree.tasks() {
            let Some((thread, process, outbox)) = self.tree.get(task) else { continue };
            let is_overdue = thread.unreported_ns() > thread.max_weight(self.period) && !tracer.is_busy(task);
            if ends_profile || is_overdue {
                thread.report(time, process, outbox);
            }
        }
    }

    /// Looks at the threads, stops those that run if that is due, and plans the next time.
    fn look_and_stop(&mut self, start: u64, summons: Option<Summons>, tracer: &mut Tracer) {
        let is_time_for_stops = summons.is_some() || start >= self.ticks.next();
        let may_stop = is_time_for_stops && !self.tree.is_paused;
        self.spacing_ns = summons.map_or(0, |summons| summons.spacing_ns);
        if let Some(summons) = summons {
            self.summonses += 1;
            self.own_thread.took_over(summons.waking);
            self.ticks.advance_to(summons.due);
        } else if is_time_for_stops {
            self.own_thread.woke(self.next_look);
            self.ticks.advance(start, self.has_sleepers());
        }
        if may_stop && self.is_crowded_out() && self.stop_crowd(tracer) {
            self.lookouts.dismiss();
            self.next_look = now() + MAX_TICK;
            self.own_thread.will_sleep();
            self.was_crowded_out = self.own_thread.queued_in_tick_ns() > CROWDED_NS;
            self.tree.outbox.starved();
            return;
        }
        self.tree.add_new_tasks(Deadline::after(MAX_JOB_NS), self.clock.now());
        let (due, deadline) = (self.due_for_look(tracer), Deadline::after(MAX_JOB_NS));
        for (index, &task) in due.iter().enumerate() {
            if deadline.has_passed() {
                self.put_off_looks(&due[index..]);
                break;
            }
            let stat = self.look(task);
            self.hold_if_useful(task, tracer);
            if may_stop {
                self.stop_if_due(task, stat, tracer);
            }
        }
        // A comparison has to find and read all of a process's threads.
        if self.next_to_look_at.is_none() && !self.tree.has_many_to_find() {
            self.compare_old_clocks();
        }
        self.release_unwanted(tracer);
        self.allow_for_own_work(start);

        // With very many threads, looking must leave time for the stops.
        let earliest = now() + (now() - start).min(2 * MAX_JOB_NS);
        if now() - start < self.period && self.has_sleepers() {
            self.ticks.skip_to(earliest);
        }
        self.post_lookouts(tracer);
        if self.lookouts.are_posted() {
            self.ticks.skip_to(earliest.max(start + PERIODS_WITHOUT_SUMMONS * self.period));
        }
        let latest = earliest.max(start + MAX_TICK);
        self.next_look = if self.tree.is_paused { latest } else { self.ticks.next().clamp(earliest, latest) };
        self.own_thread.use_shortest_slice(self.has_sleepers() && !self.may_meet_crowd());
        self.own_thread.will_sleep();
        self.was_crowded_out = self.own_thread.queued_in_tick_ns() > CROWDED_NS;
        if may_stop && self.own_thread.queued_in_tick_ns() > STARVED_NS {
            self.tree.outbox.starved();
        }
    }

    /// Lets each thread's next sample also stand for the ticks that a long job since `start` has cost. When such a job
    /// comes does not depend on where the thread is.
    fn allow_for_own_work(&mut self, start: u64) {
        let took_ns = now() - start;
        if took_ns > 2 * self.period {
            for stops in self.tree.threads.values_mut().map(|thread| &mut thread.stops) {
                // The wait for the next tick may be as long again.
                stops.rested_ns = stops.rested_ns.max(MAX_REST_NS.min(stops.rested_ns + 2 * took_ns));
            }
        }
    }

    fn is_crowded_out(&self) -> bool {
        self.was_crowded_out || self.own_thread.queued_in_tick_ns() > CROWDED_NS
    }

    /// Whether overrunning a short time slice could cost it a long wait.
    fn may_meet_crowd(&self) -> bool {
        let active = self.tree.threads.values().filter(|thread| thread.idle_ticks < RECENT_TICKS);
        self.is_crowded_out() || active.count() > FEW_THREADS
    }

    fn has_sleepers(&self) -> bool {
        self.tree.threads.values().any(|thread| thread.idle_ticks < RECENT_TICKS && thread.turns.sleeps())
    }

    fn post_lookouts(&mut self, tracer: &Tracer) {
        if self.tree.is_paused || !self.own_thread.has_several_cpus {
            return self.lookouts.dismiss();
        }
        let threads =
            self.tree.threads.values().filter(|it| it.idle_ticks < RECENT_TICKS && it.needs_local_timer());
        let reachable = threads.filter(|it| self.own_thread.may_run_on(it.cpu)).map(|it| (it.task, it.cpu));
        self.lookouts.post(&reachable.collect::<Vec<_>>(), self.period, &tracer.waker);
    }
}

impl Policy for Sampler {
    fn tick(&mut self, tracer: &mut Tracer) -> u64 {
        self.lookouts.set_sampler_free(false);
        while let Ok(order) = self.orders.try_recv() {
            self.obey(order, tracer);
        }
        let start = now();
        let looks_quickly = !self.tree.is_paused && self.tree.process_churn.is_high(self.clock.now());
        let summons = self.lookouts.take_summons();
        if summons.is_some() || start >= self.next_look {
            self.look_and_stop(start, summons, tracer);
            if summons.is_some() {
                self.own_thread.use_any_cpu();
            }
        } else if looks_quickly && start >= self.next_quick_look {
            self.hold_young_processes(tracer);
            self.own_thread.will_sleep();
        }
        self.lookouts.set_sampler_free(true);
        self.next_quick_look = now() + QUICK_LOOK_INTERVAL;
        if looks_quickly { self.next_look.min(self.next_quick_look) } else { self.next_look }
    }

    fn read(&mut self, stop: &Stop) {
        self.lookouts.set_sampler_free(false);
        self.taken = self.take_sample(stop);
    }

    fn resumed(&mut self, task: Task) {
        self.store_sample(task);
        self.own_thread.will_sleep();
        self.lookouts.set_sampler_free(true);
    }

    fn repaired_write(&mut self, task: Task, took_ns: u64) {
        self.rest_after_write(task, took_ns);
    }

    fn thread_started(&mut self, task: Task) {
        if self.tree.processes.contains_key(&task.pid) {
            self.tree.add(task, Origin::New, self.clock.now());
        }
        if let Some(thread) = self.tree.threads.get_mut(&task) {
            thread.is_held = true;
        }
    }

    fn thread_ended(&mut self, task: Task) {
        self.end(task);
    }
}
