//! Follows the recorded processes through their forks, execs and exits.
//!
//! With perf events, the kernel's records tell of those. Without, the agents do.

use crate::engine::RecordSink;
use crate::heap::agents::{AgentRing, Arrival};
use crate::heap::dispatch::{Dispatcher, unpadded};
use crate::heap::faults::Stream;
use crate::heap::process::{Coverage, Fate, Process};
use crate::heap::report::Report;
use crate::heap::resident::{Origin, Status};
use crate::heap::summary::Summary;
use crate::heap::unfollowed::Unfollowed;
use crate::heap::warning::HeapWarning;
use calor_heap_agent::protocol::{Message, MessageSubject};
use calor_heap_agent::ring::{CAPACITY, State};
use calor_perf_event::{PerfRecord, Task};
use calor_profile::Run;
use calor_resolve::Record;
use calor_target::proc;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How often a process's status is read: while something happens in it, and otherwise.
const BUSY_READ_NS: u64 = 4_000_000;
const IDLE_READ_NS: u64 = 50_000_000;
/// With many processes, each adds this much to the latter.
const IDLE_READ_NS_PER_PROCESS: u64 = 1_000_000;

pub(super) struct Processes<S> {
    pub dispatcher: Dispatcher<S>,
    /// The rings by their numbers, which count up as they arrive.
    pub agents: BTreeMap<u64, AgentRing>,
    last_agent: u64,
    running: FxHashMap<u32, Process>,
    coverage: Coverage,
    /// The command, if its children are not recorded.
    only_pid: Option<u32>,
    /// Whether the profile in progress has been sampling at all.
    has_begun: bool,
    unfollowed: Unfollowed,
    summary: Summary,
    /// The stacks that the resolver had no room for, as far as they have been counted.
    counted_drops: u64,
}

/// The id and the name of each process that the opening records of an attach tell of.
pub(super) fn attached(opening: &[Record<'_>]) -> Vec<(u32, String)> {
    let first_thread = |record: &Record<'_>| match record {
        Record::Name { task, name, .. } if task.pid == task.tid => Some((task.pid, name.clone())),
        _ => None,
    };
    opening.iter().filter_map(first_thread).collect()
}

impl<S: RecordSink> Processes<S> {
    pub fn new(dispatcher: Dispatcher<S>, coverage: Coverage, only_pid: Option<u32>) -> Self {
        Self {
            has_begun: !dispatcher.is_paused,
            dispatcher,
            agents: BTreeMap::new(),
            last_agent: 0,
            running: FxHashMap::default(),
            coverage,
            only_pid,
            unfollowed: Unfollowed::default(),
            summary: Summary::default(),
            counted_drops: 0,
        }
    }

    /// Takes in the processes that are there from the start.
    pub fn begin_with(&mut self, command_pid: Option<u32>, attached: Vec<(u32, String)>, time: u64) {
        for (pid, name) in attached {
            self.running.insert(pid, Process::new(pid, name, Origin::Earlier, time));
        }
        // Nothing else would tell of a command that the agent does not get into.
        if let Some(pid) = command_pid.filter(|_| !self.coverage.has_faults) {
            let name = proc::Stat::of_process(pid).map_or_else(|| "the command".into(), |stat| stat.name);
            self.unfollowed.expect(pid, 0, name.clone());
            let mut command = Process::new(pid, name, Origin::Exec, 0);
            command.last_seen = time;
            self.running.insert(pid, command);
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.running.keys().copied().collect()
    }

    fn ring_state(&self) -> State {
        if self.dispatcher.is_paused { State::Paused } else { State::Recording }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.dispatcher.is_paused = is_paused;
        for agent in self.agents.values() {
            agent.ring.set_state(self.ring_state());
        }
        if !is_paused && !std::mem::replace(&mut self.has_begun, true) {
            for process in self.running.values_mut() {
                process.restart();
            }
        }
    }

    /// Takes the ring out of a message that has just come. False if the sender is none of the recorded processes.
    pub fn admit(&mut self, arrival: &mut Arrival) -> bool {
        let is_known = |pid| self.running.contains_key(&pid);
        let is_recorded = !arrival.is_other_user
            || is_known(arrival.pid)
            || proc::process_and_parent(arrival.pid).is_some_and(|(_, parent)| is_known(parent));
        let is_wanted = self.only_pid.is_none_or(|only| only == arrival.pid);
        let Some(agent) = arrival.ring.take() else { return is_recorded && is_wanted };
        if is_recorded && is_wanted {
            agent.ring.set_state(self.ring_state());
            self.last_agent += 1;
            self.agents.insert(self.last_agent, agent);
        } else {
            agent.dismiss();
        }
        is_recorded && is_wanted
    }

    pub fn take_message(&mut self, pid: u32, Message { subject, time, name, pid: child }: Message) {
        let name = unpadded(&name);
        match subject {
            MessageSubject::Exec => self.unfollowed.expect(pid, time, name),
            MessageSubject::ExecFailed => self.unfollowed.cancel(pid),
            MessageSubject::Spawned if self.only_pid.is_none() => self.unfollowed.expect(child, time, name),
            MessageSubject::Spawned => {}
            MessageSubject::Confined => _ = self.summary.first_confined.get_or_insert(name),
            MessageSubject::Started | MessageSubject::Forked => {
                let is_started = subject == MessageSubject::Started;
                if is_started {
                    self.unfollowed.agent_started(pid, time);
                }
                let is_awaited =
                    |process: &Process| !process.has_agent && (self.coverage.has_faults || is_started);
                let was_awaited = self.running.get(&pid).is_some_and(is_awaited);
                if !was_awaited && (!self.coverage.has_faults || !self.running.contains_key(&pid)) {
                    self.end(pid, if is_started { Fate::Replaced } else { Fate::Exited }, time);
                    let origin = if is_started { Origin::Exec } else { Origin::Fork };
                    self.running.insert(pid, Process::new(pid, name.clone(), origin, time));
                }
                if !self.coverage.has_faults {
                    self.dispatcher.sink.push(Record::Name {
                        task: Task { pid, tid: pid },
                        name,
                        exec: true,
                    });
                }
                if let Some(process) = self.running.get_mut(&pid) {
                    process.has_agent = true;
                }
            }
        }
    }

    /// Takes in the oldest entry of a ring.
    pub fn take_entry(&mut self, number: u64) {
        let Some(agent) = self.agents.get_mut(&number) else { return };
        let pid = agent.pid;
        let process =
            self.running.entry(pid).or_insert_with(|| Process::new(pid, String::new(), Origin::Fork, 0));
        self.dispatcher.take_entry(process, agent, false);
    }

    pub fn take_perf_record(&mut self, stream: Stream, record: PerfRecord<'_>, time: u64) {
        match record {
            PerfRecord::Sample(fault) => {
                if let Some(process) = self.running.get_mut(&fault.task.pid) {
                    self.dispatcher.take_fault(process, stream, fault);
                }
            }
            PerfRecord::Map { task, mapping } => {
                if let Some(process) = self.running.get_mut(&task.pid) {
                    self.dispatcher.map_code(process, task, mapping);
                }
            }
            PerfRecord::Name { task, name, exec } => {
                if exec {
                    self.end(task.pid, Fate::Replaced, time);
                    self.running.insert(task.pid, Process::new(task.pid, name.clone(), Origin::Exec, time));
                    if self.coverage.has_hooks {
                        self.unfollowed.expect(task.pid, time, name.clone());
                    }
                } else if let Some(process) = self.running.get_mut(&task.tid) {
                    process.name.clone_from(&name);
                }
                self.dispatcher.sink.push(Record::Name { task, name, exec });
            }
            PerfRecord::Fork { task, parent } => {
                if task.pid != parent.pid {
                    self.end(task.pid, Fate::Exited, time);
                    let mut child = Process::new(task.pid, String::new(), Origin::Fork, time);
                    if let Some(parent) = self.running.get(&parent.pid) {
                        (child.name, child.agent_code) = (parent.name.clone(), parent.agent_code.clone());
                    }
                    self.running.insert(task.pid, child);
                }
                self.dispatcher.sink.push(Record::Fork { task, parent });
            }
            PerfRecord::Exit(task) => {
                if let Some(process) = self.running.get_mut(&task.pid) {
                    self.dispatcher.flush_huge_faults(process, Some(task.tid));
                    process.faults.remove(&task.tid);
                    (process.last_seen, process.has_news) = (time, true);
                }
                self.dispatcher.sink.push(Record::Exit(task));
            }
            PerfRecord::Lost(count) if stream == Stream::Changes => {
                self.dispatcher.report.account.lost_records += count;
            }
            // The pages that wait for a stack would get that of a later time. They stay without.
            PerfRecord::Lost(_) if stream == Stream::Stacks => {
                for thread in self.running.values_mut().flat_map(|process| process.faults.values_mut()) {
                    thread.next_sample = None;
                }
            }
            _ => {}
        }
    }

    /// Reads the statuses that are due, or all.
    pub fn read_statuses(&mut self, time: u64, reads_all: bool) -> Vec<(u32, Status)> {
        let idle_ns = IDLE_READ_NS + IDLE_READ_NS_PER_PROCESS * self.running.len() as u64;
        let mut statuses = Vec::new();
        for process in self.running.values_mut() {
            let interval = if process.has_news { BUSY_READ_NS } else { idle_ns };
            if reads_all || time.abs_diff(process.last_read) >= interval {
                (process.last_read, process.has_news) = (time, false);
                statuses.push((process.pid, Status::of(process.pid)));
            }
        }
        statuses
    }

    /// Takes in the statuses that were read at `time`, once the records up to then are in.
    pub fn apply_statuses(&mut self, statuses: Vec<(u32, Status)>, time: u64) {
        for (pid, status) in statuses {
            // A status from before an exec is that of the old program.
            let Some(process) = self.running.get_mut(&pid).filter(|it| it.last_read == time) else {
                continue;
            };
            match status {
                Status::Running(reading) if !self.dispatcher.is_paused => {
                    let rings = self.agents.values().filter(|agent| agent.pid == pid);
                    process.update(reading, rings.map(|it| it.ring.head().min(CAPACITY as u64)).sum(), time);
                }
                Status::Running(_) | Status::WithoutMemory => {}
                Status::Gone => {
                    let was_replaced = self.unfollowed.has_begun_another(pid, process.start);
                    self.end(pid, if was_replaced { Fate::Replaced } else { Fate::Exited }, u64::MAX);
                    self.unfollowed.ended(pid);
                }
            }
        }
    }

    /// Ends the program that a process ran before `time`, and reports it.
    fn end(&mut self, pid: u32, fate: Fate, time: u64) {
        let Some(mut process) = self.running.remove(&pid) else { return };
        let its_own = |_: &u64, agent: &mut AgentRing| agent.pid == pid && agent.opened < time;
        for (_, mut agent) in self.agents.extract_if(.., its_own) {
            while self.dispatcher.take_entry(&mut process, &mut agent, true) {}
            count_losses(&mut agent, &mut self.dispatcher.report);
        }
        self.dispatcher.flush_huge_faults(&mut process, None);
        if !self.coverage.has_faults {
            process.thread_names.insert(pid, [0; 16]);
            for &tid in process.thread_names.keys() {
                self.dispatcher.sink.push(Record::Exit(Task { pid, tid }));
            }
        }
        // A child that only goes on to an exec has copied a few of its parent's pages, and is no program of its own.
        let was_only_a_launch =
            process.origin == Origin::Fork && fate == Fate::Replaced && process.blocks.peak_bytes() == 0;
        if self.has_begun && !was_only_a_launch {
            self.dispatcher.report.processes.push(process.report(fate, self.coverage));
            self.summary.add(&process, true);
        }
    }

    pub fn close_agents(&mut self) {
        for (_, mut agent) in std::mem::take(&mut self.agents) {
            count_losses(&mut agent, &mut self.dispatcher.report);
            agent.dismiss();
        }
    }

    /// Ends a segment. If its run is finished, the next profile starts from nothing.
    pub fn report(&mut self, run: &Run, ends_profile: bool, time: u64) -> Report {
        for process in self.running.values_mut().filter(|_| self.has_begun) {
            self.dispatcher.flush_huge_faults(process, None);
            let fate = if run.finished { Fate::Outlives } else { Fate::Running };
            self.dispatcher.report.processes.push(process.report(fate, self.coverage));
            self.summary.add(process, false);
        }
        let mut report = Report { ends_profile, ..std::mem::take(&mut self.dispatcher.report) };
        for agent in self.agents.values_mut() {
            count_losses(agent, &mut report);
        }
        let drops = self.dispatcher.sink.feedback().dropped;
        report.account.lost_samples += drops - std::mem::replace(&mut self.counted_drops, drops);
        if report.account.lost_samples > 0 {
            report.account.note(HeapWarning::LostEntries);
        }
        let unfollowed = self.unfollowed.names(time);
        if ends_profile {
            self.summary.longest_interval = self.dispatcher.longest_interval;
            for warning in self.summary.warnings(run, self.coverage, self.running.len(), unfollowed) {
                report.account.note(warning);
            }
        }
        if run.finished {
            (self.has_begun, self.summary, self.dispatcher.longest_interval) = (false, Summary::default(), 0);
        }
        report
    }
}

fn count_losses(agent: &mut AgentRing, report: &mut Report) {
    let lost = agent.ring.lost().min(u32::MAX.into());
    report.account.lost_samples += lost.saturating_sub(std::mem::replace(&mut agent.counted_losses, lost));
}
