//! A traced thread, and the CPU time that it has used while it was recorded.

use crate::pipeline::Pipeline;
use crate::proc::{self, Stat};
use calor_perf_event::{Count, Task};
use calor_resolve::Record;

#[derive(Default)]
pub(super) struct Tracee {
    pub task: Task,
    name: String,
    pub cpu: u32,
    pub faults: [u64; 2],
    /// The CPU time that it used before the recording and in pauses.
    unrecorded_cpu_ns: u64,
    /// Its CPU time at its last sample, at the start of the pause, and when it was last seen blocked.
    pub sampled_cpu_ns: u64,
    paused_cpu_ns: Option<u64>,
    pub blocked_at_cpu_ns: Option<u64>,
    /// When it was asked to stop, if it has not stopped since.
    pub interrupted_at: Option<u64>,
    pub asleep_ticks: u64,
}

impl Tracee {
    pub fn new(task: Task, used_ns: u64, paused: bool) -> Self {
        Self {
            task,
            unrecorded_cpu_ns: used_ns,
            sampled_cpu_ns: used_ns,
            paused_cpu_ns: paused.then_some(used_ns),
            ..Self::default()
        }
    }

    fn cpu_ns(&self) -> u64 {
        proc::cpu_time_ns(self.task).unwrap_or(self.sampled_cpu_ns)
    }

    pub fn total(&self) -> Count {
        Count::of_time(
            self.paused_cpu_ns.unwrap_or_else(|| self.cpu_ns()).saturating_sub(self.unrecorded_cpu_ns),
        )
    }

    pub fn pause(&mut self) {
        self.paused_cpu_ns = self.paused_cpu_ns.or_else(|| Some(self.cpu_ns()));
    }

    pub fn resume(&mut self) {
        let skipped = self.paused_cpu_ns.take().map_or(0, |before| self.cpu_ns().saturating_sub(before));
        self.unrecorded_cpu_ns += skipped;
        self.sampled_cpu_ns += skipped;
    }

    /// Reads its state, and passes on a new name.
    pub fn look(&mut self, pipeline: &mut Pipeline, exec: bool) -> Option<Stat> {
        let stat = Stat::of_thread(self.task)?;
        if exec || stat.name != self.name {
            self.name.clone_from(&stat.name);
            pipeline.push(Record::Name { task: self.task, name: stat.name.clone(), exec });
        }
        Some(stat)
    }
}
