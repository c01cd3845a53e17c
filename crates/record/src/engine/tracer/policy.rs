//! What an engine does with a [`Tracer`].

use super::context::Context;
use super::tracees::Tracer;
use calor_perf_event::Task;
use calor_unwind::Registers;

const SCHEDULER_CALLS: [libc::c_long; 5] =
    [libc::SYS_clock_gettime, libc::SYS_getrusage, libc::SYS_times, libc::SYS_sched_yield, libc::SYS_futex];

/// Decides which threads to stop, and reads them. All of it is called on the tracer's thread.
pub(in crate::engine) trait Policy: Send + 'static {
    /// Asks for stops. Returns the monotonic time at which to be called again; it may be called sooner.
    fn tick(&mut self, tracer: &mut Tracer) -> u64;

    /// Whether `signal`, sent for a descriptor, is one that the policy has arranged as a request to stop.
    fn is_trigger(&self, _: Task, _signal: i32) -> bool {
        false
    }

    /// Reads a thread that has stopped as it was asked to. The program waits meanwhile.
    fn read(&mut self, stop: &Stop);

    /// The thread that was just read runs again, or soon will.
    fn resumed(&mut self, _: Task) {}

    /// A stop has cut a write short, and the thread has taken this long to finish it while traced. A kill of Calor in
    /// that time would have left it with a wrong count, so such stops should be rare.
    fn repaired_write(&mut self, task: Task, took_ns: u64);

    /// A thread has stopped for a signal of the program's own, only because it is traced.
    fn signalled(&mut self, _: Task, _: &mut Tracer) {}

    /// A thread that was held is about to be let go, or has ended.
    fn released(&mut self, _: Task) {}

    /// A thread that is [held with its new threads](Tracer::hold_with_new_threads) has made this one, which has yet to run.
    fn thread_starting(&mut self, _: Task, _: &mut Tracer) {}

    /// It runs now.
    fn thread_started(&mut self, _: Task) {}

    /// A traced thread has ended. `/proc` shows its last figures until this returns.
    fn thread_ended(&mut self, _: Task) {}
}

/// A thread that has stopped for the policy.
pub(in crate::engine) struct Stop {
    pub task: Task,
    /// `None` for a 32-bit thread.
    pub registers: Option<Registers>,
    /// Whether it was waiting in a system call, and so not using a CPU.
    pub was_waiting: bool,
    /// Whether it is on its way out of a system call.
    pub is_leaving_call: bool,
    /// Whether that call is `sigprocmask`.
    pub has_set_mask: bool,
    /// Whether it is a brief call that has the scheduler look at who should run.
    pub has_asked_scheduler: bool,
    /// Whether it has just finished a transfer that the last stop cut short. It has been in that call ever since.
    pub ends_transfer: bool,
}

impl Stop {
    pub(super) fn new(task: Task, context: Option<&Context>) -> Self {
        let was_waiting = context.is_some_and(|context| context.was_waiting(task));
        let is_leaving_call = context.is_some_and(|context| context.is_leaving_call(task));
        let is_leaving = |number| context.is_some_and(|context| context.is_leaving(task, number));
        let has_set_mask = is_leaving(libc::SYS_rt_sigprocmask);
        let has_asked_scheduler = SCHEDULER_CALLS.into_iter().any(is_leaving);
        let registers = context.map(Context::registers);
        Self {
            task,
            registers,
            was_waiting,
            is_leaving_call,
            has_set_mask,
            has_asked_scheduler,
            ends_transfer: false,
        }
    }
}
