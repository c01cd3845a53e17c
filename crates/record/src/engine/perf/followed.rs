//! The threads that have the recording's events, as the records of the rings tell of them.

use super::anchors::Anchors;
use super::events::Events;
use super::plan::{Role, Wishes};
use crate::engine::clocks::ThreadClocks;
use crate::pipeline::Pipeline;
use calor_perf_event::{Count, Record, Switch, Task};
use std::collections::{HashMap, HashSet};

pub(super) struct Followed {
    pub clocks: ThreadClocks,
    pub anchors: Anchors,
    /// The threads whose events Calor has opened itself, with the positions of their families. The kernel writes no
    /// totals for them, so those are read from an event.
    first_threads: HashMap<Task, usize>,
    /// The time between two samples of the first event, if it is a clock.
    pub period_ns: Option<u64>,
    has_waits: bool,
    /// The threads that were there before the recording and have not switched since, and when it began.
    unswitched: HashSet<Task>,
    began: u64,
}

impl Followed {
    /// `threads` have the events, and have not run with them yet. For a whole system there are none.
    pub fn new(wishes: &Wishes<'_>, events: &Events, threads: &[Task]) -> Self {
        let families = events.families.iter().enumerate();
        let first_threads: HashMap<_, _> =
            families.filter_map(|(position, family)| Some((family.task?, position))).collect();
        let first = &wishes.events[0];
        Self {
            clocks: ThreadClocks::new(
                wishes.options,
                wishes.base.inherit,
                wishes.accounts_by_thread(),
                threads,
            ),
            anchors: Anchors::new(first_threads.keys().copied()),
            first_threads,
            period_ns: first.code.is_clock().then(|| 1_000_000_000 / events.plan.frequency(first)),
            has_waits: wishes.options.off_cpu,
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

    /// Takes in a record other than a sample, and passes it on to `deliver` with those that it implies. The kernel
    /// tells of no wait before a thread's first turn on a CPU.
    pub fn take(
        &mut self,
        record: Record<'static>,
        time: u64,
        events: &Events,
        pipeline: &mut Pipeline,
        mut deliver: impl FnMut(Record<'static>, &mut Pipeline),
    ) {
        match record {
            Record::Fork { task, parent } => {
                let is_followed = self.clocks.forked(task, parent, time, pipeline);
                deliver(record, pipeline);
                if is_followed {
                    self.anchors.forked(parent);
                }
                if is_followed && self.has_waits {
                    self.clocks.switched(task, time, Switch::Preempted);
                    deliver(Record::Switch { task, time, kind: Switch::Preempted }, pipeline);
                }
                return;
            }
            Record::Switch { task, time, kind } => {
                if self.unswitched.remove(&task) && kind == Switch::In {
                    self.clocks.switched(task, self.began, Switch::Preempted);
                    deliver(Record::Switch { task, time: self.began, kind: Switch::Preempted }, pipeline);
                }
                self.clocks.switched(task, time, kind);
            }
            Record::Name { task, exec: true, .. } => self.clocks.executed(task, pipeline),
            Record::Exit(task) => {
                self.clocks.exited(task, time);
                self.anchors.exited(task);
                if let Some(family) = self.first_threads.remove(&task) {
                    self.clocks.add_total(task, own_total(events, family).value, None);
                }
            }
            Record::Total { task, count } => return self.clocks.add_total(task, count.value, self.period_ns),
            _ => {}
        }
        deliver(record, pipeline);
    }

    /// What the threads whose events Calor has opened itself have used so far, up to this instant.
    pub fn read_own_totals(&self, events: &Events) -> Vec<(Task, u64)> {
        self.first_threads.iter().map(|(&task, &family)| (task, own_total(events, family).value)).collect()
    }
}

fn own_total(events: &Events, family: usize) -> Count {
    events.total_of(&events.families[family], |role| role == Role::OwnTotal)
}
