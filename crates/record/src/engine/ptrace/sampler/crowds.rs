//! Stops the threads of a process all together, if so many are running that they keep the sampler from a CPU.
//!
//! The scheduler gives the sampler no more of a CPU than each of them, which is too little to stop them in turn. They are
//! not held between their stops, though that would show their ends: each new thread and each signal would then wait for
//! the sampler.

use super::Sampler;
use crate::engine::ptrace::deadline::Deadline;
use crate::engine::tracer::{Tracer, Waking};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{self, Stat};

const MS: u64 = 1_000_000;
/// A sampler that stands in the run queue for this long in one tick is crowded out.
pub(super) const CROWDED_NS: u64 = 30 * MS;
/// Fewer threads than this can be stopped one at a time. Whether most are running is judged by a few.
const MIN_THREADS: usize = 128;
const TRIED_THREADS: usize = 8;
/// They all stand still while each is read, which then takes under a tenth of the time.
const INTERVAL_FOR_EACH_NS: u64 = MS;

impl Sampler {
    /// Asks the running threads of a crowd to stop, if that is due. Each that stops leaves the sampler more of a CPU, so it
    /// does nothing else until it has asked them all. False if there is no crowd.
    pub(super) fn stop_crowd(&mut self, tracer: &mut Tracer) -> bool {
        if now() < self.next_crowd_stop {
            return true;
        }
        let Some(crowd) = self.tree.processes.keys().find_map(|&pid| self.crowd_in(pid)) else {
            return false;
        };
        let mut asked = Vec::new();
        for &task in &crowd {
            if !tracer.is_busy(task) && is_running(task) && tracer.interrupt(task, Waking::default()).is_ok()
            {
                asked.push((task, self.clock.now()));
            }
        }
        self.tree.add_new_tasks(Deadline::NONE, self.clock.now());
        for (task, time) in asked {
            if let Some(thread) = self.tree.threads.get_mut(&task) {
                thread.take_stop_in_crowd(time);
            }
        }
        self.next_crowd_stop = now() + INTERVAL_FOR_EACH_NS * crowd.len() as u64;
        tracer.read_together();
        true
    }

    /// The threads to stop, if the process is a crowd. Those by way of which signals come are stopped one at a time.
    fn crowd_in(&self, pid: u32) -> Option<Vec<Task>> {
        self.tree.threads_of(pid).nth(TRIED_THREADS)?;
        let process = &self.tree.processes[&pid];
        let has_children = self.tree.processes.values().any(|other| other.parent == pid);
        if !process.is_whole || !process.may_be_held || has_children || !self.tree.inherit {
            return None;
        }
        let mut threads = proc::threads(pid);
        threads.retain(|task| task.tid != pid);
        let tried = threads.iter().step_by(threads.len() / TRIED_THREADS + 1);
        let is_crowd = threads.len() >= MIN_THREADS
            && 2 * tried.filter(|&&task| is_running(task)).count() > TRIED_THREADS;
        is_crowd.then_some(threads)
    }
}

fn is_running(task: Task) -> bool {
    Stat::of_thread(task).is_some_and(|stat| stat.is_runnable() && !stat.is_kernel_worker)
}
