//! Deals with each stop that a traced thread reports, and lets the thread go on.

use super::context::Context;
use super::hazards::{gets_signals, has_fragile_sibling, is_woken_by_ignored_signal};
use super::policy::{Policy, Stop};
use super::privileges;
use super::queued_trigger::QueuedTrigger;
use super::repair::Repair;
use super::siblings::Guard;
use super::sys::{self, Report, Resume};
use super::timeout::{TimedWait, Timeout, Timer};
use super::tracees::{NewThreads, PendingRepair, Tracee, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{self, Schedstat, SignalSets, Stat};
use std::time::Duration;

const MAX_REPORTS_FOR_EACH: usize = 4;
const MIN_REPORTS_BETWEEN_ROUNDS: usize = 16;
/// How often the threads are served while they are being let go.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

impl Tracer {
    /// Deals with a report that the kernel has picked. It always looks at the threads in the same order, so a few that keep
    /// stopping would leave the others stopped for ever. So now and then each gets a turn.
    pub(super) fn handle_fairly(&mut self, tid: u32, report: Report, policy: &mut impl Policy) {
        self.handle(tid, report, policy);
        self.reports_since_round += 1;
        if self.reports_since_round >= self.tracees.len().max(MIN_REPORTS_BETWEEN_ROUNDS) {
            self.reports_since_round = 0;
            self.serve_each(policy);
        }
    }

    fn serve_each(&mut self, policy: &mut impl Policy) {
        for (tid, report) in self.traced_ids().into_iter().filter_map(sys::report_of) {
            self.handle(tid, report, policy);
        }
    }

    fn handle(&mut self, tid: u32, report: Report, policy: &mut impl Policy) {
        let Report::Stopped { signal, event } = report else { return self.ended(tid, policy) };
        if event == libc::PTRACE_EVENT_EXEC {
            return self.began_program(tid, policy);
        }
        let started = if event == libc::PTRACE_EVENT_STOP { self.adopt_new_thread(tid) } else { None };
        if let Some(task) = started {
            policy.thread_starting(task, self);
        }
        let Some(tracee) = self.tracees.get_mut(&tid) else {
            sys::resume(tid, Resume::Detach, if event == 0 { signal } else { 0 }).ok();
            return;
        };
        tracee.queued_trigger.restore_mask(tid);
        if tracee.new_threads == NewThreads::TracedFromNextStop && sys::trace_new_threads(tid).is_ok() {
            tracee.new_threads = NewThreads::Traced;
        }
        // Any stop uses up a request to stop.
        tracee.was_woken = std::mem::take(&mut tracee.awaits_repair);
        let (task, was_interrupted) = (tracee.task, std::mem::take(&mut tracee.is_interrupted));
        tracee.watch.is_on = false;
        match (event, signal) {
            (0, sys::SYSCALL_STOP) if tracee.repair.is_none() => {
                self.at_watched_call(task, was_interrupted, policy);
                self.run_on(task, 0, policy);
            }
            (0, sys::SYSCALL_STOP) => self.at_system_call(task, policy),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) | (libc::PTRACE_EVENT_CLONE, _) => {
                self.at_own_stop(task, was_interrupted, policy);
            }
            (libc::PTRACE_EVENT_STOP, _) => {
                tracee.abandon_repair();
                tracee.watch.has_final_result = true;
                let how = if tracee.is_held { Resume::Listen } else { Resume::Detach };
                self.end_stop(task, how, 0, policy);
            }
            _ if policy.is_trigger(task, signal) && sys::is_from_descriptor(tid) => {
                self.at_own_stop(task, true, policy)
            }
            _ => self.at_signal(task, signal, policy),
        }
        if let Some(task) = started {
            policy.thread_started(task);
        }
    }

    /// Holds a thread that the kernel has attached as it began, if `tid` is one. The kernel also attaches a process
    /// that `clone` makes with an unusual exit signal, which is not held.
    fn adopt_new_thread(&mut self, tid: u32) -> Option<Task> {
        if self.tracees.contains_key(&tid) {
            return None;
        }
        let task = proc::task(tid).filter(|task| task.pid != tid)?;
        self.tracees
            .insert(tid, Tracee { is_held: true, new_threads: NewThreads::Traced, ..Tracee::new(task) });
        Some(task)
    }

    /// A stop that the program would not have had. The policy reads the thread if `is_sampled`.
    fn at_own_stop(&mut self, task: Task, is_sampled: bool, policy: &mut impl Policy) {
        let context = Context::read(task.tid);
        let was_read = self.tracees.get_mut(&task.tid).is_some_and(|it| std::mem::take(&mut it.was_read));
        if is_sampled && !was_read {
            policy.read(&Stop::new(task, context.as_ref()));
        }
        if let Some(context) = &context {
            self.repair(task, context, is_sampled);
            if let Some(tracee) = self.tracees.get_mut(&task.tid)
                && matches!(tracee.queued_trigger, QueuedTrigger::Suspected(_))
                && tracee.is_held
                && tracee.repair.is_none()
                && !context.is_leaving_call(task)
                && !context.was_waiting(task)
            {
                tracee.queued_trigger.unblock(task.tid);
            }
        }
        if is_sampled {
            self.guard_siblings(task);
        }
        self.run_on(task, 0, policy);
        if is_sampled && !was_read {
            policy.resumed(task);
        }
    }

    /// Reads the threads that have stopped as they were asked to, and leaves them so.
    pub(super) fn read_stopped(&mut self, policy: &mut impl Policy) {
        for tracee in self.tracees.values_mut().filter(|it| it.is_interrupted && !it.was_read) {
            if let Some((tid, Report::Stopped { signal: libc::SIGTRAP, event: libc::PTRACE_EVENT_STOP })) =
                sys::report_of(tracee.task.tid)
            {
                policy.read(&Stop::new(tracee.task, Context::read(tid).as_ref()));
                policy.resumed(tracee.task);
                tracee.was_read = true;
            }
        }
    }

    fn at_signal(&mut self, task: Task, signal: i32, policy: &mut impl Policy) {
        if signal == libc::SIGPIPE
            && let Some(tracee) = self.tracees.get_mut(&task.tid)
            && tracee.repair.take_if(|repair| matches!(repair, PendingRepair::StraySigpipe)).is_some()
        {
            return self.run_on(task, 0, policy);
        }
        policy.signalled(task, self);
        if !SignalSets::of(task).is_some_and(|sets| sets.ignores(signal)) {
            // It is the program's own signal that cuts the call short now.
            if let Some(tracee) = self.tracees.get_mut(&task.tid) {
                tracee.abandon_repair();
            }
            return self.run_on(task, signal, policy);
        }
        // Unlike the others, this one is for the thread that has raised it.
        if signal != libc::SIGPIPE {
            self.note_ignored_signal(task.pid);
        }
        self.stop_running_siblings(task);
        let may_be_late = Context::read(task.tid).is_some_and(|context| self.repair(task, &context, false));
        // The kernel drops such signals at once if the thread that they are sent to is not traced.
        if gets_signals(task) && (may_be_late || self.risks_transfer(task) || has_fragile_sibling(task)) {
            self.exempt.insert(task.tid);
            self.unhold(task.tid, policy);
            self.guard_siblings(task);
        }
        self.run_on(task, signal, policy);
    }

    /// Undoes what a stop did to the thread's system call. Returns true if a timeout may have begun anew by that.
    fn repair(&mut self, task: Task, context: &Context, is_sampled: bool) -> bool {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return false };
        if tracee.repair.is_some() {
            if self.is_out_of_time && tracee.needs_tracer() {
                tracee.abandon_repair();
            }
            return false;
        }
        let waited = tracee.watch.waited.take();
        if tracee.watch.has_final_result {
            return false;
        }
        let (repair, waking) = (Repair::of(task, context), std::mem::take(&mut tracee.waking));
        // A request to stop finds a thread running. So a wait that it breaks off has only just begun, unless tracing has
        // woken the thread.
        let has_slept = || {
            tracee.was_woken
                || tracee.is_held && SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
        };
        let is_fresh = is_sampled && (matches!(repair, Repair::None) || !has_slept());
        let slept_ns = || waited.map_or_else(|| tracee.sleep_start.slept_ns(task), |it| it.in_call_ns);
        tracee.transfers_fragilely |=
            matches!(&repair, Repair::Finish(transfer) if transfer.has_moved_data());
        match repair {
            Repair::Restart(call) if is_fresh && waited.is_none() => context.restarting(call).write(task.tid),
            Repair::Restart(call) => match Timeout::of_broken(task, call) {
                Timeout::After(timer) => {
                    let wait = TimedWait::begin(task, context, call, timer, slept_ns());
                    tracee.repair = Some(PendingRepair::Wait(wait.into()));
                }
                // It is then guarded for the whole wait, and need not be woken at each stop of a sibling.
                Timeout::None if tracee.waits_fragilely => {
                    let wait = TimedWait::begin(task, context, call, Timer::ENDLESS, 0);
                    tracee.repair = Some(PendingRepair::Wait(wait.into()));
                }
                timeout => {
                    context.restarting(call).write(task.tid);
                    return timeout == Timeout::Unknown;
                }
            },
            Repair::Finish(mut transfer) if !self.is_out_of_time => {
                let slept_ns = match waited {
                    Some(waited) if transfer.has_timeout_for_each_piece() || !transfer.has_moved_data() => {
                        waited.in_last_sleep_ns
                    }
                    None if is_fresh => Schedstat::of(task).map_or(0, |figures| waking.slept_ns(figures)),
                    _ => slept_ns(),
                };
                if !transfer.keep_timeout(slept_ns) {
                    tracee.watch.has_final_result = true;
                } else if transfer.begin() {
                    tracee.repair = Some(PendingRepair::Transfer { transfer, since: now(), is_sampled });
                }
            }
            Repair::Finish(_) | Repair::None => {}
        }
        false
    }

    fn at_system_call(&mut self, task: Task, policy: &mut impl Policy) {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return };
        match tracee.repair.take() {
            Some(PendingRepair::Transfer { mut transfer, since, is_sampled }) => {
                let is_woken_by_tracing = || {
                    tracee.was_woken
                        || SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
                };
                if transfer.at_system_call(self.is_out_of_time, is_woken_by_tracing) {
                    tracee.repair = Some(PendingRepair::Transfer { transfer, since, is_sampled });
                    return self.run_on(task, 0, policy);
                }
                tracee.watch.has_final_result = transfer.deadline().is_some();
                if transfer.is_write() {
                    policy.repaired_write(task, now() - since);
                }
                if transfer.has_raised_sigpipe {
                    tracee.repair = Some(PendingRepair::StraySigpipe);
                }
                let context = transfer.end(task.tid);
                self.guard_siblings(task);
                if is_sampled {
                    policy.read(&Stop { ends_transfer: true, ..Stop::new(task, Some(&context)) });
                }
                self.run_on(task, 0, policy);
                if is_sampled {
                    policy.resumed(task);
                }
            }
            Some(PendingRepair::Wait(mut wait)) => {
                if wait.at_system_call(task) {
                    tracee.repair = Some(PendingRepair::Wait(wait));
                }
                self.run_on(task, 0, policy);
            }
            Some(PendingRepair::LeavingExec) => {
                if let Some(context) = Context::read(task.tid)
                    && let Some(again) = privileges::starting_again(task, &context)
                {
                    again.write(task.tid);
                }
                self.end_stop(task, Resume::Detach, 0, policy);
            }
            // The thread blocks the signal, or it would have stopped for that first.
            Some(PendingRepair::StraySigpipe) | None => self.run_on(task, 0, policy),
        }
    }

    /// The thread that called `execve` has taken its leader's id, and the others are gone.
    fn began_program(&mut self, pid: u32, policy: &mut impl Policy) {
        sys::acknowledge_exec(pid);
        let former: Vec<_> = self.tracees.values().map(|it| it.task).filter(|task| task.pid == pid).collect();
        for task in former {
            self.forget(task.tid, policy);
        }
        if privileges::are_due(pid) {
            let repair = Some(PendingRepair::LeavingExec);
            self.tracees.insert(pid, Tracee { repair, ..Tracee::new(Task { pid, tid: pid }) });
            sys::resume(pid, Resume::ToSystemCall, 0).ok();
        } else {
            sys::resume(pid, Resume::Detach, 0).ok();
        }
    }

    fn ended(&mut self, tid: u32, policy: &mut impl Policy) {
        let task = self.tracees.get(&tid).map(|tracee| tracee.task).or_else(|| proc::task(tid));
        if let Some(task) = task {
            policy.thread_ended(task);
        }
        self.forget(tid, policy);
        // Reaping hands a process on to its parent. Where that is Calor, it would use up the status.
        let is_leader = task.is_none_or(|task| task.pid == tid);
        if is_leader && Stat::of_process(tid).is_some_and(|stat| stat.parent == std::process::id()) {
            self.wants_new_thread = true;
        } else {
            sys::reap_if_ended(tid);
        }
    }

    fn run_on(&mut self, task: Task, signal: i32, policy: &mut impl Policy) {
        self.catch_woken_sibling(task);
        let how = match self.tracees.get(&task.tid) {
            Some(Tracee { repair: Some(_), .. }) => Resume::ToSystemCall,
            Some(tracee) if self.needs_watch(tracee) => Resume::ToSystemCall,
            Some(
                Tracee { is_held: true, .. }
                | Tracee { is_interrupted: true, .. }
                | Tracee { awaits_repair: true, .. },
            ) => Resume::Continue,
            _ => Resume::Detach,
        };
        self.end_stop(task, how, signal, policy);
    }

    fn end_stop(&mut self, task: Task, how: Resume, signal: i32, policy: &mut impl Policy) {
        if how == Resume::Detach {
            self.unhold(task.tid, policy);
        }
        if let Some(tracee) = self.tracees.get_mut(&task.tid) {
            if !tracee.is_interrupted {
                tracee.guard = Guard::None;
            }
            tracee.watch.is_on = how == Resume::ToSystemCall;
        }
        // A thread that refuses has been killed, and will report its end.
        if sys::resume(task.tid, how, signal).is_ok() && how == Resume::Detach {
            self.forget(task.tid, policy);
        }
    }

    fn unhold(&mut self, tid: u32, policy: &mut impl Policy) {
        if let Some(tracee) = self.tracees.get_mut(&tid)
            && std::mem::take(&mut tracee.is_held)
        {
            policy.released(tracee.task);
        }
    }

    fn forget(&mut self, tid: u32, policy: &mut impl Policy) {
        self.unhold(tid, policy);
        self.tracees.remove(&tid);
    }

    /// Gets every thread into a state in which the end of the tracer's thread does it no harm. A call that is still blocked
    /// after `timeout` returns as after a signal. But if that is a transfer, and not `is_forced`, this returns false.
    pub(super) fn wind_down(&mut self, timeout: Duration, is_forced: bool, policy: &mut impl Policy) -> bool {
        // A guard has to last until the end of the stop that it is for.
        let deadline = now() + timeout.as_nanos() as u64;
        while self.tracees.values().any(|it| it.guard != Guard::None) && now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            self.serve_each(policy);
        }
        for tid in self.traced_ids() {
            self.unhold(tid, policy);
        }
        if self.serve_pending_stops(timeout, policy) {
            return true;
        }
        if self.has_transfers() && !is_forced {
            return false;
        }
        self.is_out_of_time = true;
        for tracee in self.tracees.values().filter(|tracee| tracee.needs_tracer()) {
            sys::interrupt(tracee.task.tid).ok();
        }
        self.serve_pending_stops(timeout, policy);
        true
    }

    /// Deals with the stops that have come, and waits for none.
    pub(super) fn serve_waiting(&mut self, policy: &mut impl Policy) {
        let asked = self.tracees.values().filter(|tracee| tracee.is_interrupted).map(|it| it.task.tid);
        for (tid, report) in asked.collect::<Vec<_>>().into_iter().filter_map(sys::report_of) {
            self.handle(tid, report, policy);
        }
        // Signals, repairs and new threads may keep coming.
        for _ in 0..MAX_REPORTS_FOR_EACH * self.tracees.len() {
            let Some((tid, report)) = sys::waiting_report().filter(|_| !self.is_done()) else { return };
            self.handle_fairly(tid, report, policy);
        }
    }

    /// Returns true once no thread needs the tracer, and false if some still do after `timeout`.
    fn serve_pending_stops(&mut self, timeout: Duration, policy: &mut impl Policy) -> bool {
        let deadline = now() + timeout.as_nanos() as u64;
        while now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            // Such a thread's call is cut short already, and it may have to wait for a CPU before it can stop.
            let is_woken =
                |it: &Tracee| is_woken_by_ignored_signal(it.task) || it.may_be_leaving_watched_call();
            let is_any_woken = self.tracees.values().any(is_woken);
            self.serve_each(policy);
            let is_due = |it: &Tracee| it.is_interrupted || it.awaits_repair || it.needs_tracer();
            if !is_any_woken && !self.tracees.values().any(is_due) {
                return true;
            }
        }
        false
    }

    fn traced_ids(&self) -> Vec<u32> {
        self.tracees.keys().copied().collect()
    }
}
