//! Watches the calls of a thread that is [guarded](super::siblings): it then stops as it enters and leaves each.

use super::blocked::BlockedCall;
use super::calls::{is_broken_off, may_need_repair};
use super::context::Context;
use super::policy::{Policy, Stop};
use super::repair::Repair;
use super::sys;
use super::tracees::{Tracee, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{Schedstat, Stat};

const MS: u64 = 1_000_000;
/// A thread that has been seen in a call that a signal would spoil stays watched for this many calls after each stop
/// of the thread that gets the signals. That is cheaper and safer than to break its call off at the next.
const FRAGILE_CALLS_WATCHED: u32 = 3;
/// Transfers that take this long each stay watched however many there are, until that stop is so long ago. Cutting
/// one short would leave it in Calor's hands for all of its time.
const SLOW_TRANSFER_NS: u64 = MS;
const SLOW_TRANSFERS_WATCHED_FOR_NS: u64 = 2000 * MS;
/// A thread is not guarded against a first signal once it has been found in so many calls that none could spoil.
const CALLS_TO_JUDGE_BY: u32 = 32;

/// What the calls are like in which a thread has been found.
#[derive(Clone, Copy, Default)]
pub(super) struct Habit {
    sturdy_calls: u32,
    has_fragile_call: bool,
}

impl Habit {
    pub const STURDY: Self = Self { sturdy_calls: CALLS_TO_JUDGE_BY, has_fragile_call: false };

    pub fn is_known(self) -> bool {
        self.has_fragile_call || self.sturdy_calls >= CALLS_TO_JUDGE_BY
    }

    pub fn is_fragile(self) -> bool {
        self.has_fragile_call
    }

    pub fn stop_learning(&mut self) {
        self.sturdy_calls = CALLS_TO_JUDGE_BY;
    }

    /// Takes in a call, which is looked at only if that can still tell something.
    pub fn learn(&mut self, is_fragile: impl FnOnce() -> bool) {
        if !self.is_known() {
            (self.has_fragile_call, self.sturdy_calls) = (is_fragile(), self.sturdy_calls + 1);
        }
    }
}

/// The watch on a thread's calls.
#[derive(Default)]
pub(super) struct Watch {
    /// Whether it will stop as it enters or leaves its next call.
    pub is_on: bool,
    pub habit: Habit,
    calls_left: u32,
    /// When a guard last asked for it.
    renewed_at: u64,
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
    /// Has its next calls watched, from its next stop on.
    pub fn renew_watch(&mut self, time: u64) {
        self.watch.calls_left = if self.is_fragile() { FRAGILE_CALLS_WATCHED } else { 1 };
        self.watch.renewed_at = time;
    }

    /// Whether it may have been woken in a call, by a signal that another thread has since taken.
    pub fn may_be_leaving_watched_call(&self) -> bool {
        (self.watch.call_began.is_some() || self.repair.is_some())
            && Stat::of_thread(self.task).is_some_and(|stat| stat.is_runnable())
    }

    /// Counts a watched call that has ended. `began` is its start, if it is one that may need a repair.
    fn count_watched_call(&mut self, began: Option<u64>) {
        let (watch, time) = (&mut self.watch, now());
        let is_slow_transfer =
            self.transfers_fragilely && began.is_some_and(|it| time > it + SLOW_TRANSFER_NS);
        watch.calls_left = if is_slow_transfer && time < watch.renewed_at + SLOW_TRANSFERS_WATCHED_FOR_NS {
            FRAGILE_CALLS_WATCHED
        } else {
            watch.calls_left.saturating_sub(1)
        };
    }
}

impl Tracer {
    /// Whether the calls of a thread that is about to leave a stop are to be watched.
    pub(super) fn needs_watch(&self, tracee: &Tracee) -> bool {
        let watch = &tracee.watch;
        let is_being_judged = watch.renewed_at > 0 && !watch.habit.is_known();
        watch.call_began.is_some()
            || tracee.is_held && (watch.calls_left > 0 || watch.has_final_result || is_being_judged)
            || self.is_under_guard(tracee)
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
            tracee.watch.habit.learn(|| BlockedCall::of(task).is_some_and(|call| call.is_fragile()));
        } else {
            let began = tracee.watch.call_began.take();
            tracee.count_watched_call(began);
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
}
