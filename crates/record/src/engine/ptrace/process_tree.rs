//! The threads and processes that are followed, as they come and go.

use super::deadline::Deadline;
use super::lineage::LineageMark;
use super::messages::Outbox;
use super::new_tasks::{NewTask, NewTasks};
use super::process::{Process, cpu_clock_ns};
use super::short_lived::{Churn, SHORT_LIFE_NS};
use super::thread::{ALERT_TICKS, Thread};
use super::wall_time::Seen;
use crate::engine::memory::StackReader;
use crate::engine::sink::ProcessEvent;
use calor_perf_event::Task;
use calor_resolve::{Record, Usage};
use calor_target::proc::{self, Schedstat, Stat, ThreadFiles};
use nix::sys::resource::{Resource, getrlimit};
use std::collections::{BTreeMap, HashMap};

/// The files that threads keep open take at most one part in this many of the descriptors, and at most so many.
const DESCRIPTOR_DIVISOR: u64 = 4;
const MAX_DESCRIPTORS: u64 = 4000;
/// The files of this many threads fit the table of descriptors that a process starts with.
const FEW_THREADS: u64 = 6;
const MANY_NEW_TASKS: usize = 100;

/// How a thread comes to be followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// It was there before, as one of a process that is recorded.
    InProcess,
    /// It was there before, and was asked for alone.
    Single,
    /// It has begun during the recording, so all its CPU time belongs.
    New,
}

pub(super) struct ProcessTree {
    /// In the order of their processes.
    pub threads: BTreeMap<Task, Thread>,
    pub processes: HashMap<u32, Process>,
    pub outbox: Outbox,
    pub is_paused: bool,
    /// Whether new processes are followed too, and the new threads of single threads.
    pub inherit: bool,
    pub process_churn: Churn,
    new_tasks: NewTasks,
    lineage: Option<LineageMark>,
    /// How many threads keep their files open, and how many may.
    with_open_files: u64,
    max_with_open_files: u64,
    has_grown_table: bool,
    reader: StackReader,
    waits: Option<u16>,
    period: u64,
}

impl ProcessTree {
    pub fn new(
        outbox: Outbox,
        inherit: bool,
        reader: StackReader,
        waits: Option<u16>,
        period: u64,
        is_paused: bool,
    ) -> Self {
        let descriptors =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(limit, _)| limit / DESCRIPTOR_DIVISOR);
        Self {
            threads: BTreeMap::new(),
            processes: HashMap::new(),
            outbox,
            is_paused,
            inherit,
            process_churn: Churn::default(),
            new_tasks: NewTasks::new(),
            lineage: None,
            with_open_files: 0,
            max_with_open_files: descriptors.min(MAX_DESCRIPTORS) / ThreadFiles::DESCRIPTORS,
            has_grown_table: false,
            reader,
            waits,
            period,
        }
    }

    /// A thread with its process, and where to tell of them.
    pub fn get(&mut self, task: Task) -> Option<(&mut Thread, &mut Process, &Outbox)> {
        Some((self.threads.get_mut(&task)?, self.processes.get_mut(&task.pid)?, &self.outbox))
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.threads.keys().copied().collect()
    }

    pub fn threads_of(&self, pid: u32) -> impl Iterator<Item = &Thread> {
        self.threads.range(Task { pid, tid: 0 }..=Task { pid, tid: u32::MAX }).map(|(_, thread)| thread)
    }

    /// Follows a command that is about to begin.
    pub fn add_command(&mut self, pid: u32, time: u64) {
        if self.inherit {
            self.lineage = LineageMark::place(pid);
        }
        self.add(Task { pid, tid: pid }, Origin::InProcess, time);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.reported_cpu_ns = cpu_clock_ns(pid).unwrap_or(0);
        }
    }

    /// Follows a thread, unless it is followed already.
    pub fn add(&mut self, task: Task, origin: Origin, time: u64) {
        if self.threads.contains_key(&task) {
            return;
        }
        let (Some(stat), Some(figures)) = (Stat::of_thread(task), Schedstat::of(task)) else { return };
        let born_at =
            (origin == Origin::New).then(|| time.saturating_sub(figures.cpu_ns + figures.queued_ns));
        let before = if born_at.is_some() { Schedstat::default() } else { figures };
        let began = born_at.unwrap_or(time);
        // A new process takes over nothing from a parent: its mappings are read for it.
        let parent = Task { pid: if self.processes.contains_key(&task.pid) { task.pid } else { 0 }, tid: 0 };
        self.outbox.record(Record::Fork { task, parent });
        self.outbox.process(ProcessEvent::Found { task, stat: stat.clone().into(), born_at });
        let (is_whole, has_many_to_find) = (origin != Origin::Single, self.has_many_to_find());
        let process = self.processes.entry(task.pid).or_insert_with(|| Process::new(&stat, is_whole, began));
        let mut thread = Thread::new(task, before, began, self.reader.clone(), self.waits);
        thread.born_at = born_at;
        // The first looks at each sleeper of a large new pool would delay the finding of the threads that run.
        if stat.is_blocked() && has_many_to_find {
            thread.idle_ticks = ALERT_TICKS;
        }
        thread.take_note(&stat, process, time, &self.outbox);
        self.threads.insert(task, thread);
    }

    /// Follows those of the new threads and processes that belong. Those that are left at the `deadline` wait for a later
    /// call.
    pub fn add_new_tasks(&mut self, deadline: Deadline, time: u64) {
        self.new_tasks.look(deadline == Deadline::NONE);
        while !deadline.has_passed()
            && let Some(NewTask { tid, pid, parent }) = self.new_tasks.take()
        {
            let task = Task { pid, tid };
            if self.threads.contains_key(&task) {
                continue;
            }
            if tid != pid {
                if self.processes.get(&pid).is_some_and(|process| process.is_whole) {
                    self.add(task, Origin::New, time);
                }
            } else if self.is_own_tracer(pid, parent) {
                self.processes.entry(parent).and_modify(|process| process.own_tracer = Some(pid));
            } else if self.inherit && self.is_descendant(pid, parent) {
                self.add(task, Origin::New, time);
            }
        }
    }

    pub fn has_many_to_find(&self) -> bool {
        self.new_tasks.waiting() > MANY_NEW_TASKS
    }

    fn is_descendant(&self, pid: u32, parent: u32) -> bool {
        match self.processes.get(&parent) {
            Some(process) if process.is_whole => true,
            Some(_) => self.threads_of(parent).any(|thread| proc::children(thread.task).contains(&pid)),
            None => self.lineage.is_some_and(|mark| mark.is_on(pid)),
        }
    }

    /// LeakSanitizer and crash reporters stop their own process from a clone that sends no signal as it ends.
    fn is_own_tracer(&self, pid: u32, parent: u32) -> bool {
        self.processes.contains_key(&parent)
            && Stat::of_process(pid).is_some_and(|stat| stat.exit_signal == 0)
    }

    /// The followed processes that have not ended.
    pub fn running_processes(&mut self, time: u64) -> Vec<u32> {
        /// A daemon forks twice, and each parent may end just after its child's id has been looked for.
        const ROUNDS: usize = 4;
        let mut running = Vec::new();
        for _ in 0..ROUNDS {
            self.add_new_tasks(Deadline::NONE, time);
            running.extend(self.processes.keys().filter(|&&pid| proc::is_running(pid)));
            if !running.is_empty() {
                break;
            }
        }
        running
    }

    /// Makes looks at a thread cheaper, if there are descriptors to spare.
    pub fn keep_files_open(&mut self, task: Task) {
        let Some(thread) = self.threads.get_mut(&task) else { return };
        if thread.keeps_files_open || self.with_open_files == self.max_with_open_files {
            return;
        }
        thread.files.keep_open();
        thread.keeps_files_open = true;
        self.with_open_files += 1;
        if self.with_open_files == FEW_THREADS && !std::mem::replace(&mut self.has_grown_table, true) {
            grow_descriptor_table(self.max_with_open_files * ThreadFiles::DESCRIPTORS);
        }
    }

    /// Forgets a thread that has ended, and its process with its last.
    pub fn remove(&mut self, task: Task, time: u64) {
        if self.threads_of(task.pid).nth(1).is_none() {
            self.compare_clock(task.pid, time, Deadline::NONE);
        }
        self.settle(task, time);
        let Some(thread) = self.threads.remove(&task) else { return };
        self.with_open_files -= u64::from(thread.keeps_files_open);
        if thread.born_at.is_some() && thread.seen.cpu_ns < SHORT_LIFE_NS {
            if task.tid == task.pid {
                self.process_churn.add_life(time);
            } else if let Some(process) = self.processes.get_mut(&task.pid) {
                process.thread_churn.add_life(time);
            }
        }
        self.outbox.record(Record::Exit(task));
        self.outbox.process(ProcessEvent::Exited { task, time });
        self.outbox.usage(Usage::Ended { task, unfinished_ns: Some(thread.max_interval(self.period)) });
        self.remove_process_if_ended(task.pid);
    }

    pub fn remove_process_if_ended(&mut self, pid: u32) {
        // A thread that has not been seen yet, or one that has not been reaped, may be all that is left of it.
        if self.threads_of(pid).next().is_none() && !proc::is_running(pid) {
            self.processes.remove(&pid);
        }
    }

    /// Reports all of a thread's time up to now.
    pub fn settle(&mut self, task: Task, time: u64) {
        if self.is_paused {
            return;
        }
        let Some((thread, process, outbox)) = self.get(task) else { return };
        thread.report(time, process, outbox);
        if let Some(wall_time) = &mut thread.wall_time {
            wall_time.account(Seen::End, thread.seen, time, outbox);
        }
    }

    /// Reports the CPU time of a process that is none of its known threads', unless that takes until `deadline`.
    pub fn compare_clock(&mut self, pid: u32, time: u64, deadline: Deadline) {
        let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is_whole) else { return };
        let Some(clock_ns) = cpu_clock_ns(pid).filter(|&ns| !self.is_paused && ns > process.reported_cpu_ns)
        else {
            process.compared_at = time;
            return;
        };
        // A thread that is about to be found would have its time counted twice.
        for task in proc::threads(pid) {
            if deadline.has_passed() {
                return;
            }
            if !self.threads.contains_key(&task)
                && Stat::of_thread(task).is_some_and(|stat| !stat.has_ended())
            {
                self.add(task, Origin::New, time);
            }
        }
        let since_look = |thread: &Thread| {
            thread.files.schedstat().map_or(0, |now| now.cpu_ns.saturating_sub(thread.seen.cpu_ns))
        };
        let known_ns = self.threads_of(pid).map(|thread| thread.unreported_ns() + since_look(thread)).sum();
        if let Some(process) = self.processes.get_mut(&pid) {
            process.report_unseen(pid, clock_ns, known_ns, time, &self.outbox);
        }
    }

    /// Leaves out all that has happened so far.
    pub fn resume(&mut self, time: u64) {
        self.is_paused = false;
        for thread in self.threads.values_mut() {
            thread.seen = thread.files.schedstat().unwrap_or(thread.seen);
            thread.skip_to(time);
            thread.idle_ticks = 0;
            if let Some(wall_time) = &mut thread.wall_time {
                wall_time.skip_to(thread.seen, time);
            }
        }
        for (&pid, process) in &mut self.processes {
            (process.reported_cpu_ns, process.compared_at) = (cpu_clock_ns(pid).unwrap_or(0), time);
        }
    }
}

/// Each time that the kernel doubles the table, the caller waits for milliseconds. The sampler must not, since stopped
/// threads would wait with it.
fn grow_descriptor_table(size: u64) {
    let grow = move || {
        Some(rustix::io::fcntl_dupfd_cloexec(std::fs::File::open("/proc").ok()?, size as i32).is_ok())
    };
    crate::thread("descriptors").spawn(grow).ok();
}
