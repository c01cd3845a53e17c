//! Compares what was sampled with what the threads really used.
//!
//! Threads are added up by name. When two threads of a process take turns on a CPU, the kernel may hand
//! the running period from one to the other, so one thread's figures mean little alone.

use calor_perf_event::{Count, Task};
use calor_profile::{Thread, Unsampled};
use std::collections::BTreeMap;

/// What an engine knows when the recording ends.
#[derive(Clone, Debug, Default)]
pub struct Closing {
    /// The totals of threads that sent none, because they are still running, or the events were opened on them.
    pub totals: Vec<(Task, Count)>,
    /// The total of all threads together.
    pub all: Count,
    /// Samples that were lost.
    pub lost_samples: u64,
    /// Samples that the kernel throttled.
    pub throttled_samples: u64,
    /// For an event that does not count in the kernel, its weight per nanosecond of user time.
    pub user_rate: Option<f64>,
}

/// Weight that no sample stands for.
#[derive(Debug, PartialEq)]
pub(crate) struct Gap {
    pub thread: Thread,
    pub reason: Unsampled,
    pub weight: u64,
}

/// The figures of a thread, or of all threads of one name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub sampled: u64,
    counted: u64,
    /// What was counted after the last sample was due.
    unfinished: u64,
    time_ns: u64,
    has_total: bool,
}

pub(crate) struct Ledger {
    /// The weight of a sample, where it is fixed.
    period: Option<u64>,
    sees_kernel: bool,
    by_name: BTreeMap<String, (Thread, Tally)>,
    pub samples: u64,
}

impl Ledger {
    pub fn new(period: Option<u64>, sees_kernel: bool) -> Self {
        Self { period, sees_kernel, by_name: BTreeMap::new(), samples: 0 }
    }

    /// Notes a thread's total on one CPU.
    pub fn count(&self, tally: &mut Tally, count: Count) {
        tally.counted += count.value;
        tally.unfinished += self.period.map_or(count.value, |period| count.value % period);
        tally.time_ns += count.running_ns;
        tally.has_total = true;
    }

    /// Enters a thread of which nothing more will be heard.
    pub fn settle(&mut self, thread: Thread, tally: Tally) {
        let (_, sum) = self.by_name.entry(thread.name.clone()).or_insert((thread, Tally::default()));
        sum.sampled += tally.sampled;
        sum.counted += if tally.has_total { tally.counted } else { tally.sampled };
        sum.unfinished += tally.unfinished;
        sum.time_ns += tally.time_ns;
    }

    /// Explains the difference between what was counted and what was sampled.
    pub fn gaps(&self, closing: &Closing) -> Vec<Gap> {
        let sum = |field: &dyn Fn(&Tally) -> u64| self.by_name.values().map(|(_, t)| field(t)).sum::<u64>();
        let (counted, sampled) = (sum(&|tally| tally.counted), sum(&|tally| tally.sampled));
        let period = self.period.unwrap_or(sampled / self.samples.max(1));
        // One name's surplus was earned under other names, and reduces what they miss.
        let missing = |tally: &Tally| tally.counted.saturating_sub(tally.sampled);
        let scale = counted.saturating_sub(sampled) as f64 / sum(&missing).max(1) as f64;
        let all_missing = sum(&missing).max(1) as f64;

        let mut gaps = Vec::new();
        for (thread, tally) in self.by_name.values() {
            let mut left = (missing(tally) as f64 * scale) as u64;
            let share =
                |samples: u64| (samples as f64 * period as f64 * missing(tally) as f64 / all_missing) as u64;
            let rest = if self.sees_kernel { Unsampled::Missed } else { Unsampled::System };
            for (reason, most) in [
                (Unsampled::Lost, share(closing.lost_samples)),
                (Unsampled::Throttled, share(closing.throttled_samples)),
                (Unsampled::Short, tally.unfinished),
                (rest, u64::MAX),
            ] {
                let mut weight = left.min(most);
                left -= weight;
                if let (Unsampled::System, Some(rate)) = (reason, closing.user_rate) {
                    weight += ((tally.time_ns as f64 * rate) as u64).saturating_sub(tally.counted);
                }
                gaps.push(Gap { thread: thread.clone(), reason, weight });
            }
        }
        // Totals travel with the samples, and are lost with them.
        if let Some((thread, _)) = self.by_name.values().max_by_key(|(_, tally)| tally.sampled)
            && closing.lost_samples > 0
        {
            let weight = closing.all.value.saturating_sub(counted.max(sampled));
            gaps.push(Gap { thread: thread.clone(), reason: Unsampled::Lost, weight });
        }
        gaps.retain(|gap| gap.weight > 0);
        gaps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Threads as (name, counted, sampled), with a period of 1000.
    fn gaps(
        sees_kernel: bool,
        threads: &[(&str, u64, u64)],
        closing: &Closing,
    ) -> Vec<(String, Unsampled, u64)> {
        let mut ledger = Ledger::new(Some(1000), sees_kernel);
        for &(name, value, sampled) in threads {
            let mut tally = Tally { sampled, ..Tally::default() };
            ledger.count(&mut tally, Count { value, running_ns: value, lost: 0 });
            ledger.settle(Thread { pid: 1, tid: 1, name: name.into(), process: "p".into() }, tally);
        }
        ledger.gaps(closing).into_iter().map(|gap| (gap.thread.name, gap.reason, gap.weight)).collect()
    }

    #[test]
    fn threads_shorter_than_a_period_add_up_under_their_name() {
        let found =
            gaps(true, &[("main", 5000, 5000), ("job", 300, 0), ("job", 400, 0)], &Closing::default());
        assert_eq!(found, [("job".into(), Unsampled::Short, 700)]);
    }

    #[test]
    fn whole_periods_without_a_sample_are_lost_or_else_system_time() {
        let found = gaps(false, &[("dd", 10_200, 3000)], &Closing { lost_samples: 2, ..Closing::default() });
        let expected = [(Unsampled::Lost, 2000), (Unsampled::Short, 200), (Unsampled::System, 5000)];
        assert_eq!(found, expected.map(|(reason, weight)| ("dd".into(), reason, weight)));
    }

    #[test]
    fn a_period_handed_to_another_thread_is_not_counted_twice() {
        assert_eq!(gaps(true, &[("a", 1500, 1000), ("b", 1500, 2000)], &Closing::default()), []);
    }
}
