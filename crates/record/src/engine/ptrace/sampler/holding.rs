//! Keeps threads traced between their stops where that is needed, and no longer.

use super::{MAX_JOB_NS, Sampler};
use crate::engine::ptrace::deadline::Deadline;
use crate::engine::ptrace::short_lived::{SHORT_LIFE_NS, YOUTH_NS};
use crate::engine::tracer::{self, Tracer};
use crate::system::now;
use calor_perf_event::Task;

/// Letting go of threads that are not stopped takes a new tracer thread, so it is done only this often.
const RELEASE_INTERVAL_NS: u64 = 500_000_000;
/// A new process that has not become a harmless program within this time is left to the usual looks.
const QUICK_LOOKS_FOR_NS: u64 = 5_000_000;

/// Why a thread is to stay traced.
enum Need {
    /// The threads that it starts would be missed.
    NewThreads,
    /// It is a young process, whose last CPU time would be missed.
    End,
}

impl Sampler {
    fn need(&self, task: Task) -> Option<Need> {
        let (thread, process) = (self.tree.threads.get(&task)?, self.tree.processes.get(&task.pid)?);
        if self.tree.is_paused || !process.may_be_held || process.own_tracer.is_some() {
            return None;
        }
        let time = self.clock.now();
        // `/proc` does not say which thread has started another.
        if !process.is_whole {
            return self.tree.inherit.then_some(Need::NewThreads);
        }
        if process.thread_churn.is_high(time) {
            return Some(Need::NewThreads);
        }
        let is_young =
            thread.born_at.is_some_and(|born| time < born + YOUTH_NS) && thread.seen.cpu_ns < SHORT_LIFE_NS;
        (task.tid == task.pid && is_young && self.tree.process_churn.is_high(time)).then_some(Need::End)
    }

    /// Holds a thread that has just been looked at, or begins to let go of it.
    pub(super) fn hold_if_useful(&mut self, task: Task, tracer: &mut Tracer) {
        let Some(thread) = self.tree.threads.get(&task) else { return };
        let was_held = thread.is_held && tracer.is_traced(task);
        let is_idle =
            thread.idle_ticks > 0 && self.tree.processes.get(&task.pid).is_some_and(|it| it.is_whole);
        let need = match self.need(task) {
            None if was_held => return tracer.release_at_next_stop(task),
            None => return,
            Some(_) if is_idle || thread.stops.is_refused || tracer.is_exempt(task) => return,
            Some(Need::NewThreads) if !was_held && tracer::endangers_siblings(task) => return,
            Some(Need::End) if was_held || !self.harmless_programs.contains(task.pid) => return,
            Some(need) => need,
        };
        if !was_held {
            self.hold_siblings(task, tracer);
        }
        let result = match need {
            Need::NewThreads => tracer.hold_with_new_threads(task),
            Need::End => tracer.hold(task),
        };
        if let Some(thread) = self.tree.threads.get_mut(&task) {
            thread.is_held = result.is_ok();
        }
    }

    /// Looks for new processes between two ticks.
    pub(super) fn hold_young_processes(&mut self, tracer: &mut Tracer) {
        let time = self.clock.now();
        self.tree.add_new_tasks(Deadline::after(MAX_JOB_NS), time);
        let young = self.tree.threads.values().filter(|thread| {
            let is_new = thread.born_at.is_some_and(|born| time < born + QUICK_LOOKS_FOR_NS);
            is_new && thread.task.tid == thread.task.pid && !thread.is_held
        });
        for task in young.map(|thread| thread.task).collect::<Vec<_>>() {
            self.look(task);
            self.hold_if_useful(task, tracer);
        }
    }

    /// Lets go of the threads that are held without need, and have had no stop at which to do so.
    pub(super) fn release_unwanted(&mut self, tracer: &mut Tracer) {
        if now() < self.next_release {
            return;
        }
        self.next_release = now() + RELEASE_INTERVAL_NS;
        let held = self.tree.threads.values().filter(|thread| thread.is_held).map(|thread| thread.task);
        for task in held.filter(|&task| self.need(task).is_none()).collect::<Vec<_>>() {
            if tracer.is_traced(task) {
                tracer.release_all();
            }
            self.tree.threads.entry(task).and_modify(|thread| thread.is_held = false);
        }
    }

    /// To be called before a thread is traced. See [`Tracer::hold_siblings`].
    pub(super) fn hold_siblings(&self, task: Task, tracer: &mut Tracer) -> bool {
        let processes = &self.tree.processes;
        // Signals for the whole process are sent by way of the first thread, and SIGCHLD by way of the child's parent.
        let has_children = || processes.values().any(|process| process.parent == task.pid);
        let gets_signals = task.tid == task.pid || has_children() && tracer::gets_signals(task);
        !gets_signals
            || !processes.get(&task.pid).is_some_and(|it| it.may_be_held)
            || tracer.hold_siblings(task)
    }
}
