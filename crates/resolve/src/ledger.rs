//! Compares what was sampled with what the threads really used.
//!
//! Threads are added up by name. When two threads of a process take turns on a CPU, the kernel may hand
//! the running period from one to the other, so one thread's figures mean little alone.

use calor_perf_event::{Count, Task};
use calor_profile::{EventId, Id, Profile, Sample, StackEnd, Thread, Unsampled};
use std::collections::BTreeMap;

/// More than any processor manages.
const MAX_CYCLES_A_NS: u64 = 8;

/// What an engine knows when the recording ends.
#[derive(Clone, Debug, Default)]
pub struct Closing {
    /// The totals of threads that sent none, because they are still running, or the events were opened on them.
    pub totals: Vec<(Task, Count)>,
    /// The total of all threads together.
    pub all: Count,
    /// CPU time that the command is known to have used beyond that.
    pub unfollowed_ns: u64,
    /// Samples that were lost.
    pub lost_samples: u64,
    /// Other records that were lost, which may have been totals.
    pub lost_records: u64,
    /// Samples that the kernel throttled.
    pub throttled_samples: u64,
    /// For an event that does not count in the kernel, the share of the CPU time that was spent outside it.
    pub user_share: Option<f64>,
    /// The totals of events that are not accounted for by thread.
    pub events: Vec<EventTotal>,
}

/// What is known of an event apart from its samples.
#[derive(Clone, Copy, Debug)]
pub struct EventTotal {
    /// Its position among the events.
    pub event: usize,
    /// How often it occurred, if that can be believed.
    pub counted: Option<u64>,
    /// Its lost samples.
    pub lost_samples: u64,
    /// What else keeps occurrences from being sampled.
    pub reason: Unsampled,
    /// The share of the time for which it had a counter.
    pub coverage: f64,
}

impl EventTotal {
    /// Explains the difference from `samples` samples that weigh `sampled` together.
    pub(crate) fn gaps(&self, samples: u64, sampled: u64) -> impl Iterator<Item = Gap> + use<> {
        let lost = portion(sampled, self.lost_samples, samples);
        let missing = self.counted.map_or(lost, |counted| counted.saturating_sub(sampled));
        let shared = sampled.saturating_add(missing) as f64 * (1.0 / self.coverage.max(f64::EPSILON) - 1.0);
        let parts = [
            (Unsampled::Lost, lost.min(missing)),
            (self.reason, missing.saturating_sub(lost)),
            (Unsampled::Multiplexed, shared as u64),
        ];
        let (name, event) = (String::from("all threads"), EventId::at(self.event));
        let thread = Thread { pid: 0, tid: 0, process: name.clone(), name };
        let gap = move |(reason, weight)| Gap { event, thread: thread.clone(), reason, weight };
        parts.into_iter().filter(|&(_, weight)| weight > 0).map(gap)
    }
}

/// How the weight of a sample comes about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// It is always this many nanoseconds.
    Fixed(u64),
    /// It is the number of cycles that the kernel expects to take this many nanoseconds.
    Cycles(u64),
    /// It is the CPU time since the thread's last sample.
    Measured,
}

/// Weight that no sample stands for.
#[derive(Debug, PartialEq)]
pub(crate) struct Gap {
    pub event: EventId,
    pub thread: Thread,
    pub reason: Unsampled,
    pub weight: u64,
}

impl Gap {
    /// The ledger is about the first event.
    fn first(thread: &Thread, reason: Unsampled, weight: u64) -> Self {
        Self { event: EventId::at(0), thread: thread.clone(), reason, weight }
    }
}

pub(crate) fn add_gaps(profile: &mut Profile, gaps: Vec<Gap>) {
    let time = profile.run.start_ns + profile.run.duration_ns;
    for gap in gaps {
        let stack = profile.unsampled_stack(gap.reason, &gap.thread.name);
        profile.samples.push(Sample {
            time: time - time % 1000,
            weight: gap.weight,
            event: gap.event,
            thread: profile.threads.intern(gap.thread),
            stack,
            cpu: 0,
            count: 0,
            joined: 0,
            end: StackEnd::Root,
        });
    }
}

/// The figures of a thread, or of all threads of one name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub sampled: u64,
    counted: u64,
    /// What was counted after the last sample was due.
    unfinished: u64,
    pub time_ns: u64,
    has_total: bool,
}

pub(crate) struct Ledger {
    period: Period,
    sees_kernel: bool,
    by_name: BTreeMap<String, (Thread, Tally)>,
    pub samples: u64,
}

impl Ledger {
    pub fn new(period: Period, sees_kernel: bool) -> Self {
        Self { period, sees_kernel, by_name: BTreeMap::new(), samples: 0 }
    }

    /// Notes a thread's total on one CPU.
    pub fn count(&self, tally: &mut Tally, count: Count) {
        tally.counted += count.value;
        tally.unfinished += match self.period {
            Period::Fixed(period) => count.value % period,
            Period::Cycles(ns) => count.value.min(ns.min(count.running_ns) * MAX_CYCLES_A_NS),
            Period::Measured => count.value,
        };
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
        let sum =
            |field: &dyn Fn(&Tally) -> u64| self.by_name.values().map(|(_, tally)| field(tally)).sum::<u64>();
        let (counted, sampled) = (sum(&|tally| tally.counted), sum(&|tally| tally.sampled));
        let period =
            if let Period::Fixed(period) = self.period { period } else { sampled / self.samples.max(1) };
        let missing = |tally: &Tally| tally.counted.saturating_sub(tally.sampled);
        let all_missing = sum(&missing);
        // A clock is right. A cycle counter can gain 2^31 at a stroke, as qemu's does, so of cycles only
        // those are believed that have a reason to be missing.
        let is_clock = !matches!(self.period, Period::Cycles(_));

        let mut gaps = Vec::new();
        let mut believed = Vec::new();
        for (thread, tally) in self.by_name.values() {
            let part = |weight: u64| portion(weight, missing(tally), all_missing);
            // One name's surplus was earned under other names, and reduces what they miss.
            let mut left = part(counted.saturating_sub(sampled));
            let mut weight_of_name = tally.sampled;
            for (reason, most) in [
                (Unsampled::Lost, part(closing.lost_samples.saturating_mul(period))),
                (Unsampled::Throttled, part(closing.throttled_samples.saturating_mul(period))),
                (Unsampled::Short, tally.unfinished),
                (
                    if self.sees_kernel { Unsampled::Missed } else { Unsampled::System },
                    if is_clock { u64::MAX } else { 0 },
                ),
            ] {
                let weight = left.min(most);
                (left, weight_of_name) = (left - weight, weight_of_name + weight);
                gaps.push(Gap::first(thread, reason, weight));
            }
            believed.push((thread, tally.time_ns, weight_of_name));
        }
        gaps.extend(closing.user_share.into_iter().flat_map(|share| system_cycles(&believed, share)));
        // Whose time these were is not known, so they go to the first process.
        if let Some(thread) = self.by_name.values().map(|(thread, _)| thread).min_by_key(|thread| thread.tid)
        {
            let (time, weight) =
                (sum(&|tally| tally.time_ns), sampled + gaps.iter().map(|gap| gap.weight).sum::<u64>());
            let unfollowed =
                if is_clock { closing.unfollowed_ns } else { portion(weight, closing.unfollowed_ns, time) };
            // What is missing of a thread without a total shows only in that of all.
            let lost = if is_clock && closing.lost_samples + closing.lost_records > 0 {
                closing.all.value.saturating_sub(counted.max(sampled))
            } else {
                0
            };
            let gap = |(reason, weight)| Gap::first(thread, reason, weight);
            gaps.extend([(Unsampled::Unfollowed, unfollowed), (Unsampled::Lost, lost)].map(gap));
        }
        gaps.retain(|gap| gap.weight > 0);
        gaps
    }
}

/// Cycles in the kernel are not even counted for an ordinary user. They are taken to pass as quickly as
/// the others, and go to the names that have fewer cycles than their time calls for.
fn system_cycles(names: &[(&Thread, u64, u64)], user_share: f64) -> Vec<Gap> {
    let (time, user_cycles) =
        names.iter().fold((0, 0), |sums, &(_, time, cycles)| (sums.0 + time, sums.1 + cycles));
    let all_cycles = (user_cycles as f64 / user_share) as u64;
    let lack =
        |&(_, own_time, cycles): &(_, u64, u64)| portion(all_cycles, own_time, time).saturating_sub(cycles);
    let all_lack = names.iter().map(lack).sum();
    let weight = |name| portion(all_cycles.saturating_sub(user_cycles), lack(name), all_lack);
    names.iter().map(|name| Gap::first(name.0, Unsampled::System, weight(name))).collect()
}

/// `amount` times `part` over `whole`.
fn portion(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as u64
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
        let mut ledger = Ledger::new(Period::Fixed(1000), sees_kernel);
        for &(name, value, sampled) in threads {
            let mut tally = Tally { sampled, ..Tally::default() };
            ledger.count(&mut tally, Count::of_time(value));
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
    fn cycles_in_the_kernel_are_estimated_and_a_counter_that_jumps_is_not_believed() {
        let mut ledger = Ledger::new(Period::Cycles(10), false);
        // Each ran for 1000 ns, at 3 cycles a nanosecond. The second was in the kernel for half of that.
        for (name, sampled, value) in [("a", 2920, 3000 + (1 << 31)), ("b", 1500, 1500)] {
            let mut tally = Tally { sampled, ..Tally::default() };
            ledger.count(&mut tally, Count { value, ..Count::of_time(1000) });
            ledger.settle(Thread { pid: 1, tid: 1, name: name.into(), process: "p".into() }, tally);
        }
        let gaps = ledger.gaps(&Closing { user_share: Some(0.75), ..Closing::default() });
        let found: Vec<_> = gaps.iter().map(|gap| (&*gap.thread.name, gap.reason, gap.weight)).collect();
        assert_eq!(found, [("a", Unsampled::Short, 80), ("b", Unsampled::System, 1500)]);
    }

    #[test]
    fn an_event_that_had_a_counter_for_a_quarter_of_the_time_misses_three_times_its_weight() {
        let total =
            EventTotal { event: 1, counted: None, lost_samples: 2, reason: Unsampled::Short, coverage: 0.25 };
        let found: Vec<_> = total.gaps(8, 800).map(|gap| (gap.reason, gap.weight)).collect();
        assert_eq!(found, [(Unsampled::Lost, 200), (Unsampled::Multiplexed, 3000)]);
    }

    #[test]
    fn a_period_handed_to_another_thread_is_not_counted_twice() {
        assert_eq!(gaps(true, &[("a", 1500, 1000), ("b", 1500, 2000)], &Closing::default()), []);
    }
}
