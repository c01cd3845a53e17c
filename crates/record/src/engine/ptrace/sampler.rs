//! Decides which threads to stop, and makes samples of them.

use super::Order;
use super::fairness::Waking;
use super::family::Family;
use super::wall_time::Seen;
use crate::Clock;
use crate::engine::jitter::jittered;
use crate::engine::tracer::{self, Policy, Stop, Tracer};
use crate::proc::{self, Schedstat, Stat};
use crate::system::now;
use calor_perf_event::Task;
use calor_profile::StackEnd;
use calor_resolve::{Record, Sample, UserStack};
use calor_unwind::Arch;
use nix::errno::Errno;
use std::sync::mpsc::Receiver;

const MS: u64 = 1_000_000;
/// One stack stands for at most this many periods. The rest is owned up to as unsampled.
const MAX_PERIODS: u64 = 6;
/// A thread is looked at on every tick until it has been idle for this many.
const ALERT_TICKS: u64 = 3;
/// Of those that have been idle for longer, about this many are looked at on a tick.
const LOOKS_A_TICK: u64 = 16;
/// Threads come and go during a pause too, and at any rate they are looked for this often.
const SLOWEST_TICK: u64 = 10 * MS;
/// A thread stands still for at most one part in this many of its time.
const THRIFT: u64 = 10;
/// A thread spends at most one part in this many of its time finishing writes, and is not spared for longer than
/// the second figure because of one.
const WRITE_THRIFT: u64 = 100;
const LONGEST_SPARING: u64 = 100 * MS;
/// How long a refusal to trace a thread is taken to hold.
const REFUSAL_HOLDS: u64 = 20 * MS;
/// How often a process's clock is compared with its threads', and how much longer for each of those.
const COMPARE_EVERY: u64 = 20 * MS;
const COMPARE_EACH: u64 = MS / 2;

pub(super) struct Sampler {
    pub family: Family,
    pub orders: Receiver<Order>,
    pub arch: Arch,
    pub clock: Clock,
    pub period: u64,
    pub wants_callers: bool,
    /// When the next stops and the next look are due.
    pub next_stops: u64,
    pub next_look: u64,
    pub waking: Waking,
    /// What was read at the stop in progress.
    pub taken: Option<Sample<'static>>,
    /// How long that took.
    pub read_ns: u64,
}

impl Sampler {
    fn obey(&mut self, order: Order, tracer: &mut Tracer) {
        let time = self.clock.now();
        match order {
            Order::Pause if !self.family.is_paused => {
                self.measure(true, tracer);
                for task in self.tasks() {
                    self.family.settle(task, time);
                }
                self.family.is_paused = true;
                tracer.release_all();
            }
            Order::Resume if self.family.is_paused => {
                self.family.take_in_newcomers(true, time);
                self.family.resume(time);
                self.next_look = 0;
            }
            Order::Pause | Order::Resume => {}
            Order::Measure { is_thorough } => self.measure(is_thorough, tracer),
            Order::Short(short) => {
                if let Some(thread) = self.family.threads.get_mut(&short.task) {
                    thread.reader.reach_further(short.wanted);
                }
            }
            Order::Processes(reply) => {
                self.family.take_in_newcomers(true, time);
                let pids = self.family.processes.keys().copied();
                reply.send(pids.filter(|&pid| proc::is_running(pid)).collect()).ok();
            }
        }
    }

    fn tasks(&self) -> Vec<Task> {
        self.family.threads.keys().copied().collect()
    }

    /// Reports the CPU time for which no sample will come.
    fn measure(&mut self, is_thorough: bool, tracer: &mut Tracer) {
        self.family.take_in_newcomers(true, self.clock.now());
        for task in self.tasks() {
            self.look(task, false, tracer);
        }
        if self.family.is_paused {
            return;
        }
        let time = self.clock.now();
        for pid in self.family.processes.keys().copied().collect::<Vec<_>>() {
            self.family.compare_clock(pid, time);
        }
        let Family { threads, processes, outbox, .. } = &mut self.family;
        for thread in threads.values_mut() {
            let is_overdue = thread.unreported_ns() > MAX_PERIODS * self.period + thread.spared_ns
                && !tracer.is_busy(thread.task);
            if let Some(process) = processes.get_mut(&thread.task.pid).filter(|_| is_thorough || is_overdue) {
                thread.report(time, process, outbox);
            }
        }
    }

    fn look_at_all(&mut self, may_stop: bool, tracer: &mut Tracer) {
        let longest_skip = (self.family.threads.len() as u64 / LOOKS_A_TICK).max(1);
        let mut due = Vec::new();
        for thread in self.family.threads.values_mut() {
            thread.idle_ticks += 1;
            // By its id, so that the idle do not all come up on the same tick.
            let is_its_turn = (thread.idle_ticks + u64::from(thread.task.tid)).is_multiple_of(longest_skip);
            if (thread.idle_ticks <= ALERT_TICKS || is_its_turn) && !tracer.is_busy(thread.task) {
                due.push(thread.task);
            }
        }
        for task in due {
            self.look(task, may_stop, tracer);
        }
        let time = self.clock.now();
        let old =
            self.family.processes.iter().filter(|(_, process)| time > process.compared_at + COMPARE_EVERY);
        for (pid, since) in old.map(|(&pid, process)| (pid, process.compared_at)).collect::<Vec<_>>() {
            if time > since + COMPARE_EACH * self.family.threads_of(pid).count() as u64 {
                self.family.compare_clock(pid, time);
            }
        }
    }

    /// Takes note of what a thread is doing, and stops it if that is running.
    fn look(&mut self, task: Task, may_stop: bool, tracer: &mut Tracer) {
        let time = self.clock.now();
        let Family { threads, processes, outbox, is_paused, .. } = &mut self.family;
        let (Some(thread), Some(process)) = (threads.get_mut(&task), processes.get_mut(&task.pid)) else {
            return;
        };
        let Some(figures) = Schedstat::of(task) else { return self.family.remove(task, time) };
        let lacks_wait = !*is_paused && thread.wall_time.as_ref().is_some_and(|wall| !wall.is_waiting());
        if figures == thread.seen && thread.idle_ticks > ALERT_TICKS && !lacks_wait {
            thread.was_idle_until(time);
            if let Some(wall_time) = &mut thread.wall_time {
                wall_time.still_waits(time);
            }
            return;
        }
        if figures.cpu_ns < thread.seen.cpu_ns || figures.runs < thread.seen.runs {
            // Another thread has this id now, by execve or because the id came round again.
            self.family.remove(task, time);
            return self.family.add(task, true, false, time);
        }
        let turn_ns = (figures.cpu_ns - thread.seen.cpu_ns) / (figures.runs - thread.seen.runs).max(1);
        let has_run = std::mem::replace(&mut thread.seen, figures) != figures;
        let Some(stat) = Stat::of_thread(task) else { return self.family.remove(task, time) };
        thread.take_note(&stat, process, outbox);
        if stat.has_ended() {
            return self.family.remove(task, time);
        }
        if has_run || stat.state == 'R' {
            thread.idle_ticks = 0;
        }
        if *is_paused {
            return;
        }
        if stat.is_blocked() && thread.wall_time.is_some() && (has_run || lacks_wait) {
            self.look_at_wait(task, &stat);
        } else if stat.state == 'R' && may_stop && time >= thread.spared_until {
            self.stop(task, &stat, turn_ns, tracer);
        }
    }

    fn look_at_wait(&mut self, task: Task, stat: &Stat) {
        let Family { threads, processes, outbox, .. } = &mut self.family;
        let (Some(thread), Some(process)) = (threads.get_mut(&task), processes.get_mut(&task.pid)) else {
            return;
        };
        if std::mem::replace(&mut thread.faults, stat.faults) != stat.faults || process.mappings.0.is_empty()
        {
            process.check_code(task, outbox);
        }
        let stack = match thread.reader.snapshot_blocked(task, None, &process.mappings) {
            Ok(Some(snapshot)) if self.wants_callers => UserStack::Snapshot(snapshot),
            Ok(Some(snapshot)) => {
                UserStack::Walked { frames: vec![snapshot.registers.pc], end: StackEnd::LeafOnly }
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => UserStack::Unreadable,
            Ok(None) | Err(_) => return,
        };
        thread.seen = Schedstat::of(task).unwrap_or(thread.seen);
        if let Some(wall_time) = &mut thread.wall_time {
            wall_time.account(Seen::Blocked(stack), thread.seen, self.clock.now(), outbox);
        }
    }

    fn stop(&mut self, task: Task, stat: &Stat, turn_ns: u64, tracer: &mut Tracer) {
        let Some(process) = self.family.processes.get_mut(&task.pid) else { return };
        process.own_tracer = process.own_tracer.filter(|&pid| proc::is_running(pid));
        // A debugger's child asks to be traced between its fork and its exec, and is given the time for that.
        if process.own_tracer.is_some()
            || stat.is_fresh_fork && proc::cpu_time_ns(task) < Some(self.period / 2)
        {
            return;
        }
        // The thread itself is not held, so that the signals for it are dropped between its stops.
        if stat.threads > 1 && tracer::may_hold(stat) && self.gets_signals(task) {
            for sibling in self.family.threads_of(task.pid).filter(|sibling| sibling.task != task) {
                tracer.hold_sibling(sibling.task);
            }
        }
        let Some(thread) = self.family.threads.get_mut(&task) else { return };
        thread.was_displaced = self.waking.has_displaced(task, stat.cpu, turn_ns);
        thread.interrupted_at = self.clock.now();
        let was_refused =
            thread.spared_until > 0 && thread.interrupted_at < thread.spared_until + REFUSAL_HOLDS;
        // A turn that has begun since the look is as fair as any. Without it, the start of each would be missed.
        let last_look = || {
            thread.seen = Schedstat::of(task).filter(|it| it.runs >= thread.seen.runs).unwrap_or(thread.seen);
        };
        match tracer.interrupt_after(task, last_look) {
            // A thread that is exiting refuses too, once.
            Err(Errno::EPERM) if !proc::is_ending(task) => {
                thread.is_refused = was_refused;
                thread.spared_until = thread.interrupted_at + if was_refused { REFUSAL_HOLDS } else { 1 };
            }
            _ => thread.is_refused = false,
        }
    }

    /// Accounts for the stop that a thread has just left.
    fn store_sample(&mut self, task: Task) {
        let (time, taken) = (self.clock.now(), self.taken.take());
        let Family { threads, processes, outbox, is_paused, .. } = &mut self.family;
        let (Some(thread), Some(process)) = (threads.get_mut(&task), processes.get_mut(&task.pid)) else {
            return;
        };
        if let Some(wall_time) = thread.wall_time.as_mut().filter(|_| !*is_paused) {
            wall_time.account(
                Seen::Stopped(time.saturating_sub(thread.interrupted_at)),
                thread.seen,
                time,
                outbox,
            );
        }
        let Some(sample) = taken else { return };
        if let Some(stat) = Stat::of_thread(task) {
            // The sample may be of either program.
            if thread.take_note(&stat, process, outbox) {
                return;
            }
            if std::mem::replace(&mut thread.faults, stat.faults) != stat.faults {
                process.check_code(task, outbox);
            }
        }
        let (stopped_at, stood_ns) = (sample.time, std::mem::take(&mut self.read_ns));
        outbox.record(Record::Sample(sample));
        thread.report(stopped_at, process, outbox);
        // By the usual cost and not by this stop's, or whatever follows a deep stack would weigh more.
        thread.usual_stop_ns =
            (15 * thread.usual_stop_ns + stood_ns.min(self.period + 4 * thread.usual_stop_ns)) / 16;
        let rest_ns = (THRIFT * thread.usual_stop_ns).min(LONGEST_SPARING);
        if rest_ns > self.period {
            thread.spared_until = thread.spared_until.max(time + jittered(rest_ns));
        }
        thread.spared_ns = thread.spared_until.saturating_sub(time);
    }

    /// Whether signals for the whole process are sent by way of this thread: those of `kill`, and SIGCHLD.
    fn gets_signals(&self, task: Task) -> bool {
        task.tid == task.pid || self.family.processes.values().any(|process| process.parent == task.pid)
    }
}

impl Policy for Sampler {
    fn tick(&mut self, tracer: &mut Tracer) -> u64 {
        while let Ok(order) = self.orders.try_recv() {
            self.obey(order, tracer);
        }
        let start = now();
        if start >= self.next_look {
            let may_stop = start >= self.next_stops;
            if may_stop && !self.family.is_paused {
                self.waking.begin(self.next_look);
            }
            self.family.take_in_newcomers(false, self.clock.now());
            self.look_at_all(may_stop, tracer);
            // With very many threads, looking must leave time for the stops.
            let earliest = now() + (now() - start);
            if may_stop {
                self.next_stops = earliest.max(start + jittered(self.period));
            }
            let slowest = earliest.max(start + SLOWEST_TICK);
            self.next_look = if self.family.is_paused { slowest } else { self.next_stops.min(slowest) };
        }
        self.next_look
    }

    fn is_trigger(&self, _: Task, _: i32) -> bool {
        false
    }

    fn read(&mut self, stop: &Stop) {
        let (task, time) = (stop.task, self.clock.now());
        let Family { threads, processes, outbox, is_paused, .. } = &mut self.family;
        let (Some(thread), Some(process)) = (threads.get_mut(&task), processes.get_mut(&task.pid)) else {
            return;
        };
        let Some(figures) = Schedstat::of(task).filter(|_| !*is_paused) else { return };
        let at_look = std::mem::replace(&mut thread.seen, figures);
        let is_fair = figures.runs == at_look.runs || thread.was_displaced;
        if stop.was_waiting || thread.unreported_ns() == 0 {
            return;
        }
        if !thread.calls.admit(is_fair, stop.is_leaving_call) {
            // The next fair stop speaks for this one's time too.
            thread.spared_ns = thread.spared_ns.max(thread.unreported_ns()).min(LONGEST_SPARING);
            return;
        }
        let user = match &stop.registers {
            None => UserStack::Walked { frames: Vec::new(), end: StackEnd::NoRegisters },
            Some(registers) => {
                if !process.knows(registers.pc, registers.get(self.arch.sp()).unwrap_or(0)) {
                    process.read_mappings(task, outbox);
                }
                if self.wants_callers {
                    UserStack::Snapshot(thread.reader.snapshot(task, registers.clone(), &process.mappings))
                } else {
                    UserStack::Walked { frames: vec![registers.pc], end: StackEnd::LeafOnly }
                }
            }
        };
        // A stop that was long in coming was held up by the very call that the stack shows.
        let most = MAX_PERIODS * self.period + thread.spared_ns + time.saturating_sub(thread.interrupted_at);
        let weight = thread.unreported_ns().min(most);
        self.read_ns = self.clock.now() - time;
        self.taken = Some(Sample { task, time, cpu: thread.cpu, weight, user, ..Sample::default() });
    }

    fn resumed(&mut self, task: Task) {
        self.store_sample(task);
        self.waking.will_sleep();
    }

    fn repaired_write(&mut self, task: Task, took_ns: u64) {
        if let Some(thread) = self.family.threads.get_mut(&task) {
            let rest_ns = (WRITE_THRIFT * took_ns).min(LONGEST_SPARING);
            (thread.spared_until, thread.spared_ns) =
                (self.clock.now() + rest_ns, thread.spared_ns + rest_ns);
        }
    }

    fn released(&mut self, _: Task) {}
}
