//! Where an engine's records go, and what it learns in return.

use calor_perf_event::Task;
use calor_resolve::{Record, ShortCopy, Usage};
use calor_target::proc::Stat;

/// Takes an engine's records. No method waits for a disk.
pub(crate) trait RecordSink {
    /// Takes the next record. Records come in the order of their times.
    fn push(&mut self, record: Record<'_>);

    /// Takes what the engine knows apart from its samples, in order with the records.
    fn account(&mut self, usage: Usage);

    /// Takes what goes into the table of processes, if the sink keeps one.
    fn follow(&mut self, _: ProcessEvent) {}

    /// Says how much time the engine's thread can spare for the calls that follow.
    fn set_pressure(&mut self, pressure: Pressure);

    /// How the records so far have fared.
    fn feedback(&self) -> Feedback;

    /// The stack copies that have turned out too short since the last call.
    fn take_short_copies(&mut self) -> Vec<ShortCopy>;
}

/// A change among the recorded processes. Times are on the clock of the samples.
pub(crate) enum ProcessEvent {
    /// The kernel says that the process `parent` has made a thread or a process.
    Forked { task: Task, parent: u32, time: u64 },
    /// The kernel says that a process has become the program `name`.
    Executed { pid: u32, name: String, time: u64 },
    /// Polling has found a thread. `born_at` is an estimate, and `None` for one from before the recording.
    Found { task: Task, stat: Box<Stat>, born_at: Option<u64> },
    /// Polling has found that a process has become another program.
    FoundExecuted { pid: u32, stat: Box<Stat>, time: u64 },
    /// A thread has ended.
    Exited { task: Task, time: u64 },
    /// Some of the kernel's records are missing.
    Lost,
    /// All of the kernel's records up to this time have been handed over.
    CaughtUp(u64),
}

/// How near an engine is to losing samples.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pressure {
    /// Whether its thread is in a [crowd](crate::rotation::CROWD). Once that thread has lost its CPU, it waits hundreds
    /// of times as long as it has run. So the sink should do little on it, and wake no other.
    pub is_crowded: bool,
    /// Whether its buffers fill faster than they are read. The sink may then shorten stacks.
    pub is_overrun: bool,
}

/// The state of a [`RecordSink`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// The samples that it has been given.
    pub samples: u64,
    /// Those of them that it had no room for.
    pub dropped: u64,
    /// How near its queue is to having stacks shortened, from 0 to 1.
    pub fullness: f64,
    /// How many threads unwind. With more than one, it keeps a copy of each record.
    pub unwinders: usize,
}

/// A sink that keeps what it is given.
#[cfg(test)]
#[derive(Default)]
pub(super) struct KeptRecords {
    pub records: Vec<Record<'static>>,
    pub usages: Vec<Usage>,
}

#[cfg(test)]
impl RecordSink for KeptRecords {
    fn push(&mut self, record: Record<'_>) {
        self.records.push(record.into_owned());
    }

    fn account(&mut self, usage: Usage) {
        self.usages.push(usage);
    }

    fn set_pressure(&mut self, _: Pressure) {}

    fn feedback(&self) -> Feedback {
        Feedback::default()
    }

    fn take_short_copies(&mut self) -> Vec<ShortCopy> {
        Vec::new()
    }
}
