//! A followed thread, and the CPU time that it has used while it was recorded.

use super::Outbox;
use super::fairness::Calls;
use super::process::{Process, cpu_clock_ns};
use super::wall_time::WallTime;
use crate::engine::memory::StackReader;
use crate::proc::{Schedstat, Stat};
use calor_perf_event::Task;
use calor_resolve::{Record, Usage};

pub(super) struct Thread {
    pub task: Task,
    name: String,
    /// The CPU that it was last seen on.
    pub cpu: u32,
    pub faults: crate::proc::Faults,
    /// The scheduler's figures at the last look.
    pub seen: Schedstat,
    /// For how many ticks it has not been seen running.
    pub idle_ticks: u64,
    /// When its CPU time was last reported, on the samples' clock, and what it was then.
    reported_at: u64,
    reported_cpu_ns: u64,
    /// When it was last asked to stop, on the samples' clock.
    pub interrupted_at: u64,
    /// Whether the sampler had taken its CPU when it asked for that.
    pub was_displaced: bool,
    pub calls: Calls,
    /// It is not to be stopped before this time.
    pub spared_until: u64,
    /// For how long it has been spared since its last sample.
    pub spared_ns: u64,
    /// How long reading it has taken lately.
    pub usual_stop_ns: u64,
    /// Whether the last attempt to trace it was refused.
    pub is_refused: bool,
    pub reader: StackReader,
    /// With `--offcpu`, its waits.
    pub wall_time: Option<WallTime>,
}

impl Thread {
    /// A thread whose time is recorded from `time`, at which the scheduler's figures were `before`.
    pub fn new(task: Task, before: Schedstat, time: u64, reader: StackReader, waits: Option<u16>) -> Self {
        Self {
            task,
            name: String::new(),
            cpu: 0,
            faults: Default::default(),
            seen: before,
            idle_ticks: 0,
            reported_at: time,
            reported_cpu_ns: before.cpu_ns,
            interrupted_at: 0,
            was_displaced: false,
            calls: Calls::default(),
            spared_until: 0,
            spared_ns: 0,
            usual_stop_ns: 0,
            is_refused: false,
            reader,
            wall_time: waits.map(|event| WallTime::new(task, event, before, time)),
        }
    }

    /// Passes on a new name or a new program. True if it is the latter.
    pub fn take_note(&mut self, stat: &Stat, process: &mut Process, outbox: &Outbox) -> bool {
        let exec = self.task.tid == self.task.pid && process.has_executed(stat);
        // If another thread called execve, this id now shows that one's clock, whose time has been reported. A
        // program that has ended already shows no image.
        if (exec || self.task.tid == self.task.pid && stat.has_ended())
            && let Some(clock_ns) = cpu_clock_ns(self.task.pid)
        {
            let most_ns = clock_ns.saturating_sub(process.reported_cpu_ns);
            self.reported_cpu_ns = self.reported_cpu_ns.max(self.seen.cpu_ns.saturating_sub(most_ns));
        }
        if exec || stat.name != self.name {
            self.name.clone_from(&stat.name);
            outbox.record(Record::Name { task: self.task, name: stat.name.clone(), exec });
        }
        self.cpu = stat.cpu;
        exec
    }

    /// The CPU time that it has been seen to use since its last report.
    pub fn unreported_ns(&self) -> u64 {
        self.seen.cpu_ns.saturating_sub(self.reported_cpu_ns)
    }

    /// Reports that time. What the samples before this do not stand for is a gap.
    pub fn report(&mut self, time: u64, process: &mut Process, outbox: &Outbox) {
        let (task, from, cpu_ns) = (self.task, self.reported_at, self.unreported_ns());
        if cpu_ns > 0 && self.is_refused {
            let (name, process) = (self.name.clone(), Stat::of_process(task.pid).map(|stat| stat.name));
            let process = process.unwrap_or_else(|| name.clone());
            let thread = calor_profile::Thread { pid: task.pid, tid: task.tid, name, process };
            outbox.usage(Usage::Unfollowed { thread, from, to: time, cpu_ns });
            outbox.untraceable();
        } else if cpu_ns > 0 {
            outbox.usage(Usage::Ran { task, from, to: time, cpu_ns });
        }
        process.reported_cpu_ns += cpu_ns;
        self.skip_to(time);
    }

    /// Leaves the time that has not been reported out of the recording.
    pub fn skip_to(&mut self, time: u64) {
        (self.reported_at, self.reported_cpu_ns, self.spared_ns) = (time, self.seen.cpu_ns, 0);
    }

    /// An idle stretch is no part of the span in which later CPU time was spent.
    pub fn was_idle_until(&mut self, time: u64) {
        if self.unreported_ns() == 0 {
            self.reported_at = time;
        }
    }
}
