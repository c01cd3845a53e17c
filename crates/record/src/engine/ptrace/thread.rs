//! A followed thread, and the CPU time that it has used while it was recorded.

use super::fairness::{RecentCalls, Turns};
use super::messages::Outbox;
use super::process::{Process, cpu_clock_ns};
use super::ticks::Stride;
use super::wakings::Sightings;
use super::wall_time::WallTime;
use crate::engine::memory::StackReader;
use crate::engine::sink::ProcessEvent;
use crate::engine::tracer::Waking;
use calor_perf_event::Task;
use calor_resolve::{Record, Usage};
use calor_target::proc::{Faults, Schedstat, Stat, ThreadFiles};

const MS: u64 = 1_000_000;
/// One stack stands for at most this many periods, unless the thread's stops are meant to be rarer. The rest of its
/// time is shown as unsampled.
const MAX_PERIODS: u64 = 8;
/// How much more it may stand for if they are.
pub(super) const MAX_REST_NS: u64 = 100 * MS;
/// Each stop of a guard beyond the first few earns a rest of about ten times its cost.
const FREE_GUARD_STOPS: u64 = 4;
const REST_FOR_GUARD_STOP_NS: u64 = 200_000;
/// A thread is looked at on every tick until it has been idle for this many.
pub(super) const ALERT_TICKS: u64 = 3;

pub(super) struct Thread {
    pub task: Task,
    name: String,
    pub files: ThreadFiles,
    pub keeps_files_open: bool,
    /// When it began, if that was during the recording.
    pub born_at: Option<u64>,
    /// The CPU that it was last seen on.
    pub cpu: u32,
    faults: Faults,
    /// The scheduler's figures at the last look or stop.
    pub seen: Schedstat,
    /// How many looks have found it active, and for how many ticks none has.
    pub active_looks: u64,
    /// Whether one of its waits has been read again, because the first snapshot lacked memory.
    pub has_had_second_look: bool,
    pub idle_ticks: u64,
    pub turns: Turns,
    pub sightings: Sightings,
    pub waking: Waking,
    /// When its CPU time was last reported, on the samples' clock, and what it was then.
    reported_at: u64,
    reported_cpu_ns: u64,
    pub stops: Stops,
    /// Whether it is traced between stops, for the sake of short-lived threads and processes.
    pub is_held: bool,
    pub reader: StackReader,
    /// Its waits, if those are recorded.
    pub wall_time: Option<WallTime>,
}

/// How a thread's stops have gone. Times are on the samples' clock.
#[derive(Default)]
pub(super) struct Stops {
    /// When it was last asked to stop.
    pub requested_at: u64,
    /// Whether the sampler had taken its CPU when it asked for that.
    pub was_displaced: bool,
    /// Whether the sampler had to wait for its CPU.
    pub was_displaced_late: bool,
    /// Whether it was asked with all the others of a crowd, and so at no tick.
    pub is_in_crowd: bool,
    /// Whether the timer chose the instant of its last stop. The end of a transfer is as fair as the stop that cut it.
    pub is_fair: bool,
    /// How often it had got a CPU at its last stop.
    pub runs: u64,
    /// The same when it was last asked to stop. If it has had to get one since, the scheduler chose where it stands.
    pub runs_at_request: u64,
    pub recent_calls: RecentCalls,
    /// How many ticks it is left alone after each that is its own, because reading it takes long.
    pub skipped_ticks: u64,
    /// It is not to be stopped before this time.
    pub rest_until: u64,
    /// For how long it has been left alone on purpose since its last sample.
    pub rested_ns: u64,
    /// How long reading it has taken lately.
    pub usual_read_ns: u64,
    /// Whether the last attempts to trace it were refused.
    pub is_refused: bool,
    /// Whether its last stop made other threads stop too, to guard their calls.
    pub guards_siblings: bool,
    /// The latest stretch in which it has gone without stops for the sake of a sibling's write, on the monotonic clock.
    pub spared: std::ops::Range<u64>,
}

impl Stops {
    /// Leaves the thread alone for a while, if that has cost so many stops. Returns whether it does.
    pub fn rest_after_guard(&mut self, stops: u64, time: u64) -> bool {
        let rest_ns = (stops.saturating_sub(FREE_GUARD_STOPS) * REST_FOR_GUARD_STOP_NS).min(MAX_REST_NS);
        self.guards_siblings = false;
        if rest_ns > 0 {
            (self.rest_until, self.rested_ns) = (time + rest_ns, self.rested_ns + 2 * rest_ns);
        }
        rest_ns > 0
    }
}

impl Thread {
    /// A thread whose time is recorded from `time`, at which the scheduler's figures were `before`.
    pub fn new(task: Task, before: Schedstat, time: u64, reader: StackReader, waits: Option<u16>) -> Self {
        Self {
            task,
            name: String::new(),
            files: ThreadFiles::new(task),
            keeps_files_open: false,
            born_at: None,
            cpu: 0,
            faults: Faults::default(),
            seen: before,
            active_looks: 0,
            has_had_second_look: false,
            idle_ticks: 0,
            turns: Turns::default(),
            sightings: Sightings::default(),
            waking: Waking::default(),
            reported_at: time,
            reported_cpu_ns: before.cpu_ns,
            stops: Stops::default(),
            is_held: false,
            reader,
            wall_time: waits.map(|event| WallTime::new(task, event, before, time)),
        }
    }

    /// To be called as it is asked to stop with no look before. It stands where the scheduler last took its CPU.
    pub fn take_stop_in_crowd(&mut self, time: u64) {
        let stops = &mut self.stops;
        (stops.requested_at, stops.is_in_crowd, stops.rested_ns) = (time, true, MAX_REST_NS);
        (stops.was_displaced, stops.was_displaced_late, self.idle_ticks) = (false, false, 0);
    }

    /// Passes on a new name or a new program. Returns true if it is the latter.
    pub fn take_note(&mut self, stat: &Stat, process: &mut Process, time: u64, outbox: &Outbox) -> bool {
        let is_leader = self.task.tid == self.task.pid;
        let exec = is_leader && process.has_executed(stat);
        // If another thread called execve, this id now shows that one's clock, whose time has been reported. A
        // program that has ended already shows no image.
        if (exec || is_leader && stat.has_ended())
            && let Some(clock_ns) = cpu_clock_ns(self.task.pid)
        {
            let max_ns = clock_ns.saturating_sub(process.reported_cpu_ns);
            self.reported_cpu_ns = self.reported_cpu_ns.max(self.seen.cpu_ns.saturating_sub(max_ns));
        }
        if exec {
            outbox.process(ProcessEvent::FoundExecuted {
                pid: self.task.pid,
                stat: stat.clone().into(),
                time,
            });
        }
        if exec || stat.name != self.name {
            self.name.clone_from(&stat.name);
            outbox.record(Record::Name { task: self.task, name: stat.name.clone(), exec });
        }
        self.cpu = stat.cpu;
        process.take_note(stat);
        exec
    }

    /// Whether it has had page faults since the last call. No new code can run without one.
    pub fn has_faulted(&mut self, stat: &Stat) -> bool {
        std::mem::replace(&mut self.faults, stat.faults) != stat.faults
    }

    /// The CPU time that it has been seen to use since its last report.
    pub fn unreported_ns(&self) -> u64 {
        self.seen.cpu_ns.saturating_sub(self.reported_cpu_ns)
    }

    /// The share of the time since its last report for which it has run.
    pub fn share_on_cpu(&self, time: u64) -> f64 {
        (self.unreported_ns() as f64 / time.saturating_sub(self.reported_at).max(1) as f64).min(1.0)
    }

    /// Whether a stop from another CPU would be unfair. Such threads share the sampler's ticks.
    pub fn needs_local_timer(&self) -> bool {
        self.turns.are_brief() || self.stops.recent_calls.are_frequent()
    }

    /// How much CPU time its next sample may stand for.
    pub fn max_weight(&self, period: u64) -> u64 {
        let rested_ns = if self.needs_local_timer() { MAX_REST_NS } else { self.stops.rested_ns };
        (MAX_PERIODS + 2 * self.stops.skipped_ticks) * period + rested_ns
    }

    /// How much CPU time it may use between two samples if the sampler misses none.
    pub fn max_interval(&self, period: u64) -> u64 {
        2 * (1 + self.stops.skipped_ticks) * period
    }

    /// The ticks at which it is stopped. Its id spreads the threads over them.
    pub fn stride(&self) -> Stride {
        Stride::new(self.stops.skipped_ticks + 1, self.task.tid.into())
    }

    /// Reports its unreported time. What the samples before this do not stand for is a gap.
    pub fn report(&mut self, time: u64, process: &mut Process, outbox: &Outbox) {
        self.report_except(0, time, process, outbox);
    }

    /// The same, but leaves `carried_ns` to its next sample.
    pub fn report_except(&mut self, carried_ns: u64, time: u64, process: &mut Process, outbox: &Outbox) {
        let carried_ns = carried_ns.min(self.unreported_ns());
        let (task, from, cpu_ns) = (self.task, self.reported_at, self.unreported_ns() - carried_ns);
        if cpu_ns > 0 && self.stops.is_refused {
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
        self.reported_cpu_ns -= carried_ns;
    }

    /// Leaves the time that has not been reported out of the recording.
    pub fn skip_to(&mut self, time: u64) {
        (self.reported_at, self.reported_cpu_ns, self.stops.rested_ns) = (time, self.seen.cpu_ns, 0);
    }

    /// Takes note that it has not run since the last look.
    pub fn was_idle_until(&mut self, time: u64) {
        // An idle stretch is no part of the span in which later CPU time was spent.
        if self.unreported_ns() == 0 {
            self.reported_at = time;
        }
        if let Some(wall_time) = &mut self.wall_time {
            wall_time.still_waits(time);
        }
    }
}
