//! Compares what was sampled with what the threads really used, and makes each segment's gaps of the difference.
//!
//! If the first event is a clock or cycles, each thread has an account of its own. Other events, and all events of
//! a whole system, have one account for all threads.

mod event;
#[cfg(test)]
mod tests;
mod thread;
mod usage;

pub use usage::{EventTotal, Shortfall, Usage};

use crate::threads::UNKNOWN_THREADS;
use crate::{Exclusions, Period, Setup};
use calor_process::Task;
use calor_profile::{EventId, Id, MAIN_EVENT, NO_CPU, Profile, Thread, Unsampled, portion};
use event::{EventAccount, EventGap};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use thread::{Deficit, ThreadAccount};

/// A thread that goes this long, and eight periods, without a sample has paused.
const PAUSE_NS: u64 = 10_000_000;
/// A command is charged less than this for Calor's own fork, so a smaller remainder is no gap.
const MIN_REMAINDER_NS: u64 = 10_000_000;

/// A gap whose thread has no id in a segment yet.
#[derive(Debug, PartialEq)]
struct Gap {
    event: usize,
    thread: Arc<Thread>,
    reason: Unsampled,
    weight: u64,
    from: u64,
    to: u64,
}

/// What the accounting adds to a segment.
#[derive(Debug, Default)]
pub(crate) struct SegmentGaps {
    gaps: Vec<Gap>,
    cpu_time_ns: Option<u64>,
}

/// Adds a segment's gaps to it. It has its run already.
pub(crate) fn add_gaps(profile: &mut Profile, gaps: SegmentGaps) {
    let cpu = if let [only] = profile.run.cpus[..] { only } else { NO_CPU };
    for Gap { event, thread, reason, weight, from, to } in gaps.gaps {
        let (event, thread) = (EventId::at(event), profile.threads.intern(Arc::unwrap_or_clone(thread)));
        profile.gaps.push(calor_profile::Gap { event, thread, reason, weight, from, to: to.max(from), cpu });
    }
    profile.account.cpu_time_ns = gaps.cpu_time_ns;
}

/// See [`Usage::Whole`].
struct WholeTime {
    from: u64,
    to: u64,
    cpu_ns: u64,
    reason: Unsampled,
}

/// Sums over all threads, since the recording began.
#[derive(Default)]
struct Sums {
    /// The CPU time that has a place in the profile or has been excluded, as far as segments have told.
    accounted_ns: u64,
    /// Sampled weight that reports have covered, and the reported time in which samples were due.
    sampled: u64,
    due_ns: u64,
    /// The weight that has been put down to each of these reasons.
    lost: u64,
    shared: u64,
    system: u64,
}

/// Sums over all threads, for the segment in progress.
#[derive(Default)]
struct SegmentSums {
    samples: u64,
    sampled: u64,
    /// The CPU time of the threads that are wanted, and of all.
    wanted_ns: u64,
    all_ns: u64,
    /// Samples that were lost and throttled.
    lost: u64,
    throttled: u64,
}

pub(crate) struct CpuAccounting {
    period: Option<Period>,
    sees_kernel: bool,
    excluded: Exclusions,
    /// What a sample of the first event has weighed lately.
    usual_weight: u64,
    /// The periods of the timers that have stood in for its own.
    other_periods: BTreeSet<u64>,
    threads: FxHashMap<Task, ThreadAccount>,
    /// The threads that have ended in this segment, each with its time that was too short for a sample.
    ended: Vec<(ThreadAccount, Option<u64>)>,
    /// The thread, or the group of threads, that must have spent the time which no thread's reports explain.
    unexplained_thread: Option<Arc<Thread>>,
    events: Vec<EventAccount>,
    shortfall: Shortfall,
    wholes: Vec<WholeTime>,
    is_closed: bool,
    gaps: Vec<Gap>,
    sums: Sums,
    segment: SegmentSums,
}

/// Stands for several threads, of the process of `like` or of any.
fn several_threads(name: &str, like: Option<&Thread>) -> Arc<Thread> {
    let (pid, process) = like.map_or((0, name), |thread| (thread.pid, &thread.process));
    Arc::new(Thread { pid, tid: 0, name: name.into(), process: process.into() })
}

impl CpuAccounting {
    pub fn new(setup: &Setup) -> Self {
        Self {
            period: setup.period,
            sees_kernel: setup.sees_kernel,
            excluded: setup.excluded.clone(),
            usual_weight: if let Some(Period::Fixed(ns)) = setup.period { ns } else { 0 },
            other_periods: BTreeSet::new(),
            threads: FxHashMap::default(),
            ended: Vec::new(),
            unexplained_thread: None,
            events: vec![EventAccount::default(); setup.events.len()],
            shortfall: Shortfall::default(),
            wholes: Vec::new(),
            is_closed: false,
            gaps: Vec::new(),
            sums: Sums::default(),
            segment: SegmentSums::default(),
        }
    }

    fn is_cycles(&self) -> bool {
        matches!(self.period, Some(Period::Cycles(_)))
    }

    /// Takes in a sample. `is_wanted` is false if its thread is excluded.
    pub fn sample(&mut self, event: usize, task: Task, time: u64, cpu: u32, weight: u64, is_wanted: bool) {
        self.events[event].sample(weight);
        let Some(period) = self.period.filter(|_| event == MAIN_EVENT) else { return };
        let (ns, period_ns) = if let Period::Cycles(ns) = period { (0, ns) } else { (weight, weight) };
        let pause_ns = PAUSE_NS.max(period_ns.saturating_mul(8));
        self.threads.entry(task).or_default().sample(time, cpu, weight, ns, pause_ns);
        self.segment.samples += 1;
        self.segment.sampled += weight;
        self.spend(ns, is_wanted);
    }

    fn spend(&mut self, ns: u64, is_wanted: bool) {
        self.segment.all_ns += ns;
        self.segment.wanted_ns += if is_wanted { ns } else { 0 };
    }

    /// Takes in what an engine knows. `describe` gives a thread under the name that it has now.
    pub fn accept(&mut self, usage: Usage, describe: impl FnOnce(Task) -> Thread) {
        match usage {
            Usage::Ran { task, from, to, cpu_ns } => {
                self.ran(task, Arc::new(describe(task)), from, to, cpu_ns)
            }
            Usage::Ended { task, unfinished_ns } => {
                self.ended.extend(self.threads.remove(&task).map(|account| (account, unfinished_ns)));
            }
            Usage::Renumbered { former, task } => {
                let caller = self.threads.remove(&former).unwrap_or_default();
                self.ended.extend(self.threads.insert(task, caller).map(|leader| (leader, None)));
            }
            Usage::Unfollowed { thread, from, to, cpu_ns } => {
                self.spend(cpu_ns, !self.excluded.has(&thread));
                self.add_unreported(Arc::new(thread), Unsampled::Unfollowed, cpu_ns, from, to);
            }
            // It only shortens waits.
            Usage::Switching { .. } => {}
            Usage::OtherTimer { period_ns } => {
                self.other_periods.insert(period_ns);
            }
            Usage::Shortfall(shortfall) => {
                let earlier = std::mem::replace(&mut self.shortfall, shortfall);
                self.segment.lost += shortfall.lost_samples.saturating_sub(earlier.lost_samples);
                self.segment.throttled +=
                    shortfall.throttled_samples.saturating_sub(earlier.throttled_samples);
            }
            Usage::Event(total) => self.events[total.event].report(total),
            Usage::Whole { from, to, cpu_ns, reason } => {
                self.wholes.push(WholeTime { from, to, cpu_ns, reason })
            }
            Usage::Closed => self.is_closed = true,
        }
    }

    fn ran(&mut self, task: Task, thread: Arc<Thread>, from: u64, to: u64, cpu_ns: u64) {
        self.unexplained_thread = Some(match self.unexplained_thread.take() {
            Some(known) if known.pid != task.pid && known.pid != 0 => several_threads(UNKNOWN_THREADS, None),
            Some(known) if known.is_unknown() => known,
            Some(known) if known.tid != task.tid => several_threads(UNKNOWN_THREADS, Some(&known)),
            _ => thread.clone(),
        });
        let is_wanted = !self.excluded.has(&thread);
        let account = self.threads.entry(task).or_default();
        let before_ns = account.cpu_ns();
        self.sums.sampled += account.ran(thread, from, to, cpu_ns);
        if let Some(Period::Cycles(period_ns)) = self.period {
            // No sample is due in a thread's first period.
            self.sums.due_ns += (before_ns + cpu_ns).saturating_sub(period_ns.max(before_ns));
            self.spend(cpu_ns, is_wanted);
        }
    }

    /// The weight of a nanosecond. Cycles that were not sampled are taken to pass as quickly as the others.
    fn rate(&self) -> f64 {
        if !self.is_cycles() || self.sums.sampled == 0 || self.sums.due_ns == 0 {
            return 1.0;
        }
        let seen = (self.shortfall.user_share * self.shortfall.coverage).max(f64::EPSILON);
        self.counted() as f64 / (self.sums.due_ns as f64 * seen)
    }

    /// The weight that the first event has counted, as its samples and its losses give it.
    fn counted(&self) -> u64 {
        let lost_now = (self.segment.lost + self.segment.throttled).saturating_mul(self.usual_weight);
        self.sums.sampled + self.sums.lost + lost_now
    }

    /// Ends the segment in progress.
    pub fn end_segment(&mut self) -> SegmentGaps {
        self.usual_weight =
            self.segment.sampled.checked_div(self.segment.samples).unwrap_or(self.usual_weight);
        let is_closed = std::mem::take(&mut self.is_closed);
        if is_closed {
            self.ended.extend(self.threads.drain().map(|(_, account)| (account, None)));
        }
        self.add_gaps_of_threads();
        let is_measured = self.period.is_some() || !self.wholes.is_empty();
        for WholeTime { from, to, cpu_ns, reason } in std::mem::take(&mut self.wholes) {
            let remainder = cpu_ns.saturating_sub(self.sums.accounted_ns + self.segment.all_ns);
            if self.period.is_none() {
                self.spend(remainder, true);
            } else if remainder > MIN_REMAINDER_NS {
                self.spend(remainder, true);
                let thread =
                    self.unexplained_thread.clone().unwrap_or_else(|| several_threads(UNKNOWN_THREADS, None));
                self.add_unreported(thread, reason, remainder, from, to);
            }
        }
        for (event, account) in self.events.iter_mut().enumerate() {
            for EventGap { reason, weight, from, to } in account.take_gaps(is_closed) {
                self.gaps.push(Gap {
                    event,
                    thread: several_threads("all threads", None),
                    reason,
                    weight,
                    from,
                    to,
                });
            }
        }

        let segment = std::mem::take(&mut self.segment);
        self.sums.accounted_ns += segment.all_ns;
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.retain(|gap| gap.weight > 0 && !self.excluded.has(&gap.thread));
        gaps.sort_by_key(|gap| (gap.thread.tid, gap.from));
        let is_worth_telling = is_measured && (segment.wanted_ns > 0 || is_closed);
        SegmentGaps { gaps, cpu_time_ns: is_worth_telling.then_some(segment.wanted_ns) }
    }

    /// Adds a gap for CPU time that no thread's account has.
    fn add_unreported(&mut self, thread: Arc<Thread>, reason: Unsampled, cpu_ns: u64, from: u64, to: u64) {
        let weight = (cpu_ns as f64 * self.rate()) as u64;
        self.gaps.push(Gap { event: 0, thread, reason, weight, from, to });
    }

    fn add_gaps_of_threads(&mut self) {
        let Some(period) = self.period else { return };
        let rate = self.rate();
        let period_weight = match period {
            Period::Fixed(_) => self.usual_weight,
            Period::Cycles(ns) => (ns as f64 * rate) as u64,
            Period::Measured => 0,
        };
        let other_periods: u64 = self.other_periods.iter().sum();
        let of_other_timers = |account: &ThreadAccount| other_periods * account.cpus().max(2) / 2;
        let (mut overdue, mut short, mut handed_on) = (Vec::new(), Vec::new(), 0);
        for account in self.threads.values_mut() {
            account.close_windows(rate);
            // Each CPU has a period under way, and on average half of it has passed.
            overdue.extend(
                account.take_deficits(period_weight * (account.cpus() + 1) / 2 + of_other_timers(account)),
            );
        }
        for (mut account, unfinished_ns) in std::mem::take(&mut self.ended) {
            account.close_windows(rate);
            let unfinished = match (period, unfinished_ns) {
                (Period::Measured, None) => u64::MAX,
                (Period::Fixed(_) | Period::Measured, Some(ns)) => ns,
                _ => period_weight * account.cpus(),
            };
            overdue.extend(account.take_deficits(unfinished.saturating_add(of_other_timers(&account))));
            short.extend(account.take_deficits(0));
            handed_on += account.surplus().min(period_weight);
        }

        // The kernel may hand a running period to another thread, whose early sample then stands for that time.
        let all_short: u64 = short.iter().map(|deficit| deficit.weight).sum();
        let handed_on = if self.is_cycles() { 0 } else { handed_on };
        self.explain(&short, &[(Unsampled::Short, all_short.saturating_sub(handed_on))]);
        let reasons = self.reasons(overdue.iter().map(|deficit| deficit.weight).sum());
        self.explain(&overdue, &reasons);
    }

    /// Shares out the weight for which samples were due among the reasons why they did not come.
    fn reasons(&mut self, overdue: u64) -> Vec<(Unsampled, u64)> {
        let counted = self.counted() as f64;
        let mut left = overdue;
        let mut take = |most: u64| {
            let weight = left.min(most);
            left -= weight;
            weight
        };
        let lost = take(self.segment.lost.saturating_mul(self.usual_weight));
        let throttled = take(self.segment.throttled.saturating_mul(self.usual_weight));
        self.sums.lost += lost + throttled;
        let mut reasons = vec![(Unsampled::Lost, lost), (Unsampled::Throttled, throttled)];
        if !self.is_cycles() {
            reasons
                .push((if self.sees_kernel { Unsampled::Missed } else { Unsampled::System }, take(u64::MAX)));
            return reasons;
        }
        // A thread may also have few cycles because its CPU ran slowly, so only those with a reason are believed.
        let outside_kernel = counted / self.shortfall.coverage.max(f64::EPSILON);
        let everywhere = outside_kernel / self.shortfall.user_share.max(f64::EPSILON);
        // An event that has hardly had a counter has no samples to estimate from.
        let is_starved = self.sums.sampled == 0 && self.shortfall.coverage < 1.0;
        let estimate = ((outside_kernel - counted) as u64).saturating_sub(self.sums.shared);
        let shared = take(if is_starved { u64::MAX } else { estimate });
        let system = take(((everywhere - outside_kernel) as u64).saturating_sub(self.sums.system));
        self.sums.shared += shared;
        self.sums.system += system;
        reasons.extend([(Unsampled::Multiplexed, shared), (Unsampled::System, system)]);
        reasons
    }

    /// Gives each deficit its share of the weight of each reason.
    fn explain(&mut self, deficits: &[Deficit], reasons: &[(Unsampled, u64)]) {
        let all = deficits.iter().map(|deficit| deficit.weight).sum();
        for Deficit { thread, from, to, weight, .. } in deficits {
            for &(reason, of_all) in reasons.iter().filter(|&&(_, of_all)| of_all > 0) {
                let weight = portion(of_all, *weight, all);
                if !self.is_cycles() {
                    self.spend(weight, !self.excluded.has(thread));
                }
                self.gaps.push(Gap {
                    event: 0,
                    thread: thread.clone(),
                    reason,
                    weight,
                    from: *from,
                    to: *to,
                });
            }
        }
    }
}
