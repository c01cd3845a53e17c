//! Follows each thread's own CPU clock, and reports it to the accounting as the recording goes.
//!
//! The clock of a thread that lives on is read from `/proc`, which costs the thread nothing. One that has ended is
//! gone from there, but the kernel has written its totals to the rings.

use crate::engine::freshness::Freshness;
use crate::engine::sink::RecordSink;
use crate::system::now;
use crate::{Clock, SamplingConfig, Scope, proc};
use calor_perf_event::{Inherit, Switch, Task};
use calor_profile::Thread;
use calor_resolve::Usage;
use calor_target::perf_access::check_descriptors;
use calor_target::proc::{Stat, ThreadFiles};
use std::collections::{BTreeSet, HashMap, VecDeque};

const MS: u64 = 1_000_000;
/// How often a clock is read, which is how exactly unsampled time is placed.
const INTERVAL: u64 = 10 * MS;
const LOW_OVERHEAD_INTERVAL: u64 = 250 * MS;
/// Reading clocks takes at most one part in this many of the time. With many threads, each is read less often.
const BUDGET_DIVISOR: u64 = 50;
const LOW_OVERHEAD_BUDGET_DIVISOR: u64 = 500;
/// The rings wait for at most this long meanwhile.
const MAX_ROUND: u64 = MS / 8;
/// A thread's totals follow the record of its exit within this time.
const TOTALS_DELAY: u64 = 20 * MS;
/// How old a running thread's clock usually is at most when it is read: a tick at the lowest `CONFIG_HZ`.
const TICK: u64 = 10 * MS;
/// A process that the kernel has let go of is reported once it has used this much more.
const MIN_UNFOLLOWED: u64 = MS;
/// This many threads keep their clock's file open, since opening it takes longer than reading it. With more, the table of
/// descriptors might have to grow, for which the kernel has the caller wait.
const MAX_OPEN_FILES: usize = 32;
/// They do so only if this many more descriptors are free.
const SPARE_DESCRIPTORS: usize = 200;

#[derive(Default)]
struct ThreadClock {
    /// The time of its last report, and the CPU time of all its reports.
    reported_at: u64,
    reported_ns: u64,
    freshness: Freshness,
    /// What its clock has counted that the reports are not to have: before the recording, and in pauses.
    unrecorded_ns: u64,
    /// The time for which it was not waiting, up to `running_since`. Without switch records, it never waits.
    unwaited_ns: u64,
    running_since: Option<u64>,
    ended_at: Option<u64>,
    total_ns: u64,
    unfinished_ns: Option<u64>,
}

impl ThreadClock {
    fn new(time: u64) -> Self {
        Self {
            reported_at: time,
            freshness: Freshness::new(time),
            running_since: Some(time),
            ..Self::default()
        }
    }

    /// As much of a perf event's total as fits into the time since its clock was last exact. Unlike the clock, the
    /// total has all that a hypervisor ever stole, and that does not belong to this last stretch.
    fn believed(&self, total_ns: u64, time: u64) -> u64 {
        total_ns.min(self.reported_ns + time.saturating_sub(self.freshness.exact_at))
    }

    /// Reports that it has used `cpu_ns` in all by `time`.
    fn report(&mut self, task: Task, time: u64, cpu_ns: u64, sink: &mut dyn RecordSink) {
        // The scheduler also charges a thread for the ends of its waits. Those are taken off its later waits.
        let most = self.unwaited_ns + self.running_since.map_or(0, |since| time.saturating_sub(since));
        let switching_ns = cpu_ns.saturating_sub(most);
        if switching_ns > 0 {
            self.unwaited_ns += switching_ns;
            sink.account(Usage::Switching { task, cpu_ns: switching_ns });
        }
        let new_ns = cpu_ns.saturating_sub(self.reported_ns);
        if new_ns > 0 || self.ended_at.is_some() {
            sink.account(Usage::Ran { task, from: self.reported_at, to: time, cpu_ns: new_ns });
        }
        (self.reported_at, self.reported_ns) = (time, self.reported_ns + new_ns);
    }
}

/// What the clocks of some threads showed.
pub(super) struct Readings {
    /// When the first was about to be read. The recorder may wait long for a CPU before it reports them.
    begun_at: u64,
    /// `None` for a thread that has no clock.
    values: Vec<(Task, Option<u64>)>,
}

pub(super) struct ThreadClocks {
    clock: Clock,
    inherit: Inherit,
    /// Whether each thread's time is accounted for. Otherwise this only knows who is alive.
    reports: bool,
    /// A clock counts on every CPU, so it is of no use if only some are recorded.
    reads: bool,
    interval: u64,
    budget_divisor: u64,
    paused: bool,
    threads: HashMap<Task, ThreadClock>,
    open_files: HashMap<Task, ThreadFiles>,
    has_spare_descriptors: bool,
    /// The threads in the order in which they are read, each with the time of its last turn.
    turns: VecDeque<(Task, u64)>,
    last_round: u64,
    /// The threads that have ended and may still send totals, oldest first.
    ending: VecDeque<(Task, u64)>,
    /// Processes that were still there after the record of their exit, with the time and the value of the last
    /// reading. The kernel takes its events off a process that is giving back its memory, or has become privileged.
    unfollowed: HashMap<Task, (u64, u64)>,
}

impl ThreadClocks {
    /// `threads` have their events, and have not run with them yet.
    pub fn new(config: &SamplingConfig, inherit: Inherit, reports: bool, threads: &[Task]) -> Self {
        let low_overhead = config.low_overhead;
        let mut clocks = Self {
            clock: config.clock,
            inherit,
            reports,
            reads: reports && config.target.cpus.is_empty(),
            interval: if low_overhead { LOW_OVERHEAD_INTERVAL } else { INTERVAL },
            budget_divisor: if low_overhead { LOW_OVERHEAD_BUDGET_DIVISOR } else { BUDGET_DIVISOR },
            paused: true,
            threads: HashMap::new(),
            open_files: HashMap::new(),
            has_spare_descriptors: check_descriptors(MAX_OPEN_FILES + SPARE_DESCRIPTORS).is_ok(),
            turns: VecDeque::new(),
            last_round: now(),
            ending: VecDeque::new(),
            unfollowed: HashMap::new(),
        };
        for &task in threads {
            clocks.add(task, config.clock.now());
        }
        if config.target.scope == Scope::Command && !config.starts_paused {
            clocks.resume();
        }
        clocks
    }

    /// The number of threads that are followed.
    pub fn count(&self) -> u64 {
        self.threads.len().saturating_sub(self.ending.len()) as u64
    }

    fn add(&mut self, task: Task, time: u64) {
        self.threads.insert(task, ThreadClock::new(time));
        self.turns.push_back((task, now()));
    }

    /// To be called before the record of a fork is handed over. True if the new thread has inherited the events.
    pub fn forked(&mut self, task: Task, parent: Task, time: u64, sink: &mut dyn RecordSink) -> bool {
        self.unfollowed.remove(&task);
        self.settle(task, sink);
        let is_followed = match self.inherit {
            Inherit::Everything => true,
            Inherit::Threads => task.pid == parent.pid,
            Inherit::Nothing => false,
        };
        if is_followed {
            self.add(task, time);
        }
        is_followed
    }

    /// To be called before the record of an `execve` is handed over. If another thread than the first made the call,
    /// the kernel has ended all others, and given it the first's id.
    pub fn executed(&mut self, task: Task, sink: &mut dyn RecordSink) {
        if self.threads.get(&task).is_some_and(|leader| leader.ended_at.is_none()) {
            return;
        }
        self.settle(task, sink);
        self.unfollowed.remove(&task);
        let caller =
            self.threads.extract_if(|other, it| other.pid == task.pid && it.ended_at.is_none()).next();
        if let Some((former, caller)) = caller {
            self.open_files.remove(&former);
            self.threads.insert(task, caller);
            self.turns.push_back((task, now()));
            if self.reports {
                sink.account(Usage::Renumbered { former, task });
            }
        }
    }

    pub fn switched(&mut self, task: Task, time: u64, kind: Switch) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        thread.unwaited_ns += thread.running_since.map_or(0, |since| time.saturating_sub(since));
        thread.running_since = (kind == Switch::In).then_some(time);
    }

    /// After a lost switch, no thread is known to be waiting, or to have waited.
    pub fn lost_switches(&mut self) {
        for thread in self.threads.values_mut() {
            (thread.unwaited_ns, thread.running_since) = (thread.reported_ns, Some(thread.reported_at));
        }
    }

    pub fn exited(&mut self, task: Task, time: u64) {
        if let Some(thread) = self.threads.get_mut(&task).filter(|thread| thread.ended_at.is_none()) {
            thread.ended_at = Some(time);
            self.ending.push_back((task, time));
        }
    }

    /// Takes in an ended thread's total on one CPU, where samples were due every `period_ns`, or on all CPUs.
    pub fn add_total(&mut self, task: Task, cpu_ns: u64, period_ns: Option<u64>) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        thread.total_ns += cpu_ns;
        if let Some(unfinished) = period_ns.and_then(|period| cpu_ns.checked_rem(period)) {
            *thread.unfinished_ns.get_or_insert(0) += unfinished;
        }
    }

    /// Reports the rest of an ended thread's time, and forgets it.
    fn settle(&mut self, task: Task, sink: &mut dyn RecordSink) {
        self.open_files.remove(&task);
        let Some(mut thread) = self.threads.remove(&task) else { return };
        let time = *thread.ended_at.get_or_insert(thread.reported_at);
        if self.reports {
            thread.report(task, time, thread.believed(thread.total_ns, time), sink);
            sink.account(Usage::Ended { task, unfinished_ns: thread.unfinished_ns });
        }
        if task.pid == task.tid && !proc::is_gone(task.tid) {
            self.unfollowed.insert(task, (time, thread.unrecorded_ns + thread.reported_ns));
        }
    }

    fn read_one(&self, task: Task) -> (Task, Option<u64>) {
        if !self.reads || self.paused {
            return (task, None);
        }
        let by_open_file = self.open_files.get(&task).and_then(ThreadFiles::schedstat);
        (task, by_open_file.map(|figures| figures.cpu_ns).or_else(|| proc::cpu_time_ns(task)))
    }

    fn keep_file_open(&mut self, task: Task) {
        let has_room = self.has_spare_descriptors && self.open_files.len() < MAX_OPEN_FILES;
        if self.reads && has_room && !self.open_files.contains_key(&task) {
            self.open_files.entry(task).or_insert_with(|| ThreadFiles::new(task)).keep_schedstat_open();
        }
    }

    /// Reads the clocks whose turn it is. The rings are to be read next, so that a reading is never ahead of the
    /// samples, and then [`report`](Self::report) is to be called. In a crowd it reads only one, since the
    /// longer the recorder runs there, the longer it waits if it is preempted.
    pub fn read_due(&mut self, is_crowded: bool) -> Readings {
        let start = now();
        let max_round = if is_crowded { 0 } else { MAX_ROUND };
        let deadline = start + ((start - self.last_round) / self.budget_divisor).min(max_round);
        self.last_round = start;
        let (begun_at, mut values) = (self.clock.now(), Vec::new());
        while let Some(&(task, last_turn)) = self.turns.front() {
            let is_alive = self.threads.get(&task).is_some_and(|thread| thread.ended_at.is_none());
            if is_alive && (last_turn + self.interval > start || !values.is_empty() && now() > deadline) {
                break;
            }
            self.turns.pop_front();
            if is_alive {
                self.keep_file_open(task);
                values.push(self.read_one(task));
                self.turns.push_back((task, start));
            }
        }
        Readings { begun_at, values }
    }

    /// The same, for every thread.
    pub fn read_all(&self) -> Readings {
        let begun_at = self.clock.now();
        Readings { begun_at, values: self.threads.keys().map(|&task| self.read_one(task)).collect() }
    }

    /// Reports readings, and the threads that have ended. All records up to `time` have been handed over.
    pub fn report(&mut self, readings: Readings, time: u64, sink: &mut dyn RecordSink) {
        for (task, reading) in readings.values {
            let Some(thread) = self.threads.get_mut(&task).filter(|it| it.ended_at.is_none()) else {
                continue;
            };
            match reading {
                Some(ns) => {
                    let is_blocked = || Stat::of_thread(task).is_some_and(|stat| stat.is_blocked());
                    thread.freshness.read(ns, readings.begun_at, is_blocked);
                    thread.report(task, time, ns.saturating_sub(thread.unrecorded_ns), sink);
                }
                // The record of its exit was lost, or is still to come.
                None if proc::is_gone(task.tid) => self.exited(task, time),
                None => {}
            }
        }
        self.settle_ended(time.saturating_sub(TOTALS_DELAY), sink);
        self.read_unfollowed(time, self.interval, sink);
    }

    /// The same for all threads. Some also have a counter, which runs only while they are recorded, and is fresher.
    pub fn report_all(
        &mut self,
        readings: Readings,
        counted: Vec<(Task, u64)>,
        time: u64,
        sink: &mut dyn RecordSink,
    ) {
        let mut values: HashMap<_, _> = readings.values.into_iter().collect();
        for (task, cpu_ns) in counted {
            if let Some(thread) = self.threads.get(&task).filter(|_| self.reports && !self.paused) {
                let reading = values.entry(task).or_default();
                *reading = Some(thread.unrecorded_ns + thread.believed(cpu_ns, time)).max(*reading);
            }
        }
        self.report(Readings { values: values.into_iter().collect(), ..readings }, time, sink);
    }

    /// Reports the threads that ended by `time`.
    fn settle_ended(&mut self, time: u64, sink: &mut dyn RecordSink) {
        while let Some(&(task, ended_at)) = self.ending.front().filter(|&&(_, ended_at)| ended_at <= time) {
            self.ending.pop_front();
            // A new thread may have its id by now.
            if self.threads.get(&task).is_some_and(|thread| thread.ended_at == Some(ended_at)) {
                self.settle(task, sink);
            }
        }
    }

    /// Reads the processes that the kernel has let go of, if their last reading is `age` old.
    fn read_unfollowed(&mut self, time: u64, age: u64, sink: &mut dyn RecordSink) {
        let reads = self.reads && !self.paused;
        self.unfollowed.retain(|&task, (read_at, clock_ns)| {
            if time.saturating_sub(*read_at) < age {
                return true;
            }
            let Some(stat) = Stat::of_thread(task) else { return false };
            let has_ended = stat.has_ended();
            let reading = proc::cpu_time_ns(task).unwrap_or(*clock_ns);
            let cpu_ns = reading.saturating_sub(*clock_ns).min(time.saturating_sub(*read_at) + TICK);
            if reads && cpu_ns >= MIN_UNFOLLOWED {
                let thread =
                    Thread { pid: task.pid, tid: task.tid, process: stat.name.clone(), name: stat.name };
                sink.account(Usage::Unfollowed { thread, from: *read_at, to: time, cpu_ns });
            }
            if !reads || cpu_ns >= MIN_UNFOLLOWED {
                *clock_ns = reading;
            }
            *read_at = time;
            !has_ended
        });
    }

    /// Whether the threads' own clocks are read.
    pub fn reads(&self) -> bool {
        self.reads
    }

    /// To be called once all threads have been reported.
    pub fn pause(&mut self, sink: &mut dyn RecordSink) {
        self.settle_ended(u64::MAX, sink);
        self.read_unfollowed(self.clock.now(), 0, sink);
        self.paused = true;
    }

    /// Leaves out all that the clocks have counted since the last reports.
    pub fn resume(&mut self) {
        self.paused = false;
        let time = self.clock.now();
        for (task, reading) in self.read_all().values {
            let Some(thread) = self.threads.get_mut(&task).filter(|it| it.ended_at.is_none()) else {
                continue;
            };
            thread.unrecorded_ns = reading.map_or(0, |ns| ns.saturating_sub(thread.reported_ns));
            (thread.reported_at, thread.unwaited_ns) = (time, thread.reported_ns);
            thread.freshness = Freshness::new(time);
            thread.running_since = thread.running_since.map(|_| time);
        }
    }

    /// The processes that have not been seen to end.
    pub fn processes(&self) -> BTreeSet<u32> {
        let alive =
            self.threads.iter().filter(|(_, thread)| thread.ended_at.is_none()).map(|(task, _)| task.pid);
        let let_go = self.ending.iter().map(|(task, _)| task).chain(self.unfollowed.keys());
        let let_go = let_go.filter(|task| task.pid == task.tid && proc::is_running(task.pid));
        alive.chain(let_go.map(|task| task.pid)).collect()
    }
}
