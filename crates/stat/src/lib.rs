//! Counts of events as `perf stat` shows them. Nothing here touches the kernel.
//!
//! ```text
//! Reading (one for each run) ─▶ Summary (scaled means, spreads, metrics) ─▶ Printer
//! ```

mod metrics;
mod print;
mod summary;

pub use print::{Printer, Style};
pub use summary::Summary;

use calor_perf_event::{Count, Task};
use std::collections::BTreeMap;

/// An event as it was really counted.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// Its name, with `:u` added if the kernel's share had to be left out.
    pub name: String,
    /// perf's name for what it counts, if that is one of the generic events.
    pub generic_name: Option<String>,
    /// Whether it counts in programs, and in the kernel.
    pub levels: [bool; 2],
    /// What to multiply its count by, and the unit of the result.
    pub scale: Option<(f64, String)>,
    /// The control group that it counts in. Empty for none, if other counters have one.
    pub cgroup: Option<String>,
}

impl Counter {
    fn is_clock(&self) -> bool {
        matches!(self.generic_name.as_deref(), Some("task-clock" | "cpu-clock"))
    }
}

/// What a row is about, where counts are not added together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The thread.
    pub thread: Option<Task>,
    /// The CPU.
    pub cpu: Option<u32>,
}

/// The counts of one run, from its start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// The events.
    pub counters: Vec<Counter>,
    /// By counter and place. `None` is an event that the machine does not support.
    pub rows: BTreeMap<(usize, Place), Option<Count>>,
    /// The names of the threads in the rows.
    pub names: BTreeMap<Task, String>,
    /// How long it has run.
    pub elapsed_ns: u64,
    /// The user and system time of a command that has ended.
    pub cpu_times_ns: Option<[u64; 2]>,
    /// What a reader should know, a sentence each.
    pub notes: Vec<String>,
}

impl Reading {
    /// What was counted after `earlier`.
    pub fn since(&self, earlier: &Reading) -> Reading {
        let mut later = self.clone();
        for (key, count) in &mut later.rows {
            *count =
                count.map(|count| count.since(earlier.rows.get(key).copied().flatten().unwrap_or_default()));
        }
        later.elapsed_ns = self.elapsed_ns.saturating_sub(earlier.elapsed_ns);
        later
    }
}
