//! The threads that have the recording's events, as the records of the rings tell of them.

use super::anchors::Anchors;
use super::events::Events;
use super::plan::{EventRole, PerfConfig};
use super::turns::{Cost, Turns};
use crate::engine::clocks::ThreadClocks;
use crate::engine::sink::RecordSink;
use calor_perf_event::{Count, PerfRecord, Switch, Task};
use calor_profile::MAIN_EVENT;
use std::collections::{HashMap, HashSet};

pub(super) struct Followed {
    pub clocks: ThreadClocks,
    pub anchors: Anchors,
    pub turns: Turns,
    /// The threads whose events Calor has opened itself, with their positions in [`Events`]. The kernel writes no
    /// totals for them, so those are read from an event.
    first_threads: HashMap<Task, usize>,
    /// The time between two samples of the first event, if it is a clock.
    period_ns: Option<u64>,
    has_waits: bool,
    /// The threads that were there before the recording and have not switched since, and when it began.
    unswitched: HashSet<Task>,
    began: u64,
}

impl Followed {
    /// `threads` have the events, and have not run with them yet. For a whole system there are none.
    pub fn new(perf: &PerfConfig<'_>, events: &Events, threads: &[Task]) -> Self {
        let opened = events.threads.iter().enumerate();
        let first_threads: HashMap<_, _> =
            opened.filter_map(|(position, events)| Some((events.task?, position))).collect();
        let first = &perf.events[MAIN_EVENT];
        Self {
            clocks: ThreadClocks::new(perf.config, perf.base.inherit, perf.accounts_by_thread(), threads),
            anchors: Anchors::new(first_threads.keys().copied()),
            turns: Turns::new(perf),
            first_threads,
            period_ns: first.code.is_clock().then(|| 1_000_000_000 / events.plan.frequency(first)),
            has_waits: perf.config.off_cpu,
            unswitched: HashSet::new(),
            began: 0,
        }
    }

    /// Takes note of the threads that were there when a recording of waits began at `time`.
    pub fn began_with(&mut self, threads: Vec<Task>, is_blocked: impl Fn(Task) -> bool, time: u64) {
        self.began = time;
        for task in threads {
            if is_blocked(task) {
                self.clocks.switched(task, time, Switch::Blocked);
            } else {
                self.unswitched.insert(task);
            }
        }
    }

    /// Takes in a record other than a sample, and returns the records to pass on, in order. The kernel tells of no wait
    /// before a thread's first turn on a CPU, so one is added.
    pub fn take(
        &mut self,
        record: PerfRecord<'static>,
        time: u64,
        events: &Events,
        sink: &mut dyn RecordSink,
    ) -> [Option<PerfRecord<'static>>; 2] {
        match record {
            PerfRecord::Fork { task, parent } => {
                let is_followed = self.clocks.forked(task, parent, time, sink);
                if is_followed {
                    self.anchors.forked(parent);
                }
                if is_followed && self.has_waits {
                    return [Some(record), Some(self.begin_wait_for_cpu(task, time))];
                }
            }
            PerfRecord::Switch { task, time, kind } => {
                if self.turns.switched(task, time, kind) == Cost::TooHigh {
                    events.disable(EventRole::Turns);
                }
                if !self.has_waits {
                    return [None, None];
                }
                let was_waiting = self.unswitched.remove(&task) && kind == Switch::In;
                let wait = was_waiting.then(|| self.begin_wait_for_cpu(task, self.began));
                self.clocks.switched(task, time, kind);
                return [wait, Some(record)];
            }
            PerfRecord::Name { task, exec: true, .. } => {
                self.clocks.executed(task, sink);
                self.turns.executed(task);
            }
            PerfRecord::Exit(task) => {
                self.clocks.exited(task, time);
                self.anchors.exited(task);
                let turns_ns = self.turns.exited(task, time);
                let own_ns =
                    self.first_threads.remove(&task).map(|position| own_total(events, position).value);
                self.clocks.add_total(task, own_ns.unwrap_or(turns_ns), None);
            }
            PerfRecord::Total { task, count } => {
                self.clocks.add_total(task, count.value, self.period_ns);
                return [None, None];
            }
            _ => {}
        }
        [Some(record), None]
    }

    fn begin_wait_for_cpu(&mut self, task: Task, time: u64) -> PerfRecord<'static> {
        self.clocks.switched(task, time, Switch::Preempted);
        PerfRecord::Switch { task, time, kind: Switch::Preempted }
    }

    /// What the threads whose events Calor has opened itself have used so far, up to this instant.
    pub fn read_own_totals(&self, events: &Events) -> Vec<(Task, u64)> {
        self.first_threads
            .iter()
            .map(|(&task, &position)| (task, own_total(events, position).value))
            .collect()
    }
}

fn own_total(events: &Events, position: usize) -> Count {
    events.total_of(&events.threads[position], |role| role == EventRole::OwnTotal)
}
