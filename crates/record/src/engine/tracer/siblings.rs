//! Guards the other threads of a process while the one that gets its signals is traced.
//!
//! The kernel drops an ignored signal only if the thread that it is sent to is not traced. If that thread is stopped, the
//! kernel wakes a sibling instead, which breaks off its call. As a rule the sibling then stops for the signal, and is
//! repaired. But any thread that leaves a stop may take the signal first, and no look at the queue rules that out.
//!
//! So a sibling has to stop whether or not it gets the signal. It does if it has been asked to, or if its calls are
//! [watched](super::watch).

use super::blocked::{BlockedCall, Loss};
use super::hazards::{gets_signals, handles_all_signals};
use super::scheduler_clock::SchedulerClocks;
use super::sys;
use super::timeout::Timeout;
use super::tracees::{Tracee, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{Schedstat, SignalSets, Stat};

/// For how long after an ignored signal a process is expected to get more.
const SIGNALS_EXPECTED_NS: u64 = 10_000_000_000;
/// A blocked thread is getting on if it has been given a CPU this often within this time.
const RUNS_OF_PROGRESS: u64 = 2;
const PROGRESS_NS: u64 = 2_000_000_000;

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

/// What a guard has found of a thread that was blocked on a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// How often it had been given a CPU at the first look, and when that was.
    runs: u64,
    time: u64,
    /// Whether it is stuck in a write. Once cut short, that would need Calor until its end, which may never come.
    has_stalled_write: bool,
}

impl Tracee {
    pub fn is_sibling_of(&self, task: Task) -> bool {
        self.task.pid == task.pid && self.task != task
    }

    fn will_stop(&self) -> bool {
        self.watch.is_on || self.is_interrupted || self.awaits_repair
    }

    /// Whether its calls keep ending. It would then soon make the next on the same descriptor anyway.
    fn is_getting_on(&mut self) -> bool {
        let (runs, time) = (Schedstat::of(self.task).map_or(0, |it| it.runs), now());
        if time > self.progress.time + PROGRESS_NS {
            (self.progress.runs, self.progress.time) = (runs, time);
        }
        runs >= self.progress.runs + RUNS_OF_PROGRESS
    }

    /// Whether asking it to stop for a guard does less harm than the signal that the guard is against.
    fn is_worth_stopping(&mut self, guard: Guard, clocks: &mut SchedulerClocks) -> bool {
        self.progress.has_stalled_write = false;
        let Some(call) = BlockedCall::of(self.task) else { return true };
        self.watch.habit.learn(|| call.is_fragile());
        let is_harmless = match call.loss() {
            Loss::Unknown => {
                // A stop could spoil such a call whenever it finds the thread running, too.
                self.watch.habit.stop_learning();
                return false;
            }
            Loss::Nothing => true,
            Loss::ItsFile => self.is_getting_on(),
        };
        // A signal that is sure to come would break the call off anyway.
        let may_wake = is_harmless || guard == Guard::All && call.is_fragile();
        if !may_wake {
            self.progress.has_stalled_write = call.is_write();
            return false;
        }
        if !matches!(call.timeout, Timeout::After(_)) {
            return true;
        }
        self.date_sleep(clocks);
        guard == Guard::All || self.waits_fragilely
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

    /// Whether the guard of a thread's siblings has had to leave one in a stalled write.
    pub(super) fn has_exposed_write(&self, task: Task) -> bool {
        self.tracees
            .values()
            .any(|it| it.is_sibling_of(task) && it.progress.has_stalled_write && !it.will_stop())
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
