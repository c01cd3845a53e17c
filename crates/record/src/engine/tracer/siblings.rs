//! Guards the other threads of a process while the one that gets its signals is traced.
//!
//! The kernel drops an ignored signal only if the thread that it is sent to is not traced. If that thread is stopped, the
//! kernel wakes a sibling instead, which breaks off its call. As a rule the sibling then stops for the signal, and is
//! repaired. But any thread that leaves a stop may take the signal first, and no look at the queue rules that out.
//!
//! So where such signals are likely, a sibling has to stop whether or not it gets the signal. It does if it has been
//! asked to, or if its calls are *watched*: it then stops as it enters and leaves each.

use super::calls::{is_broken_off, may_need_repair};
use super::context::Context;
use super::hazards::{gets_signals, ignores_its_children, timeout_of_wait};
use super::policy::{Policy, Stop};
use super::repair::Repair;
use super::sys;
use super::timeout::Timeout;
use super::tracees::{Tracee, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{self, Schedstat, SignalSets, Stat};

/// For how long after an ignored signal a process is expected to get more.
const SIGNALS_EXPECTED_NS: u64 = 10_000_000_000;
/// A thread that makes large transfers stays watched for this many calls after each stop of the thread that gets the
/// signals. That is cheaper and safer than to cut its transfer short at the next.
const TRANSFERS_WATCHED_AFTER_STOP: u32 = 3;

/// Which of a thread's siblings are guarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    None,
    /// Those that have been seen in a call that a signal would spoil. One of its children may end.
    Fragile,
    /// Signals have been coming.
    All,
}

impl Guard {
    fn covers(self, sibling: &Tracee) -> bool {
        match self {
            Self::None => false,
            Self::Fragile => sibling.is_held && (sibling.waits_fragilely || sibling.transfers_fragilely),
            Self::All => sibling.is_held,
        }
    }
}

/// The watch on a thread's calls.
#[derive(Default)]
pub(super) struct Watch {
    /// Whether it will stop as it enters or leaves its next call.
    pub is_on: bool,
    calls_left: u32,
    /// When it entered the call that it is in, if that is one that may need a repair.
    call_began: Option<u64>,
    /// How long it has waited in the call that it has left, until the stop at which that is repaired.
    pub waited: Option<Waited>,
    /// Whether its last call gets no repair, since job control or its own timeout has ended it.
    pub has_final_result: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Waited {
    pub in_call_ns: u64,
    /// A lower bound.
    pub in_last_sleep_ns: u64,
}

impl Tracee {
    pub fn is_sibling_of(&self, task: Task) -> bool {
        self.task.pid == task.pid && self.task != task
    }

    fn will_stop(&self) -> bool {
        self.watch.is_on || self.is_interrupted || self.awaits_repair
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
        let has_any =
            |guard: Guard| self.tracees.values().any(|it| it.is_sibling_of(task) && guard.covers(it));
        let has_had_signals = self.signals_expected_until.get(&task.pid).is_some_and(|&until| now() < until);
        if has_had_signals && gets_signals(task) {
            Guard::All
        } else if has_any(Guard::Fragile) && ignores_its_children(task) {
            Guard::Fragile
        } else {
            Guard::None
        }
    }

    /// To be called before a thread is asked to stop, and before that stop ends.
    pub(super) fn guard_siblings(&mut self, task: Task) -> Guard {
        let guard = self.guard_needed_for(task);
        for sibling in self.tracees.values_mut().filter(|it| it.is_sibling_of(task) && guard.covers(it)) {
            if sibling.transfers_fragilely {
                sibling.watch.calls_left = TRANSFERS_WATCHED_AFTER_STOP;
            } else if guard == Guard::All {
                sibling.watch.calls_left = 1;
            }
            // A transfer that has been cut short needs Calor until its end, which is too much for a signal that may never come.
            if sibling.will_stop() || guard == Guard::Fragile && !sibling.waits_fragilely {
                continue;
            }
            match timeout_of_wait(sibling.task) {
                Some(Timeout::After(_)) => sibling.date_sleep(&mut self.clocks),
                Some(Timeout::Unknown) if guard == Guard::Fragile || is_in_unknown_wait(sibling.task) => {
                    continue;
                }
                Some(Timeout::Unknown | Timeout::None) | None => {}
            }
            sibling.stop_for_repair();
            *self.guard_stops.entry(task.pid).or_default() += 1;
        }
        guard
    }

    /// Whether the calls of a thread that is about to leave a stop are to be watched.
    pub(super) fn needs_watch(&self, tracee: &Tracee) -> bool {
        tracee.watch.call_began.is_some()
            || tracee.is_held && (tracee.watch.calls_left > 0 || tracee.watch.has_final_result)
            || self.tracees.values().any(|it| it.guard.covers(tracee) && it.is_sibling_of(tracee.task))
    }

    /// A watched thread enters or leaves a call. Repairs are left to a further stop, as is a request that this one used up.
    pub(super) fn at_watched_call(&mut self, task: Task, was_interrupted: bool, policy: &mut impl Policy) {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return };
        *self.guard_stops.entry(task.pid).or_default() += 1;
        let context = Context::read(task.tid);
        let mut needs_stop = was_interrupted || tracee.was_woken;
        if sys::is_entering_call(task.tid) {
            (tracee.watch.waited, tracee.watch.has_final_result) = (None, false);
            tracee.watch.call_began = context.filter(|it| may_need_repair(it.entered_call())).map(|_| now());
        } else {
            tracee.watch.calls_left = tracee.watch.calls_left.saturating_sub(1);
            let began = tracee.watch.call_began.take();
            let is_cut = |context: &Context| !matches!(Repair::of(task, context), Repair::None);
            if let Some(began) = began.filter(|_| context.as_ref().is_some_and(is_cut)) {
                let seen_ns = Schedstat::of(task).map_or(0, |figures| tracee.waking.slept_ns(figures));
                let in_last_sleep_ns = seen_ns.max(tracee.sleep_start.slept_ns(task));
                tracee.watch.waited = Some(Waited { in_call_ns: now() - began, in_last_sleep_ns });
                needs_stop = true;
            }
            if let Some(context) =
                context.as_ref().filter(|it| was_interrupted && !is_broken_off(it.result()))
            {
                policy.read(&Stop::new(task, Some(context)));
                policy.resumed(task);
                tracee.was_read = true;
            }
        }
        if needs_stop && sys::interrupt(task.tid).is_ok() {
            (tracee.is_interrupted, tracee.awaits_repair) =
                (was_interrupted, tracee.was_woken || !was_interrupted);
        }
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

/// Whether a thread is in a wait whose timeout, if it has one, would begin anew.
fn is_in_unknown_wait(task: Task) -> bool {
    matches!(proc::blocked_in(task), Some(libc::SYS_io_uring_enter | libc::SYS_ioctl))
}
