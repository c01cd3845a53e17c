//! Stops threads for a moment, in such a way that the program cannot tell.
//!
//! Both engines use it. A [`Policy`] says which threads to stop and what to read of them, and the [`Tracer`]
//! undoes the side effects:
//!
//! | Being traced would | So |
//! |---|---|
//! | Break off system calls | They are restarted or finished: [`repair`], [`timeout`] |
//! | Keep debuggers and sanitizers from tracing | A thread is let go after its stop, unless the policy holds it. What it starts is never traced. |
//! | Take a set-user-id program's privileges | It is started again: [`privileges`] |
//! | Leave a blocked signal of Calor's in the queue | It is taken back: [`stray`] |
//! | Freeze the program with Calor | The [`watchdog`] lets go of everything |

mod context;
mod privileges;
mod repair;
mod stray;
mod sys;
mod timeout;
mod watchdog;

pub(super) use sys::reap_if_ended;
pub(super) use watchdog::Tracing;

use crate::proc::{self, SignalSets, Stat};
use crate::system::now;
use calor_perf_event::Task;
use calor_unwind::Registers;
use context::Context;
use repair::{Repair, Transfer};
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use stray::Stray;
use sys::{Report, Resume};
use timeout::{Sighting, TimedWait};

/// How often the held threads are looked at, at most, which is about how late an ignored signal can make a timeout.
const SIGHTING_INTERVAL_NS: u64 = 5_000_000;
/// Looking at them takes at most one part in this many of the time.
const SIGHTING_THRIFT: u64 = 100;
/// A process with this much address space is taken for a sanitizer's build, which traces itself as it exits.
const SANITIZER_BYTES: u64 = 2 << 40;

/// What an engine does with a [`Tracer`]. All of it is called on the tracer's thread.
pub(super) trait Policy: Send + 'static {
    /// Asks for stops. Returns the time, by [`now`], at which to be called again; it may be called sooner.
    fn tick(&mut self, tracer: &mut Tracer) -> u64;

    /// Whether `signal`, sent for a descriptor, is one that the policy has arranged as a request to stop.
    fn is_trigger(&self, task: Task, signal: i32) -> bool;

    /// Reads a thread that has stopped as it was asked to. The program waits meanwhile.
    fn read(&mut self, stop: &Stop);

    /// The thread that was just read runs again.
    fn resumed(&mut self, task: Task);

    /// A stop has cut a write short, and the thread has taken this long to finish it under the tracer's eye.
    /// A kill of Calor in that time would have left it with a wrong count, so such stops should be rare.
    fn repaired_write(&mut self, task: Task, took_ns: u64);

    /// A thread that was held is about to be let go, or has ended.
    fn released(&mut self, task: Task);
}

/// A thread that has stopped for the policy.
pub(super) struct Stop {
    pub task: Task,
    /// `None` for a 32-bit thread.
    pub registers: Option<Registers>,
    /// Whether it was waiting in a system call, and so not using a CPU.
    pub was_waiting: bool,
    /// Whether it is on its way out of a system call.
    pub is_leaving_call: bool,
    /// Whether that call is `sigprocmask`.
    pub has_set_mask: bool,
}

struct Tracee {
    task: Task,
    /// Whether it stays traced between stops.
    is_held: bool,
    is_interrupted: bool,
    errand: Option<Errand>,
    sighting: Sighting,
    stray: Stray,
}

/// Something that a thread does for the tracer before it returns to its program.
enum Errand {
    Transfer { transfer: Box<Transfer>, since: u64, is_read_after: bool },
    Wait(Box<TimedWait>),
    LeavingExec,
}

/// The threads that one thread of Calor's traces. The kernel lets go of them when that thread ends.
pub(super) struct Tracer {
    tracees: HashMap<u32, Tracee>,
    /// Threads that were let go because of the ignored signals that they get.
    excused: HashSet<u32>,
    /// The threads other than leaders, for the watchdog.
    members: watchdog::Members,
    /// Set to have the tracer's thread end and another begin, which is the only way to let go of a thread that is
    /// not stopped.
    wants_new_thread: bool,
    /// Set when there is no time left to finish transfers.
    is_hurried: bool,
}

/// Why the calling process may not trace a thread, if it may not.
pub(super) fn check_allowed(tid: u32) -> nix::Result<()> {
    crate::joined(std::thread::spawn(move || sys::seize(tid)).join())
}

/// Whether a process may be traced for longer than a stop takes.
pub(super) fn may_hold(stat: &Stat) -> bool {
    stat.virtual_bytes < SANITIZER_BYTES
}

/// Whether signals for the whole process are sent by way of this thread: those of `kill`, and SIGCHLD.
pub(super) fn gets_signals(task: Task) -> bool {
    task.tid == task.pid || !proc::children(task).is_empty()
}

/// Whether holding a thread would risk another's call each time that one of its children ends.
pub(super) fn endangers_siblings(task: Task) -> bool {
    !proc::children(task).is_empty()
        && SignalSets::of(task).is_some_and(|sets| sets.ignores(libc::SIGCHLD))
        && has_fragile_sibling(task)
}

/// Whether another thread of the process waits in a call that a signal would end for good.
fn has_fragile_sibling(task: Task) -> bool {
    let mut calls = proc::threads(task.pid).into_iter().filter(|&it| it != task).filter_map(proc::blocked_in);
    calls.any(|number| number != libc::SYS_read && repair::may_need_repair(number))
}

impl Tracer {
    fn new(members: watchdog::Members) -> Self {
        let (tracees, excused) = Default::default();
        Self { tracees, excused, members, wants_new_thread: false, is_hurried: false }
    }

    fn seize(&mut self, task: Task) -> nix::Result<&mut Tracee> {
        if !self.tracees.contains_key(&task.tid) {
            sys::seize(task.tid)?;
            self.members.add(task);
        }
        Ok(self.tracees.entry(task.tid).or_insert(Tracee::new(task)))
    }

    /// Keeps a thread traced, so that signals stop it.
    pub fn hold(&mut self, task: Task) -> nix::Result<()> {
        self.seize(task)?.is_held = true;
        Ok(())
    }

    /// Keeps another thread traced, in the process of one that [`gets_signals`]. While a thread is stopped, the kernel wakes another
    /// for an ignored signal, and only a traced one can be repaired.
    pub fn hold_sibling(&mut self, task: Task) {
        if !self.excused.contains(&task.tid) {
            self.hold(task).ok();
        }
    }

    /// Asks a thread to stop wherever it is.
    pub fn interrupt(&mut self, task: Task) -> nix::Result<()> {
        self.interrupt_after(task, || {})
    }

    /// The same, and calls `last_look` just before the request.
    pub fn interrupt_after(&mut self, task: Task, last_look: impl FnOnce()) -> nix::Result<()> {
        let tracee = self.seize(task)?;
        last_look();
        nix::sys::ptrace::interrupt(sys::pid(task.tid))?;
        tracee.is_interrupted = true;
        Ok(())
    }

    /// Takes a trigger's signal out of a held thread's queue, at its next stop in the program.
    pub fn withdraw(&mut self, task: Task, signal: i32) {
        if let Some(tracee) = self.tracees.get_mut(&task.tid).filter(|it| !it.stray.is_unblocked()) {
            tracee.stray = Stray::Suspected(signal);
        }
    }

    /// Whether a thread was let go because of the ignored signals that it gets.
    pub fn is_excused(&self, task: Task) -> bool {
        self.excused.contains(&task.tid)
    }

    /// Whether a thread has yet to stop as it was asked to, or is being repaired.
    pub fn is_busy(&self, task: Task) -> bool {
        self.tracees.get(&task.tid).is_some_and(Tracee::is_busy)
    }

    /// Whether a thread that passes `test` is held.
    pub fn holds_any(&self, test: impl Fn(Task) -> bool) -> bool {
        self.tracees.values().any(|tracee| tracee.is_held && test(tracee.task))
    }

    /// Lets go of all threads soon. The policy is told of each, and may hold it again.
    pub fn release_all(&mut self) {
        self.wants_new_thread |= !self.tracees.is_empty();
    }

    /// Looks at the held threads, and returns the time at which to do so again.
    fn take_sightings(&mut self) -> u64 {
        let start = now();
        for tracee in self.tracees.values_mut().filter(|tracee| tracee.is_held) {
            // The last sighting of one that has just been woken is still needed.
            if let Some(newer) = tracee.sighting.newer(tracee.task)
                && sys::report_of(tracee.task.tid).is_none()
            {
                tracee.sighting = newer;
            }
        }
        start + SIGHTING_INTERVAL_NS.max(SIGHTING_THRIFT * (now() - start))
    }

    fn handle(&mut self, tid: u32, report: Report, policy: &mut impl Policy) {
        let Report::Stopped { signal, event } = report else { return self.ended(tid, policy) };
        if event == libc::PTRACE_EVENT_EXEC {
            return self.began_program(tid, policy);
        }
        let Some(tracee) = self.tracees.get_mut(&tid) else {
            sys::resume(tid, Resume::Detach, if event == 0 { signal } else { 0 }).ok();
            return;
        };
        tracee.stray.restore_mask(tid);
        let (task, was_interrupted) = (tracee.task, std::mem::take(&mut tracee.is_interrupted));
        match (event, signal) {
            (0, sys::SYSCALL_STOP) => self.at_system_call(task, policy),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => self.own_stop(task, was_interrupted, policy),
            (libc::PTRACE_EVENT_STOP, _) => {
                tracee.abandon_errand();
                let how = if tracee.is_held { Resume::Listen } else { Resume::Detach };
                self.end_stop(task, how, 0, policy);
            }
            _ if policy.is_trigger(task, signal) && sys::is_from_descriptor(tid) => {
                self.own_stop(task, true, policy)
            }
            _ => self.at_signal(task, signal, policy),
        }
    }

    /// A stop that the program would not have had.
    fn own_stop(&mut self, task: Task, is_wanted: bool, policy: &mut impl Policy) {
        let context = Context::read(task.tid);
        if is_wanted {
            policy.read(&Stop::new(task, context.as_ref()));
        }
        if let Some(context) = &context {
            self.repair(task, context, is_wanted);
            if let Some(tracee) = self.tracees.get_mut(&task.tid)
                && matches!(tracee.stray, Stray::Suspected(_))
                && tracee.is_held
                && tracee.errand.is_none()
                && !context.is_leaving_call(task)
                && !context.was_waiting(task)
            {
                tracee.stray.unblock(task.tid);
            }
        }
        self.catch_woken_sibling(task);
        self.run_on(task, 0, policy);
        if is_wanted {
            policy.resumed(task);
        }
    }

    fn at_signal(&mut self, task: Task, signal: i32, policy: &mut impl Policy) {
        if !SignalSets::of(task).is_some_and(|sets| sets.ignores(signal)) {
            // It is the program's own signal that cuts the call short now.
            if let Some(tracee) = self.tracees.get_mut(&task.tid) {
                tracee.abandon_errand();
            }
            return self.run_on(task, signal, policy);
        }
        self.stop_running_siblings(task);
        let may_be_late = Context::read(task.tid).is_some_and(|context| self.repair(task, &context, false));
        // The kernel drops such signals at once if the thread that they are sent to is not traced.
        if gets_signals(task) && (may_be_late || has_fragile_sibling(task)) {
            self.excused.insert(task.tid);
            self.unhold(task.tid, policy);
        }
        self.run_on(task, signal, policy);
    }

    /// Undoes what a stop did to the thread's system call. True if a timeout may have begun anew by that.
    fn repair(&mut self, task: Task, context: &Context, is_read_after: bool) -> bool {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return false };
        if tracee.errand.is_some() {
            if self.is_hurried && tracee.needs_tracer() {
                tracee.abandon_errand();
            }
            return false;
        }
        match Repair::of(task, context) {
            // A request to stop finds a thread running, so its wait has only just begun.
            Repair::Restart(call) if !is_read_after && timeout::timeout_of(call) > Some(0) => {
                let wait = TimedWait::begin(task.tid, context, call, tracee.sighting.slept_ns(task));
                tracee.errand = Some(Errand::Wait(wait.into()));
            }
            Repair::Restart(call) => {
                context.restarting(call).write(task.tid);
                return timeout::timeout_of(call).is_none();
            }
            Repair::Finish(mut transfer) if !self.is_hurried => {
                transfer.go_on(task.tid);
                tracee.errand = Some(Errand::Transfer { transfer, since: now(), is_read_after });
            }
            Repair::Finish(_) | Repair::None => {}
        }
        false
    }

    fn at_system_call(&mut self, task: Task, policy: &mut impl Policy) {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return };
        match tracee.errand.take() {
            Some(Errand::Transfer { mut transfer, since, is_read_after }) => {
                if transfer.at_system_call(task.tid, self.is_hurried) {
                    tracee.errand = Some(Errand::Transfer { transfer, since, is_read_after });
                    return self.run_on(task, 0, policy);
                }
                if transfer.is_delicate() {
                    policy.repaired_write(task, now() - since);
                }
                let context = transfer.end(task.tid);
                // The CPU time since the stop was spent in this very call.
                if is_read_after {
                    policy.read(&Stop::new(task, Some(&context)));
                }
                self.run_on(task, 0, policy);
                if is_read_after {
                    policy.resumed(task);
                }
            }
            Some(Errand::Wait(mut wait)) => {
                if wait.at_system_call(task.tid) {
                    tracee.errand = Some(Errand::Wait(wait));
                }
                self.run_on(task, 0, policy);
            }
            Some(Errand::LeavingExec) => {
                if let Some(again) =
                    Context::read(task.tid).and_then(|it| privileges::starting_again(task, &it))
                {
                    again.write(task.tid);
                }
                self.end_stop(task, Resume::Detach, 0, policy);
            }
            None => self.run_on(task, 0, policy),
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
            let task = Task { pid, tid: pid };
            let errand = Some(Errand::LeavingExec);
            self.tracees.insert(pid, Tracee { errand, ..Tracee::new(task) });
            sys::resume(pid, Resume::ToSystemCall, 0).ok();
        } else {
            sys::resume(pid, Resume::Detach, 0).ok();
        }
    }

    fn ended(&mut self, tid: u32, policy: &mut impl Policy) {
        let is_leader = self.tracees.get(&tid).is_none_or(|tracee| tracee.task.pid == tid);
        self.forget(tid, policy);
        // Reaping hands a process on to its parent. Where that is Calor, it would use up the status.
        if is_leader && Stat::of_process(tid).is_some_and(|stat| stat.parent == std::process::id()) {
            self.wants_new_thread = true;
        } else {
            sys::reap_if_ended(tid);
        }
    }

    /// An ignored signal that came during a stop has woken another thread. If this one takes it first, the
    /// other's call fails with no stop at which to repair it.
    fn catch_woken_sibling(&self, task: Task) {
        if self.holds_any(|other| other.pid == task.pid && other != task)
            && sys::has_shared_signal(task.tid)
            && SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
        {
            self.stop_running_siblings(task);
        }
    }

    fn stop_running_siblings(&self, task: Task) {
        for other in self.tracees.values().map(|tracee| tracee.task) {
            if other.pid == task.pid
                && other != task
                && Stat::of_thread(other).is_some_and(|it| it.state == 'R')
            {
                nix::sys::ptrace::interrupt(sys::pid(other.tid)).ok();
            }
        }
    }

    fn run_on(&mut self, task: Task, signal: i32, policy: &mut impl Policy) {
        let how = match self.tracees.get(&task.tid) {
            Some(Tracee { errand: Some(_), .. }) => Resume::ToSystemCall,
            Some(Tracee { is_held: true, .. }) => Resume::Continue,
            _ => Resume::Detach,
        };
        self.end_stop(task, how, signal, policy);
    }

    fn end_stop(&mut self, task: Task, how: Resume, signal: i32, policy: &mut impl Policy) {
        if how == Resume::Detach {
            self.unhold(task.tid, policy);
        }
        // A thread that refuses has been killed, and will report its end.
        if sys::resume(task.tid, how, signal).is_ok() && how == Resume::Detach {
            self.forget(task.tid, policy);
        }
    }

    fn unhold(&mut self, tid: u32, policy: &mut impl Policy) {
        if let Some(tracee) = self.tracees.get_mut(&tid).filter(|tracee| tracee.is_held) {
            tracee.is_held = false;
            policy.released(tracee.task);
        }
    }

    fn forget(&mut self, tid: u32, policy: &mut impl Policy) {
        self.unhold(tid, policy);
        self.tracees.remove(&tid);
        self.members.remove(tid);
    }

    /// Gets every thread into a state in which the end of the tracer's thread does it no harm. A transfer that
    /// is still blocked after `patience` returns the bytes that it has moved, as after a signal.
    fn wind_down(&mut self, patience: Duration, policy: &mut impl Policy) {
        let tids: Vec<_> = self.tracees.keys().copied().collect();
        for &tid in &tids {
            self.unhold(tid, policy);
        }
        for is_hurried in [false, true] {
            self.is_hurried = is_hurried;
            let deadline = now() + patience.as_nanos() as u64;
            for tracee in self.tracees.values_mut().filter(|tracee| is_hurried && tracee.needs_tracer()) {
                nix::sys::ptrace::interrupt(sys::pid(tracee.task.tid)).ok();
            }
            while now() < deadline {
                // A thread that a signal has just woken stops within this time.
                std::thread::sleep(Duration::from_micros(200));
                let tids: Vec<_> = self.tracees.keys().copied().collect();
                for (tid, report) in tids.into_iter().filter_map(sys::report_of) {
                    self.handle(tid, report, policy);
                }
                if !self.tracees.values().any(|tracee| tracee.is_interrupted || tracee.needs_tracer()) {
                    return;
                }
            }
        }
    }
}

impl Tracee {
    fn new(task: Task) -> Self {
        let (sighting, stray) = Default::default();
        Self { task, is_held: false, is_interrupted: false, errand: None, sighting, stray }
    }

    fn is_busy(&self) -> bool {
        self.is_interrupted || self.errand.is_some() || self.stray.is_unblocked()
    }

    /// A wait ends well by itself, and may be long.
    fn needs_tracer(&self) -> bool {
        !matches!(self.errand, None | Some(Errand::Wait(_))) || self.stray.is_unblocked()
    }

    fn abandon_errand(&mut self) {
        match self.errand.take() {
            Some(Errand::Transfer { transfer, .. }) => {
                transfer.end(self.task.tid);
            }
            Some(Errand::Wait(wait)) => wait.abandon(self.task.tid),
            Some(Errand::LeavingExec) | None => {}
        }
    }
}

impl Stop {
    fn new(task: Task, context: Option<&Context>) -> Self {
        let was_waiting = context.is_some_and(|context| context.was_waiting(task));
        let is_leaving_call = context.is_some_and(|context| context.is_leaving_call(task));
        let has_set_mask = context.is_some_and(|context| context.is_leaving(task, libc::SYS_rt_sigprocmask));
        Self { task, registers: context.map(Context::registers), was_waiting, is_leaving_call, has_set_mask }
    }
}
