//! Counts events, and shows the counts as `perf stat` does.
//!
//! ```text
//! count ─▶ Reading (one for each run) ─▶ Summary (scaled means, spreads, metrics) ─▶ Printer
//! ```
#![cfg(target_os = "linux")]

mod count;
mod metrics;
mod print;
mod summary;
mod warning;

pub use count::{CountConfig, CountUpdate, Counted, count, is_countable};
pub use print::{Printer, Style};
pub use summary::Summary;
pub use warning::CountWarning;

use calor_perf_event::{Count, Task};
use calor_target::CpuTimes;
use std::collections::BTreeMap;

/// An event as it was really counted.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// Its name, with `:u` added if the kernel's share had to be left out.
    pub name: String,
    /// perf's name for what it counts, if that is one of the generic events.
    pub generic_name: Option<String>,
    /// Whether it counts in user mode.
    pub counts_user: bool,
    /// Whether it counts in the kernel.
    pub counts_kernel: bool,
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
pub struct RowKey {
    /// The thread, if each has rows of its own.
    pub thread: Option<Task>,
    /// The CPU, if each has rows of its own.
    pub cpu: Option<u32>,
}

/// The counts of one run, from its start.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The events.
    pub counters: Vec<Counter>,
    /// By the counter's position and the row's key. `None` is an event that the machine does not support.
    pub rows: BTreeMap<(usize, RowKey), Option<Count>>,
    /// The names of the threads in the rows.
    pub names: BTreeMap<Task, String>,
    /// How long it has run.
    pub elapsed_ns: u64,
    /// The user and system time of a command that has ended.
    pub cpu_times: Option<CpuTimes>,
    /// What a reader should know.
    pub warnings: Vec<CountWarning>,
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
