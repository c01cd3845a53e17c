//! The threads and processes that are followed, as they come and go.

use super::Outbox;
use super::newcomers::{Newcomer, Newcomers};
use super::process::{Process, cpu_clock_ns};
use super::thread::Thread;
use super::wall_time::Seen;
use crate::engine::memory::StackReader;
use crate::engine::tracer::reap_if_ended;
use crate::proc::{self, Schedstat, Stat};
use calor_perf_event::Task;
use calor_resolve::{Record, Usage};
use nix::sys::prctl::set_child_subreaper;
use std::collections::{BTreeMap, HashMap};

pub(super) struct Family {
    /// In the order of their processes.
    pub threads: BTreeMap<Task, Thread>,
    pub processes: HashMap<u32, Process>,
    pub outbox: Outbox,
    pub is_paused: bool,
    newcomers: Newcomers,
    /// Whether new processes are followed too, and not only new threads.
    inherit: bool,
    /// The command, if Calor adopts its orphans.
    command: Option<u32>,
    /// Processes that were orphans once, or may become so, and that Calor has to reap when they end.
    unreaped: Vec<u32>,
    reader: StackReader,
    waits: Option<u16>,
}

impl Family {
    pub fn new(
        outbox: Outbox,
        inherit: bool,
        reader: StackReader,
        waits: Option<u16>,
        is_paused: bool,
    ) -> Self {
        Self {
            threads: BTreeMap::new(),
            processes: HashMap::new(),
            outbox,
            is_paused,
            newcomers: Newcomers::new(),
            inherit,
            command: None,
            unreaped: Vec::new(),
            reader,
            waits,
        }
    }

    /// Follows a command that is about to begin. An orphan of it that was never seen can be told from a stranger only
    /// if Calor becomes its parent.
    pub fn add_command(&mut self, pid: u32, time: u64) -> nix::Result<()> {
        if self.inherit {
            set_child_subreaper(true)?;
            self.command = Some(pid);
        }
        self.add(Task { pid, tid: pid }, true, false, time);
        self.processes
            .entry(pid)
            .and_modify(|process| process.reported_cpu_ns = cpu_clock_ns(pid).unwrap_or(0));
        Ok(())
    }

    /// Follows a thread. All the CPU time of a new one belongs to the recording.
    pub fn add(&mut self, task: Task, is_whole: bool, is_new: bool, time: u64) {
        let (Some(stat), Some(figures)) = (Stat::of_thread(task), Schedstat::of(task)) else { return };
        let (before, began) = if is_new {
            (Schedstat::default(), time.saturating_sub(figures.cpu_ns + figures.queued_ns))
        } else {
            (figures, time)
        };
        // A new process takes over nothing from a parent: its mappings are read for it.
        let parent = Task { pid: if self.processes.contains_key(&task.pid) { task.pid } else { 0 }, tid: 0 };
        self.outbox.record(Record::Fork { task, parent });
        let process = self.processes.entry(task.pid).or_insert_with(|| Process::new(&stat, is_whole, began));
        let mut thread = Thread::new(task, before, began, self.reader, self.waits);
        thread.take_note(&stat, process, &self.outbox);
        self.threads.insert(task, thread);
    }

    /// Follows those of the new threads and processes that belong.
    pub fn take_in_newcomers(&mut self, is_thorough: bool, time: u64) {
        for Newcomer { tid, pid, parent } in self.newcomers.take(is_thorough) {
            let task = Task { pid, tid };
            if self.threads.contains_key(&task) {
                continue;
            }
            if tid != pid {
                if self.processes.get(&pid).is_some_and(|process| process.is_whole) {
                    self.add(task, true, true, time);
                }
            } else if self.is_own_tracer(pid, parent) {
                self.processes.entry(parent).and_modify(|process| process.own_tracer = Some(pid));
            } else if self.inherit && self.is_descendant(pid, parent) {
                self.add(task, true, true, time);
            }
        }
        self.unreaped.retain(|&pid| {
            let parent = Stat::of_process(pid).map(|stat| stat.parent);
            parent.is_some_and(|parent| parent != std::process::id() || !reap_if_ended(pid))
        });
    }

    fn is_descendant(&self, pid: u32, parent: u32) -> bool {
        match self.processes.get(&parent) {
            Some(process) if process.is_whole => true,
            Some(_) => self.threads_of(parent).any(|thread| proc::children(thread.task).contains(&pid)),
            None => parent == std::process::id() && self.command.is_some_and(|command| command != pid),
        }
    }

    /// LeakSanitizer and crash reporters stop their own process from a clone that sends no signal as it ends.
    fn is_own_tracer(&self, pid: u32, parent: u32) -> bool {
        self.processes.contains_key(&parent)
            && Stat::of_process(pid).is_some_and(|stat| stat.exit_signal == 0)
    }

    pub fn threads_of(&self, pid: u32) -> impl Iterator<Item = &Thread> {
        self.threads.range(Task { pid, tid: 0 }..=Task { pid, tid: u32::MAX }).map(|(_, thread)| thread)
    }

    /// Forgets a thread that has ended, and its process with its last.
    pub fn remove(&mut self, task: Task, time: u64) {
        if self.threads_of(task.pid).nth(1).is_none() {
            self.compare_clock(task.pid, time);
        }
        self.settle(task, time);
        self.threads.remove(&task);
        self.outbox.record(Record::Exit(task));
        self.outbox.usage(Usage::Ended { task, unfinished_ns: None });
        // A thread that has not been seen yet may be all that is left of it.
        if self.threads_of(task.pid).next().is_none() && !proc::is_running(task.pid) {
            self.processes.remove(&task.pid);
            if self.command.is_some_and(|command| command != task.pid) {
                self.unreaped.push(task.pid);
            }
        }
    }

    /// Reports all of a thread's time up to now.
    pub fn settle(&mut self, task: Task, time: u64) {
        let (Some(thread), Some(process)) = (self.threads.get_mut(&task), self.processes.get_mut(&task.pid))
        else {
            return;
        };
        if self.is_paused {
            return;
        }
        thread.report(time, process, &self.outbox);
        if let Some(wall_time) = &mut thread.wall_time {
            wall_time.account(Seen::End, thread.seen, time, &self.outbox);
        }
    }

    /// Reports the CPU time of a process that is none of its known threads'.
    pub fn compare_clock(&mut self, pid: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is_whole) else { return };
        let Some(clock_ns) = cpu_clock_ns(pid).filter(|&ns| !self.is_paused && ns > process.reported_cpu_ns)
        else {
            process.compared_at = time;
            return;
        };
        // A thread that is about to be found would have its time counted twice.
        for task in proc::threads(pid) {
            if !self.threads.contains_key(&task)
                && Stat::of_thread(task).is_some_and(|stat| !stat.has_ended())
            {
                self.add(task, true, true, time);
            }
        }
        let later = |thread: &Thread| {
            Schedstat::of(thread.task).map_or(0, |now| now.cpu_ns.saturating_sub(thread.seen.cpu_ns))
        };
        let known_ns = self.threads_of(pid).map(|thread| thread.unreported_ns() + later(thread)).sum();
        if let Some(process) = self.processes.get_mut(&pid) {
            process.report_unseen(pid, clock_ns, known_ns, time, &self.outbox);
        }
    }

    /// Brings every thread's figures up to date, for a report or for leaving them out.
    pub fn read_figures(&mut self) {
        for thread in self.threads.values_mut() {
            thread.seen = Schedstat::of(thread.task).unwrap_or(thread.seen);
        }
    }

    /// Leaves out all that has happened so far.
    pub fn resume(&mut self, time: u64) {
        self.is_paused = false;
        self.read_figures();
        for thread in self.threads.values_mut() {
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

impl Drop for Family {
    fn drop(&mut self) {
        if self.command.is_some() {
            set_child_subreaper(false).ok();
        }
    }
}
