//! Stops threads for a moment, in such a way that the program cannot tell.
//!
//! Both engines use it. A [`Policy`] says which threads to stop and what to read of them, and the [`Tracer`]
//! undoes the side effects:
//!
//! | Being traced would | So |
//! |---|---|
//! | Break off system calls | They are restarted or finished: [`repair`] |
//! | Keep debuggers and sanitizers from tracing | A thread is let go after its stop, unless the policy holds it. What it starts is never traced. |
//! | Take a set-user-id program's privileges | It is started again: [`privileges`] |
//! | Freeze the program with Calor | The [`watchdog`] lets go of everything |

mod context;
mod privileges;
mod repair;
mod sys;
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
use sys::{Report, Resume};

/// How long a stopped thread is kept for another to take a signal that has woken it.
const SIGNAL_HANDOVER_NS: u64 = 2_000_000;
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
}

struct Tracee {
    task: Task,
    /// Whether it stays traced between stops.
    is_held: bool,
    is_interrupted: bool,
    errand: Option<Errand>,
}

/// Something that a thread does for the tracer before it returns to its program.
enum Errand {
    Transfer { transfer: Box<Transfer>, since: u64, is_read_after: bool },
    LeavingExec,
}

/// The threads that one thread of Calor's traces. The kernel lets go of them when that thread ends.
pub(super) struct Tracer {
    tracees: HashMap<u32, Tracee>,
    /// Threads that were let go because ignored signals kept waking them.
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
        let tracee = Tracee { task, is_held: false, is_interrupted: false, errand: None };
        Ok(self.tracees.entry(task.tid).or_insert(tracee))
    }

    /// Keeps a thread traced, so that signals stop it.
    pub fn hold(&mut self, task: Task) -> nix::Result<()> {
        self.excused.remove(&task.tid);
        self.seize(task)?.is_held = true;
        Ok(())
    }

    /// Keeps another thread of a held one's process traced. While a thread is stopped, the kernel wakes another
    /// for an ignored signal, and only a traced one can be repaired.
    pub fn hold_sibling(&mut self, task: Task) {
        if !self.excused.contains(&task.tid) {
            self.hold(task).ok();
        }
    }

    /// Asks a thread to stop wherever it is.
    pub fn interrupt(&mut self, task: Task) -> nix::Result<()> {
        let tracee = self.seize(task)?;
        nix::sys::ptrace::interrupt(sys::pid(task.tid))?;
        tracee.is_interrupted = true;
        Ok(())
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

    fn handle(&mut self, tid: u32, report: Report, policy: &mut impl Policy) {
        let Report::Stopped { signal, event } = report else { return self.ended(tid, policy) };
        if event == libc::PTRACE_EVENT_EXEC {
            return self.began_program(tid, policy);
        }
        let Some(tracee) = self.tracees.get_mut(&tid) else {
            sys::resume(tid, Resume::Detach, if event == 0 { signal } else { 0 }).ok();
            return;
        };
        let (task, was_interrupted) = (tracee.task, std::mem::take(&mut tracee.is_interrupted));
        match (event, signal) {
            (0, sys::SYSCALL_STOP) => self.at_system_call(task, policy),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => self.own_stop(task, was_interrupted, policy),
            (libc::PTRACE_EVENT_STOP, _) => {
                tracee.abandon_transfer();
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
        }
        self.let_sibling_take_signal(task);
        self.run_on(task, 0, policy);
        if is_wanted {
            policy.resumed(task);
        }
    }

    fn at_signal(&mut self, task: Task, signal: i32, policy: &mut impl Policy) {
        let is_ignored = SignalSets::of(task).is_some_and(|sets| sets.ignores(signal));
        if !is_ignored {
            // It is the program's own signal that cuts the transfer short now.
            if let Some(tracee) = self.tracees.get_mut(&task.tid) {
                tracee.abandon_transfer();
            }
        } else if Context::read(task.tid).is_some_and(|context| self.repair(task, &context, false)) {
            // A restarted call waits out its whole timeout again, and might never reach its end. The kernel drops
            // such signals at once if the thread that they are sent to is not traced.
            if task.tid == task.pid || !proc::children(task).is_empty() {
                self.excused.insert(task.tid);
                return self.end_stop(task, Resume::Detach, signal, policy);
            }
        }
        self.run_on(task, signal, policy);
    }

    /// Undoes what a stop did to the thread's system call. True if that is made again from its start.
    fn repair(&mut self, task: Task, context: &Context, is_read_after: bool) -> bool {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return false };
        if tracee.errand.is_some() {
            if self.is_hurried {
                tracee.abandon_transfer();
            }
            return false;
        }
        match Repair::of(task, context) {
            Repair::Restart(restarting) => {
                restarting.write(task.tid);
                return true;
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
        let former: Vec<_> = self.tracees.values().map(|it| it.task).filter(|task| task.pid == pid).collect();
        for task in former {
            self.forget(task.tid, policy);
        }
        if privileges::are_due(pid) {
            let task = Task { pid, tid: pid };
            let errand = Some(Errand::LeavingExec);
            self.tracees.insert(pid, Tracee { task, is_held: false, is_interrupted: false, errand });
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

    /// An ignored signal that came during the stop has woken another thread. If this one took it first, the
    /// other's call would fail with no stop at which to repair it.
    fn let_sibling_take_signal(&self, task: Task) {
        let is_held = self.tracees.get(&task.tid).is_some_and(|tracee| tracee.is_held);
        let deadline = now() + SIGNAL_HANDOVER_NS;
        while is_held
            && sys::has_shared_signal(task.tid)
            && SignalSets::of(task).is_some_and(|sets| sets.threads > 1 && sets.has_ignored_for_process())
            && now() < deadline
        {
            std::thread::sleep(Duration::from_micros(20));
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
            for tracee in self.tracees.values_mut().filter(|tracee| is_hurried && tracee.errand.is_some()) {
                nix::sys::ptrace::interrupt(sys::pid(tracee.task.tid)).ok();
            }
            while now() < deadline {
                // A thread that a signal has just woken stops within this time.
                std::thread::sleep(Duration::from_micros(200));
                let tids: Vec<_> = self.tracees.keys().copied().collect();
                for (tid, report) in tids.into_iter().filter_map(sys::report_of) {
                    self.handle(tid, report, policy);
                }
                if !self.tracees.values().any(Tracee::is_busy) {
                    return;
                }
            }
        }
    }
}

impl Tracee {
    fn is_busy(&self) -> bool {
        self.is_interrupted || self.errand.is_some()
    }

    fn abandon_transfer(&mut self) {
        if let Some(Errand::Transfer { transfer, .. }) = self.errand.take() {
            transfer.end(self.task.tid);
        }
    }
}

impl Stop {
    fn new(task: Task, context: Option<&Context>) -> Self {
        let was_waiting = context.is_some_and(|context| context.was_waiting(task));
        let is_leaving_call = context.is_some_and(|context| context.is_leaving_call(task));
        Self { task, registers: context.map(Context::registers), was_waiting, is_leaving_call }
    }
}
