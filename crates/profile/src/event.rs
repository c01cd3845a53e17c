//! What samples measure.

use serde::{Deserialize, Serialize};

/// The name of the event that holds the time that threads spent waiting.
pub const OFF_CPU: &str = "off-cpu";

/// The name of the event that adds up running and waiting time.
pub const WALL: &str = "wall";

/// The name of the event that holds the memory which is really in use, by the stack that first touched it.
pub const RESIDENT_BYTES: &str = "resident-bytes";

/// What the weights of an event count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Processor cycles.
    Cycles,
    /// Occurrences.
    Count,
    /// Memory.
    Bytes,
}

/// What an event means. Code decides by this, and never by an event's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Time or cycles spent running. A sample stands for an instant.
    Cpu,
    /// Time spent off the CPU. A sample is one wait: it begins at its time, and lasts for its weight.
    Wait,
    /// Running and waiting time together.
    Wall,
    /// Bytes that were allocated.
    Allocation,
    /// Blocks that were allocated, or some kind of them.
    Blocks,
    /// Bytes that were freed, under the stack that had allocated them.
    Freed,
    /// Allocated bytes that a process held when they were most.
    Peak,
    /// Those that it held as it ended.
    Leaked,
    /// Those that it held when the profile ended.
    Live,
    /// Bytes that were in physical memory.
    Resident,
    /// Any other count, such as cache misses or the hits of a tracepoint.
    Other,
}

impl Role {
    /// Whether it is memory that was held at one moment. A sample's time is then that of the allocation.
    pub fn is_held(self) -> bool {
        matches!(self, Self::Peak | Self::Leaked | Self::Live | Self::Resident)
    }
}

/// Something that was sampled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredEvent")]
pub struct Event {
    /// perf's name for it, such as `cpu-clock`.
    pub name: String,
    /// What its weights count.
    pub unit: Unit,
    /// What the event means. Code decides by this, and not by the name.
    #[serde(skip_serializing)]
    pub role: Role,
    /// Whether a sample begins at its time and lasts for its weight, as a wait or a slice of a trace does. A
    /// range of time keeps only the part of such a sample that lies in it.
    #[serde(skip_serializing)]
    pub is_interval: bool,
}

impl Event {
    /// An event with the role that its name and unit imply. Other tools' files and ClickHouse hold no more
    /// than those two, so this is the one place that reads a meaning into them.
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        let name = name.into();
        let role = match (name.as_str(), unit) {
            (OFF_CPU, _) => Role::Wait,
            (WALL, _) => Role::Wall,
            (_, Unit::Nanoseconds | Unit::Cycles) => Role::Cpu,
            (RESIDENT_BYTES, Unit::Bytes) => Role::Resident,
            ("peak-bytes", Unit::Bytes) => Role::Peak,
            ("leaked-bytes", Unit::Bytes) => Role::Leaked,
            ("live-bytes", Unit::Bytes) => Role::Live,
            ("freed-bytes", Unit::Bytes) => Role::Freed,
            (_, Unit::Bytes) => Role::Allocation,
            ("alloc-count" | "short-lived-count", Unit::Count) => Role::Blocks,
            (_, Unit::Count) => Role::Other,
        };
        let is_interval =
            role == Role::Wait || matches!((name.as_str(), unit), ("slice-time" | "time", Unit::Nanoseconds));
        Self { name, unit, role, is_interval }
    }
}

#[derive(Deserialize)]
struct StoredEvent {
    name: String,
    unit: Unit,
}

impl From<StoredEvent> for Event {
    fn from(stored: StoredEvent) -> Self {
        Self::new(stored.name, stored.unit)
    }
}
