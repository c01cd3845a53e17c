//! Reads what `/proc` says of the followed threads, without disturbing them.

use super::{MAX_JOB_NS, Sampler};
use crate::engine::blocking_call::blocking_call;
use crate::engine::ptrace::deadline::Deadline;
use crate::engine::ptrace::process_tree::Origin;
use crate::engine::ptrace::thread::{ALERT_TICKS, Thread};
use crate::engine::ptrace::wall_time::Seen;
use crate::engine::tracer::Tracer;
use crate::system::now;
use calor_perf_event::Task;
use calor_profile::StackEnd;
use calor_resolve::{Record, UserStack};
use calor_target::proc::Stat;

/// Of the threads that have been idle for longer than [`ALERT_TICKS`], about this many are looked at on a tick.
const IDLE_LOOKS_PER_TICK: u64 = 16;
/// As many again go to those that have run within this many ticks, or a pool of sleepers would hide them.
const LATELY_TICKS: u64 = 2000;
/// A thread that has been found active this often will be looked at many more times.
const LOOKS_BEFORE_KEEPING_FILES: u64 = 2;
/// How often a process's clock is compared with its threads', and how much longer for each of those.
const COMPARE_EVERY_NS: u64 = 20_000_000;
const COMPARE_EACH_NS: u64 = 500_000;

impl Sampler {
    /// Counts a tick, and returns the threads to look at in it.
    pub(super) fn due_for_look(&mut self, tracer: &Tracer) -> Vec<Task> {
        let has_run_lately = |thread: &Thread| thread.active_looks > 0 && thread.idle_ticks < LATELY_TICKS;
        let lately_run = self.tree.threads.values().filter(|thread| has_run_lately(thread)).count();
        let interval_among = |threads: usize| (threads as u64 / IDLE_LOOKS_PER_TICK).max(1);
        let (short_interval, long_interval) =
            (interval_among(lately_run), interval_among(self.tree.threads.len()));
        let mut due = Vec::new();
        for thread in self.tree.threads.values_mut().filter(|thread| !tracer.is_busy(thread.task)) {
            thread.idle_ticks += 1;
            let idle_interval = if has_run_lately(thread) { short_interval } else { long_interval };
            // By its id, so that the idle do not all come up on the same tick.
            let is_its_turn = (thread.idle_ticks + u64::from(thread.task.tid)).is_multiple_of(idle_interval);
            if thread.idle_ticks <= ALERT_TICKS || is_its_turn {
                due.push(thread.task);
            }
        }
        if let Some(first) = self.next_to_look_at.take() {
            let done = due.partition_point(|&task| task < first);
            due.rotate_left(done);
            // The few that run must not wait for thousands that are looked at only because they are new.
            due.sort_by_key(|task| self.tree.threads[task].active_looks < LOOKS_BEFORE_KEEPING_FILES);
        }
        due
    }

    /// Has the next tick begin with these threads, for which this one does not count.
    pub(super) fn put_off_looks(&mut self, tasks: &[Task]) {
        self.next_to_look_at = tasks.first().copied();
        for task in tasks {
            self.tree.threads.entry(*task).and_modify(|it| it.idle_ticks = it.idle_ticks.saturating_sub(1));
        }
    }

    /// Takes note of what a thread is doing. Returns its `stat`, unless it is idle or has ended.
    pub(super) fn look(&mut self, task: Task) -> Option<Stat> {
        let (time, is_paused) = (self.clock.now(), self.tree.is_paused);
        let (thread, process, outbox) = self.tree.get(task)?;
        let Some(figures) = thread.files.schedstat() else {
            self.tree.remove(task, time);
            return None;
        };
        let has_run = figures != thread.seen;
        let lacks_wait = !is_paused && thread.wall_time.as_ref().is_some_and(|wall| !wall.is_waiting());
        if !has_run && thread.idle_ticks > ALERT_TICKS && !lacks_wait {
            thread.was_idle_until(time);
            return None;
        }
        if figures.cpu_ns < thread.seen.cpu_ns || figures.runs < thread.seen.runs {
            // Another thread has this id now, by execve or because the id came round again.
            self.tree.remove(task, time);
            self.tree.add(task, Origin::InProcess, time);
            return None;
        }
        let before = std::mem::replace(&mut thread.seen, figures);
        let Some(stat) = thread.files.stat().filter(|stat| !stat.has_ended()) else {
            self.end(task);
            return None;
        };
        thread.take_note(&stat, process, time, outbox);
        thread.waking.look(figures, stat.is_blocked(), now());
        if has_run || stat.is_runnable() {
            let (cpu_ns, turns) = (figures.cpu_ns - before.cpu_ns, figures.runs - before.runs);
            thread.turns.add_look(cpu_ns, turns, stat.is_blocked());
            thread.sightings.add_turns(cpu_ns, turns);
            (thread.active_looks, thread.idle_ticks) = (thread.active_looks + 1, 0);
        }
        if !has_run && stat.is_blocked() {
            thread.was_idle_until(time);
        }
        let has_new_wait =
            !is_paused && stat.is_blocked() && thread.wall_time.is_some() && (has_run || lacks_wait);
        if thread.active_looks == LOOKS_BEFORE_KEEPING_FILES {
            self.tree.keep_files_open(task);
        }
        if has_new_wait {
            self.look_at_wait(task, &stat);
        }
        Some(stat)
    }

    /// Reports a thread that has ended, with its last name and CPU time if `/proc` still has them.
    pub(super) fn end(&mut self, task: Task) {
        let Some((thread, process, outbox)) = self.tree.get(task) else { return };
        // Its time is read last, since the scheduler adds its last turn only as it leaves its CPU.
        let stat = thread.files.stat();
        if let Some(figures) = thread.files.schedstat().filter(|figures| figures.cpu_ns >= thread.seen.cpu_ns)
        {
            thread.seen = figures;
        }
        if let Some(stat) = stat {
            thread.take_note(&stat, process, self.clock.now(), outbox);
        }
        self.tree.remove(task, self.clock.now());
    }

    /// Gives a wait a new stack, once for each thread. The first may have been read before its runtime was known.
    pub(super) fn look_again_at_wait(&mut self, task: Task) {
        let Some(thread) = self.tree.threads.get_mut(&task).filter(|_| !self.tree.is_paused) else { return };
        if !std::mem::replace(&mut thread.has_had_second_look, true)
            && thread.files.schedstat() == Some(thread.seen)
            && let Some(stat) = thread.files.stat().filter(Stat::is_blocked)
            && let Some(wall_time) = &mut thread.wall_time
            && wall_time.withdraw_stack()
        {
            self.look_at_wait(task, &stat);
        }
    }

    fn look_at_wait(&mut self, task: Task, stat: &Stat) {
        let Some((thread, process, outbox)) = self.tree.get(task) else { return };
        if process.mappings.0.is_empty() {
            process.read_mappings(task, outbox);
        } else {
            process.check_code(task, stat, thread.has_faulted(stat), outbox);
        }
        let stack = match thread.reader.snapshot_blocked(task, None, &process.mappings) {
            Ok(Some(snapshot)) if self.wants_callers => UserStack::Snapshot(snapshot),
            Ok(Some(snapshot)) => {
                UserStack::Walked { frames: vec![snapshot.registers.pc], end: StackEnd::LeafOnly }
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => UserStack::Unreadable,
            Ok(None) | Err(_) => return,
        };
        let has_new_code = process.check_stack(task, self.arch, &stack, outbox);
        let (call, runs) = (blocking_call(task), thread.seen.runs);
        let figures = thread.files.schedstat().unwrap_or(thread.seen);
        // The mappings may be those of a later moment than the stack.
        if has_new_code && figures.runs != runs {
            return;
        }
        thread.seen = figures;
        if let Some(wall_time) = &mut thread.wall_time {
            wall_time.account(Seen::Blocked(stack), thread.seen, self.clock.now(), outbox);
            // If the thread has run meanwhile, the call may be another wait's.
            if let Some(call) = call.filter(|_| thread.seen.runs == runs) {
                outbox.record(Record::Blocked { task, call });
            }
        }
    }

    /// Compares the clocks of the processes whose turn it is with those of their threads.
    pub(super) fn compare_old_clocks(&mut self) {
        let time = self.clock.now();
        let mut due = Vec::new();
        for (&pid, process) in &self.tree.processes {
            let age = time.saturating_sub(process.compared_at);
            if age > COMPARE_EVERY_NS && age > COMPARE_EACH_NS * self.tree.threads_of(pid).count() as u64 {
                due.push(pid);
            }
        }
        for pid in due {
            self.tree.compare_clock(pid, time, Deadline::after(MAX_JOB_NS));
            self.tree.remove_process_if_ended(pid);
        }
    }
}
