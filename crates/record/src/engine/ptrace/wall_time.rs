//! A thread's waits, from the scheduler's figures.
//!
//! Between two looks, the time that a thread did not spend on a CPU or in a run queue it spent blocked. That time
//! goes to the wait in which one of the two looks found it, so that brief waits are seen in proportion to their
//! length, and the waits and the CPU time add up to the wall time.

use super::messages::Outbox;
use calor_perf_event::{Switch, Task};
use calor_profile::NO_CPU;
use calor_resolve::{Record, UnresolvedSample, UserStack};
use calor_target::proc::Schedstat;

/// What a look found the thread doing. The scheduler's figures are exact unless it was running.
pub(super) enum Seen {
    /// It was blocked, with this stack.
    Blocked(UserStack<'static>),
    /// It had been stopped by Calor, for at most this long.
    Stopped(u64),
    /// The recording or the thread ends.
    End,
}

pub(super) struct WallTime {
    task: Task,
    /// The event that holds waiting time.
    event: u16,
    /// The time up to which all is accounted for, and the scheduler's figures then.
    until: u64,
    figures: Schedstat,
    /// Whether the resolver has been told of a wait that has not ended.
    is_waiting: bool,
    /// Whether that wait is to get the stack of the next look, which finds it still going on.
    awaits_stack: bool,
}

impl WallTime {
    pub fn new(task: Task, event: u16, figures: Schedstat, time: u64) -> Self {
        Self { task, event, until: time, figures, is_waiting: false, awaits_stack: false }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Has the next look replace the stack of the wait in progress. False if there is no such wait.
    pub fn withdraw_stack(&mut self) -> bool {
        self.awaits_stack = self.is_waiting;
        self.awaits_stack
    }

    /// The thread has not run since the last look.
    pub fn still_waits(&mut self, time: u64) {
        if self.is_waiting {
            self.until = time;
        }
    }

    /// Begins afresh after a pause.
    pub fn skip_to(&mut self, figures: Schedstat, time: u64) {
        *self = Self::new(self.task, self.event, figures, time);
    }

    /// Tells of the waits since the last look. Their order in that stretch is not known.
    pub fn account(&mut self, seen: Seen, figures: Schedstat, time: u64, outbox: &Outbox) {
        let (task, event) = (self.task, self.event);
        let switch = |time, kind| outbox.record(Record::Switch { task, time, kind });
        let sample =
            |user| UnresolvedSample { event, task, time, cpu: NO_CPU, user, ..UnresolvedSample::default() };
        if std::mem::take(&mut self.awaits_stack)
            && figures == self.figures
            && let Seen::Blocked(stack) = seen
        {
            outbox.record(Record::Sample(sample(stack)));
            self.until = time;
            return;
        }
        let off_cpu = time.saturating_sub(self.until + figures.cpu_ns.saturating_sub(self.figures.cpu_ns));
        let queued = figures.queued_ns.saturating_sub(self.figures.queued_ns).min(off_cpu);
        let stopped = if let Seen::Stopped(most) = seen { most.min(off_cpu - queued) } else { 0 };
        let mut blocked = off_cpu - queued - stopped;

        let mut at = self.until;
        if self.is_waiting {
            // With a wait at both ends, each gets half.
            let share = if matches!(seen, Seen::Blocked(_)) { blocked / 2 } else { blocked };
            (at, blocked) = (at + share, blocked - share);
            switch(at, Switch::In);
        }
        if queued > 0 {
            switch(at, Switch::Preempted);
            switch(at + queued, Switch::In);
        }
        self.is_waiting = matches!(seen, Seen::Blocked(_));
        if let Seen::Blocked(stack) = seen {
            switch(time - blocked, Switch::Blocked);
            outbox.record(Record::Sample(sample(stack)));
        } else if blocked > 0 {
            switch(time - stopped - blocked, Switch::Blocked);
            switch(time - stopped, Switch::In);
        }
        if stopped > 0 {
            switch(time - stopped, Switch::Blocked);
            outbox.record(Record::Stop {
                sample: sample(UserStack::Unreadable),
                samples_per_stop: 0,
                held_thread: true,
            });
            switch(time, Switch::In);
        }
        (self.until, self.figures) = (time, figures);
    }
}
