//! The figures of one run, or the means of several.

use crate::metrics::{self, Metric};
use crate::{CountWarning, Counter, Reading, RowKey};
use calor_perf_event::Count;
use calor_target::CpuTimes;
use std::collections::{BTreeMap, BTreeSet};

/// A mean and its standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mean {
    pub value: f64,
    pub error: f64,
}

impl Mean {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count().max(1) as f64;
        let value = values.clone().sum::<f64>() / count;
        let variance = values.map(|one| (one - value).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { value, error: (variance / count).sqrt() }
    }

    pub fn error_percent(self) -> f64 {
        if self.value == 0.0 { 0.0 } else { 100.0 * self.error / self.value }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    NotSupported,
    NotCounted,
    Counted(Mean),
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub counter: Counter,
    pub key: RowKey,
    /// As in `python3-1234`.
    pub thread: Option<(String, u32)>,
    pub value: Value,
    pub running_ns: u64,
    /// The share of the time for which it had a counter.
    pub coverage: f64,
    pub metrics: Vec<Metric>,
}

/// What is printed.
#[derive(Clone, Debug)]
pub struct Summary {
    pub(crate) lines: Vec<Line>,
    pub(crate) runs: usize,
    pub(crate) elapsed_ns: Mean,
    pub(crate) cpu_times: Option<CpuTimes>,
    pub(crate) warnings: Vec<CountWarning>,
}

/// What an event would have counted had it never given up its counter.
fn scaled(count: &Count) -> f64 {
    count.value as f64 * (count.enabled_ns.max(count.running_ns) as f64 / count.running_ns as f64)
}

impl Summary {
    /// The readings are of the same events.
    pub fn of(runs: &[Reading]) -> Self {
        let keys: BTreeSet<_> = runs.iter().flat_map(|run| run.rows.keys().copied()).collect();
        let last = runs.last().cloned().unwrap_or_default();
        let line = |(counter, key): (usize, RowKey)| {
            let counts: Vec<Count> = runs.iter().filter_map(|run| *run.rows.get(&(counter, key))?).collect();
            let total: Count = counts.iter().copied().sum();
            // A run in which it was meant to count and never did says nothing. One on other CPUs counts as 0.
            let known = counts.iter().filter(|count| count.running_ns > 0 || count.enabled_ns == 0);
            Line {
                counter: last.counters[counter].clone(),
                key,
                thread: key.thread.map(|task| (last.names.get(&task).cloned().unwrap_or_default(), task.tid)),
                value: match total.running_ns {
                    _ if counts.is_empty() => Value::NotSupported,
                    0 => Value::NotCounted,
                    _ => Value::Counted(Mean::of(
                        known.map(|count| if count.running_ns > 0 { scaled(count) } else { 0.0 }),
                    )),
                },
                running_ns: total.running_ns / runs.len() as u64,
                coverage: if total.running_ns < total.enabled_ns {
                    total.running_ns as f64 / total.enabled_ns as f64
                } else {
                    1.0
                },
                metrics: Vec::new(),
            }
        };
        let mut lines: Vec<_> = keys.into_iter().map(line).collect();
        let elapsed_ns = Mean::of(runs.iter().map(|run| run.elapsed_ns as f64));

        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for line in &lines {
            if let Value::Counted(mean) = line.value {
                by_key
                    .entry((line.key, line.counter.cgroup.clone()))
                    .or_default()
                    .push((line.counter.clone(), mean.value));
            }
        }
        for line in &mut lines {
            if let Value::Counted(mean) = line.value {
                let beside = &by_key[&(line.key, line.counter.cgroup.clone())];
                line.metrics = metrics::derive(&line.counter, mean.value, beside, elapsed_ns.value);
            }
        }
        Self { lines, runs: runs.len(), elapsed_ns, cpu_times: last.cpu_times, warnings: last.warnings }
    }
}
