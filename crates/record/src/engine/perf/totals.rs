//! What the events have counted for all threads together, to be compared with their samples.

use super::events::Events;
use super::plan::{EventRole, PerfConfig};
use super::probe::ProbedEvent;
use crate::engine::losses::Losses;
use crate::{Scope, proc};
use calor_perf_event::Count;
use calor_perf_event::abi::event_type::TRACEPOINT;
use calor_profile::{MAIN_EVENT, Unsampled};
use calor_resolve::{EventTotal, Shortfall, Usage};
use calor_target::{CpuTimes, reaped_cpu};

/// A counter that ran for this share of the time was not shared. The two times are not taken at once.
const UNSHARED: f64 = 0.98;

pub(super) struct Totals {
    probed: Vec<ProbedEvent>,
    /// Whether the first event has an account for each thread.
    by_thread: bool,
    is_system_wide: bool,
    has_all_cpus: bool,
    has_exclusions: bool,
    /// The start of the recording, and of the stretch that the next report is about.
    began: u64,
    reported_at: u64,
    /// These tell what share of the target's time was spent in the kernel.
    pids: Vec<u32>,
    ticks_at_start: Ticks,
    reaped_at_start: CpuTimes,
}

/// The counts at one moment.
pub(super) struct Counts {
    /// One for each event. That of a clock with an account for each thread is not needed, and is left at 0.
    events: Vec<Count>,
    /// How long the samplers were meant to run, if they may have had to wait for a counter.
    meant_ns: Option<u64>,
}

/// The CPU time of some processes, in clock ticks.
#[derive(Clone, Copy, Default)]
struct Ticks {
    user: u64,
    system: u64,
}

fn ticks(pids: &[u32]) -> Ticks {
    let mut ticks = Ticks::default();
    for stat in pids.iter().filter_map(|&pid| proc::Stat::of_process(pid)) {
        ticks.user += stat.user_ticks;
        ticks.system += stat.system_ticks;
    }
    ticks
}

impl Totals {
    pub fn new(perf: &PerfConfig<'_>, pids: Vec<u32>) -> Self {
        let config = perf.config;
        Self {
            probed: perf.events.clone(),
            by_thread: perf.accounts_by_thread(),
            is_system_wide: matches!(config.target.scope, Scope::System(_)),
            has_all_cpus: config.target.cpus.is_empty(),
            has_exclusions: !config.excluded.is_empty(),
            began: config.clock.now(),
            reported_at: config.clock.now(),
            ticks_at_start: ticks(&pids),
            reaped_at_start: reaped_cpu(),
            pids,
        }
    }

    /// Nothing has been counted between the last report and `time`.
    pub fn resume(&mut self, time: u64) {
        self.reported_at = time;
    }

    /// The rings are to be read next, so that a count is never ahead of its samples.
    pub fn read(&self, events: &Events) -> Counts {
        let count = |(event, probed): (usize, &ProbedEvent)| {
            if event == MAIN_EVENT && self.by_thread && probed.code.is_clock() {
                Count::default()
            } else {
                events.total(|role| role.event() == Some(event))
            }
        };
        let meant_ns = events.total(|role| role == EventRole::Timer).running_ns;
        Counts {
            events: self.probed.iter().enumerate().map(count).collect(),
            meant_ns: (meant_ns > 0).then_some(meant_ns),
        }
    }

    /// What the accounting is to know at `time`. `losses` are those of all events together.
    pub fn report(&mut self, counts: &Counts, events: &Events, losses: Losses, time: u64) -> Vec<Usage> {
        let from = std::mem::replace(&mut self.reported_at, time);
        let lost = |event: usize| match self.probed.len() {
            1 => losses.samples,
            _ if event == MAIN_EVENT => events.total(|role| role.event() == Some(MAIN_EVENT)).lost,
            _ => counts.events[event].lost,
        };
        let mut reports = Vec::new();
        if self.by_thread {
            reports.push(Usage::Shortfall(Shortfall {
                lost_samples: lost(0),
                throttled_samples: losses.throttled,
                user_share: self.user_share().unwrap_or(1.0),
                coverage: self.coverage(counts, 0),
            }));
        } else if !self.is_system_wide && !self.has_exclusions {
            let cpu_ns = counts.meant_ns.unwrap_or(counts.events[MAIN_EVENT].running_ns);
            reports.push(Usage::Whole { from: self.began, to: time, cpu_ns, reason: Unsampled::Unknown });
        }
        // A count has the excluded threads' part too.
        if self.has_exclusions {
            return reports;
        }
        for (event, ProbedEvent { code, modifiers, .. }) in
            self.probed.iter().enumerate().skip(self.by_thread.into())
        {
            // A tracepoint about another thread, such as sched_waking, is also counted for that thread, without a
            // sample. A hardware counter can gain 2^31 at a stroke, as qemu's does.
            let is_believed =
                code.is_software() && code.kind != TRACEPOINT && (modifiers.user || !code.is_clock());
            let reason = match (code.is_clock(), modifiers.kernel) {
                (true, true) => Unsampled::Missed,
                (true, false) => Unsampled::System,
                (false, _) => Unsampled::Short,
            };
            reports.push(Usage::Event(EventTotal {
                event,
                from,
                to: time,
                counted: is_believed.then_some(counts.events[event].value),
                lost_samples: lost(event),
                reason,
                coverage: self.coverage(counts, event),
            }));
        }
        reports
    }

    /// The CPU time of all threads at the end, if that of some could not be reported: because their totals were
    /// lost, because it `lacks_ends` of them, or because they run on, and their own clocks count on CPUs that are not
    /// recorded.
    pub fn whole(&self, events: &Events, losses: Losses, lacks_ends: bool, time: u64) -> Option<Usage> {
        let has_all = self.has_all_cpus && losses.records == 0 && !lacks_ends;
        if !self.by_thread || self.has_exclusions || has_all {
            return None;
        }
        let sampling_ns = events.total(|role| role.event() == Some(MAIN_EVENT)).running_ns;
        let cpu_ns = events.total(|role| role == EventRole::Totals).value.max(sampling_ns);
        let reason = if losses.records > 0 { Unsampled::Lost } else { Unsampled::Unknown };
        Some(Usage::Whole { from: self.began, to: time, cpu_ns, reason })
    }

    /// The share of the time for which an event had a counter.
    fn coverage(&self, counts: &Counts, event: usize) -> f64 {
        let probed = &self.probed[event];
        let is_unread = event == MAIN_EVENT && self.by_thread && probed.code.is_clock();
        // An event of one kind of core has no counter while the thread is on another.
        let Some(meant_ns) = counts.meant_ns.filter(|_| probed.is_on_every_core() && !is_unread) else {
            return 1.0;
        };
        let coverage = counts.events[event].running_ns as f64 / meant_ns as f64;
        if coverage < UNSHARED { coverage } else { 1.0 }
    }

    /// The share of the CPU time that was spent outside the kernel, if the first event is cycles that were wanted
    /// there too, but may not be counted there.
    fn user_share(&self) -> Option<f64> {
        let first = &self.probed[0];
        if first.code.is_clock() || first.modifiers.kernel || !first.selector.modifiers.kernel {
            return None;
        }
        // A command that has ended has been reaped, and processes that still run have their ticks.
        let reaped = reaped_cpu().since(self.reaped_at_start);
        if reaped.user_ns > 0 {
            return Some(reaped.user_ns as f64 / reaped.total_ns() as f64);
        }
        let now = ticks(&self.pids);
        let user = now.user.saturating_sub(self.ticks_at_start.user);
        let system = now.system.saturating_sub(self.ticks_at_start.system);
        (user > 0).then(|| user as f64 / (user + system) as f64)
    }
}
