//! Guards the other threads of a process while the one that gets its signals is traced.
//!
//! The kernel drops an ignored signal only if the thread that it is sent to is not traced. If that thread is stopped, the
//! kernel wakes a sibling instead, which breaks off its call. As a rule the sibling then stops for the signal, and is
//! repaired. But any thread that leaves a stop may take the signal first, and no look at the queue rules that out.
//!
//! So a sibling has to stop whether or not it gets the signal. It does if it has been asked to, or if its calls are
//! [watched](super::watch).

use super::hazards::{gets_signals, handles_all_signals, is_in_unknown_wait, is_in_write, timeout_of_wait};
use super::scheduler_clock::SchedulerClocks;
use super::sys;
use super::timeout::Timeout;
use super::tracees::{Tracee, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{Schedstat, SignalSets, Stat};

/// For how long after an ignored signal a process is expected to get more.
const SIGNALS_EXPECTED_NS: u64 = 10_000_000_000;
/// A blocked write is getting on if its thread has been given a CPU this often within this time.
const RUNS_OF_FLOWING_WRITE: u64 = 2;
const FLOW_NS: u64 = 2_000_000_000;

/// Which of a thread's siblings are guarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    None,
    /// Those that may be in a call that a signal would spoil. A first signal can come at any time.
    Fragile,
    /// Signals have been coming.
    All,
}

impl Guard {
    fn covers(self, sibling: &Tracee) -> bool {
        match self {
            Self::None => false,
            Self::Fragile => sibling.is_held && (sibling.is_fragile() || !sibling.watch.habit.is_known()),
            Self::All => sibling.is_held,
        }
    }
}

/// How often a thread had been given a CPU when it was found blocked in a write, and when that was.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockedWrite {
    runs: u64,
    time: u64,
}

impl Tracee {
    pub fn is_sibling_of(&self, task: Task) -> bool {
        self.task.pid == task.pid && self.task != task
    }

    fn will_stop(&self) -> bool {
        self.watch.is_on || self.is_interrupted || self.awaits_repair
    }

    /// Whether it is blocked in a write that is not getting on. Once cut short, that would need Calor until its end,
    /// which may never come.
    fn has_stalled_write(&mut self) -> bool {
        if !is_in_write(self.task) {
            return false;
        }
        self.transfers_fragilely = true;
        let (runs, time) = (Schedstat::of(self.task).map_or(0, |it| it.runs), now());
        if time > self.blocked_write.time + FLOW_NS {
            self.blocked_write = BlockedWrite { runs, time };
        }
        runs < self.blocked_write.runs + RUNS_OF_FLOWING_WRITE
    }

    /// Whether asking it to stop for a guard does less harm than the signal that the guard is against.
    fn is_worth_stopping(&mut self, guard: Guard, clocks: &mut SchedulerClocks) -> bool {
        let Some(timeout) = timeout_of_wait(self.task) else { return true };
        self.watch.habit.learn(self.task);
        let is_timed = matches!(timeout, Timeout::After(_));
        if is_timed {
            self.date_sleep(clocks);
        } else if is_in_unknown_wait(self.task) {
            return false;
        }
        guard == Guard::All
            || self.is_fragile() && (self.waits_fragilely || !is_timed) && !self.has_stalled_write()
    }
}

impl Tracer {
    pub(super) fn note_ignored_signal(&mut self, pid: u32) {
        let time = now();
        self.signals_expected_until.retain(|_, &mut until| until > time);
        if self.signals_expected_until.insert(pid, time + SIGNALS_EXPECTED_NS).is_none() {
            let asked = self.tracees.values().filter(|it| it.task.pid == pid && it.is_interrupted);
            for task in asked.map(|it| it.task).collect::<Vec<_>>() {
                let guard = self.guard_siblings(task);
                self.tracees.entry(task.tid).and_modify(|it| it.guard = guard);
            }
        }
    }

    /// Whether the stop that a thread has been asked for has a guard.
    pub fn guards_siblings_of(&self, task: Task) -> bool {
        self.tracees.get(&task.tid).is_some_and(|tracee| tracee.guard != Guard::None)
    }

    /// How often guards have stopped the threads of a process since the last call.
    pub fn take_guard_stops(&mut self, pid: u32) -> u64 {
        self.guard_stops.remove(&pid).unwrap_or(0)
    }

    /// Whether an ignored signal that wakes this thread, or another, can cut a transfer short unseen.
    pub(super) fn risks_transfer(&self, task: Task) -> bool {
        self.holds_any(|other| other.pid == task.pid && other != task)
            && self.tracees.values().any(|it| it.task.pid == task.pid && it.transfers_fragilely)
    }

    fn guard_needed_for(&self, task: Task) -> Guard {
        let has_had_signals = self.signals_expected_until.get(&task.pid).is_some_and(|&until| now() < until);
        let guard = if has_had_signals { Guard::All } else { Guard::Fragile };
        let is_needed = self.tracees.values().any(|it| it.is_sibling_of(task) && guard.covers(it))
            && gets_signals(task)
            && (has_had_signals || !handles_all_signals(task));
        if is_needed { guard } else { Guard::None }
    }

    /// Whether a thread has a sibling in a write that cannot be guarded, and so is not to be stopped.
    pub fn endangers_stalled_write(&mut self, task: Task) -> bool {
        let is_exposed = |it: &Tracee| it.is_sibling_of(task) && it.transfers_fragilely && !it.will_stop();
        self.tracees.values().any(is_exposed)
            && self.guard_needed_for(task) == Guard::Fragile
            && self.tracees.values_mut().filter(|it| is_exposed(it)).any(Tracee::has_stalled_write)
    }

    /// To be called before a thread is asked to stop, and before that stop ends.
    pub(super) fn guard_siblings(&mut self, task: Task) -> Guard {
        let (guard, time) = (self.guard_needed_for(task), now());
        for sibling in self.tracees.values_mut().filter(|it| it.is_sibling_of(task) && guard.covers(it)) {
            if !sibling.will_stop() {
                // Finding that one is better left asleep costs about as much as a stop.
                *self.guard_stops.entry(task.pid).or_default() += 1;
                if sibling.is_worth_stopping(guard, &mut self.clocks) {
                    sibling.stop_for_repair();
                }
            }
            sibling.renew_watch(time);
        }
        guard
    }

    /// Whether a sibling has been asked for a stop whose guard covers this thread.
    pub(super) fn is_under_guard(&self, tracee: &Tracee) -> bool {
        self.tracees.values().any(|it| it.guard.covers(tracee) && it.is_sibling_of(tracee.task))
    }

    /// Stops the siblings that an ignored signal may have woken during a stop, in case they are not guarded.
    pub(super) fn catch_woken_sibling(&mut self, task: Task) {
        if self.holds_any(|other| other.pid == task.pid && other != task)
            && sys::has_shared_signal(task.tid)
            && SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
        {
            self.note_ignored_signal(task.pid);
            self.stop_running_siblings(task);
        }
    }

    pub(super) fn stop_running_siblings(&mut self, task: Task) {
        for other in self.tracees.values_mut().filter(|it| it.is_sibling_of(task) && !it.will_stop()) {
            if Stat::of_thread(other.task).is_some_and(|it| it.is_runnable()) {
                other.stop_for_repair();
            }
        }
    }
}
