//! Where an engine's records go, and all that it may learn in return.

use calor_resolve::{Record, ShortCopy, Usage};

/// Takes an engine's records. No method waits for a disk.
pub(crate) trait RecordSink {
    /// Takes the next record. Records come in the order of their times.
    fn push(&mut self, record: Record<'_>);

    /// Takes what the engine knows apart from its samples, in order with the records.
    fn account(&mut self, usage: Usage);

    /// Says how much time the engine's thread can spare for the calls that follow.
    fn set_pressure(&mut self, pressure: Pressure);

    /// How the records so far have fared.
    fn feedback(&self) -> Feedback;

    /// The stack copies that have turned out too short since the last call.
    fn take_short_copies(&mut self) -> Vec<ShortCopy>;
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
