//! Holds all threads of a process that has, or is starting, so many that they may keep the sampler from a CPU.
//!
//! They could otherwise all end between two looks. Holding one takes far less than a look, and keeps its name and its CPU
//! time in `/proc` until they have been read.
//!
//! The scheduler gives the sampler no more of a CPU than each running thread, so it stops hundreds of them all together.

use super::Sampler;
use crate::engine::ptrace::thread::Thread;
use crate::engine::tracer::{self, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc;

const MS: u64 = 1_000_000;
/// This many threads are a crowd.
const MIN_THREADS: usize = 32;
/// A sampler that stands in the run queue for this long in one tick may miss the ends of threads.
pub(super) const CROWDED_NS: u64 = 30 * MS;
/// How often a crowd's threads are listed at most, and how long they are held after the last reason to.
const LIST_INTERVAL_NS: u64 = 1000 * MS;
const LINGER_NS: u64 = 3000 * MS;
/// Fewer threads than this can be stopped one at a time. Whether most are running is judged by a few.
const MIN_STOPPED_TOGETHER: usize = 128;
const TRIED_THREADS: usize = 8;
/// They all stand still while each is read, which then takes about a twentieth of the time.
const INTERVAL_FOR_EACH_NS: u64 = MS;

/// Counts the ids that the kernel has handed out lately.
#[derive(Default)]
pub(super) struct Births {
    since: u64,
    count: usize,
}

impl Births {
    /// Returns true each time that they make another half of a crowd within a second.
    pub fn add(&mut self, count: usize) -> bool {
        if now() > self.since + LIST_INTERVAL_NS {
            *self = Self { since: now(), count: 0 };
        }
        self.count += count;
        let is_many = self.count >= MIN_THREADS / 2;
        if is_many {
            self.count = 0;
        }
        is_many
    }
}

impl Sampler {
    /// `unknown` threads may have begun, and have yet to be followed. Unless the sampler `is_crowded_out`, only the
    /// processes that have new threads count.
    pub(super) fn hold_crowds(&mut self, is_crowded_out: bool, unknown: usize, tracer: &mut Tracer) {
        let time = self.clock.now();
        for pid in Vec::from_iter(self.tree.processes.keys().copied()) {
            let (process, leader) = (&self.tree.processes[&pid], Task { pid, tid: pid });
            let may_be_held = process.is_whole && process.may_be_held && process.own_tracer.is_none();
            let is_due = process.held_as_crowd_at.is_none_or(|held_at| now() > held_at + LIST_INTERVAL_NS);
            let is_new = |born_at: u64| is_crowded_out || time < born_at + LIST_INTERVAL_NS;
            let known =
                self.tree.threads_of(pid).filter(|it| it.born_at.map_or(is_crowded_out, is_new)).count();
            if !may_be_held || !is_due || known + unknown < MIN_THREADS {
                continue;
            }
            let settled = self.tree.threads_of(pid).count() - known;
            // Go's threads never end, and each of its many signals would be a stop.
            if proc::threads(pid).len() < settled + MIN_THREADS || tracer::handles_all_signals(leader) {
                continue;
            }
            self.tree.processes.entry(pid).and_modify(|process| process.held_as_crowd_at = Some(now()));
            let spares_leader = tracer::endangers_siblings(leader);
            // Until the thread that starts the others is held, it may start more.
            for task in (0..2).flat_map(|_| proc::threads(pid)) {
                if tracer.is_exempt(task) || task == leader && spares_leader {
                    continue;
                }
                let was_traced = tracer.is_traced(task);
                let is_held = tracer.hold_with_new_threads(task).is_ok();
                if is_held && !was_traced && !self.tree.threads.contains_key(&task) {
                    self.tree.held_ahead.insert(task);
                }
            }
        }
    }

    /// Asks all running threads of the crowds to stop, if most are running. Each that stops leaves the sampler more of a
    /// CPU, so it does nothing else until it has asked them all. False if it has asked none.
    pub(super) fn stop_busy_crowds(&mut self, tracer: &mut Tracer) -> bool {
        let is_in_crowd =
            |task: &Task| self.tree.processes.get(&task.pid).is_some_and(|it| it.held_as_crowd_at.is_some());
        let mut tasks: Vec<_> = self.tree.threads.keys().copied().filter(is_in_crowd).collect();
        tasks.retain(|&task| task.tid != task.pid && tracer.is_traced(task) && !tracer.is_busy(task));
        let is_running = |thread: &Thread| thread.files.stat().is_some_and(|stat| stat.is_runnable());
        let tried = tasks.iter().step_by(tasks.len() / TRIED_THREADS + 1);
        if tasks.len() < MIN_STOPPED_TOGETHER
            || 2 * tried.filter(|task| is_running(&self.tree.threads[task])).count() < TRIED_THREADS
        {
            return false;
        }
        if now() < self.next_crowd_stop {
            return true;
        }
        for &task in &tasks {
            if let Some(thread) = self.tree.threads.get_mut(&task).filter(|thread| is_running(thread)) {
                thread.take_stop_in_crowd(self.clock.now());
                tracer.interrupt(task).ok();
            }
        }
        self.next_crowd_stop = now() + INTERVAL_FOR_EACH_NS * tasks.len() as u64;
        tracer.read_together();
        true
    }

    pub(super) fn release_crowds(&mut self, tracer: &mut Tracer) {
        for process in self.tree.processes.values_mut() {
            if process.held_as_crowd_at.take_if(|held_at| now() > *held_at + LINGER_NS).is_some() {
                tracer.release_all();
            }
        }
    }
}
