//! A traced thread, and the CPU time that it has used while it was recorded.

use crate::pipeline::Pipeline;
use crate::proc::{self, Stat};
use calor_perf_event::Task;
use calor_resolve::{Record, Usage};

#[derive(Default)]
pub(super) struct Tracee {
    pub task: Task,
    name: String,
    pub cpu: u32,
    pub faults: [u64; 2],
    /// When its CPU time was last reported, and what it was then.
    reported_at: u64,
    reported_cpu_ns: u64,
    /// Its CPU time at its last sample, at the start of the pause, and when it was last seen blocked.
    pub sampled_cpu_ns: u64,
    paused_cpu_ns: Option<u64>,
    pub blocked_at_cpu_ns: Option<u64>,
    /// When it was asked to stop, if it has not stopped since.
    pub interrupted_at: Option<u64>,
    pub asleep_ticks: u64,
}

impl Tracee {
    pub fn new(task: Task, used_ns: u64, paused: bool, time: u64) -> Self {
        Self {
            task,
            reported_at: time,
            reported_cpu_ns: used_ns,
            sampled_cpu_ns: used_ns,
            paused_cpu_ns: paused.then_some(used_ns),
            ..Self::default()
        }
    }

    fn cpu_ns(&self) -> u64 {
        proc::cpu_time_ns(self.task).unwrap_or(self.sampled_cpu_ns)
    }

    /// Reports its CPU time up to its last sample.
    pub fn report_sampled(&mut self, time: u64, pipeline: &mut Pipeline) {
        let cpu_ns = self.sampled_cpu_ns - self.reported_cpu_ns;
        pipeline.account(Usage::Ran { task: self.task, from: self.reported_at, to: time, cpu_ns });
        (self.reported_at, self.reported_cpu_ns) = (time, self.sampled_cpu_ns);
    }

    /// Reports the rest too, for which no sample will come.
    pub fn report_all(&mut self, time: u64, pipeline: &mut Pipeline) {
        if self.paused_cpu_ns.is_none() {
            self.sampled_cpu_ns = self.cpu_ns().max(self.sampled_cpu_ns);
            self.report_sampled(time, pipeline);
        }
    }

    pub fn pause(&mut self) {
        self.paused_cpu_ns = self.paused_cpu_ns.or_else(|| Some(self.cpu_ns()));
    }

    pub fn resume(&mut self, time: u64) {
        if self.paused_cpu_ns.take().is_some() {
            self.sampled_cpu_ns = self.cpu_ns();
            (self.reported_at, self.reported_cpu_ns) = (time, self.sampled_cpu_ns);
        }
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
