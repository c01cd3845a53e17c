//! The CPU time of the threads that did not report their own.

use super::events::Family;
use crate::child::reaped_cpu_ns;
use crate::proc;
use calor_perf_event::{Count, Counter, Event, Sampling, Task};
use calor_resolve::Closing;

/// Tells what share of the target's time was spent in the kernel.
pub(super) struct Times {
    pids: Vec<u32>,
    ticks_at_start: [u64; 2],
    reaped_at_start: [u64; 2],
}

impl Times {
    pub fn new(pids: Vec<u32>) -> Self {
        Self { ticks_at_start: ticks(&pids), reaped_at_start: reaped_cpu_ns(), pids }
    }

    fn user_share(&self) -> Option<f64> {
        let since = |now: [u64; 2], start: [u64; 2]| [0, 1].map(|kind| now[kind].saturating_sub(start[kind]));
        // A command that has ended is in the first, and processes that still run are in the second.
        let times =
            [since(reaped_cpu_ns(), self.reaped_at_start), since(ticks(&self.pids), self.ticks_at_start)];
        times
            .into_iter()
            .find(|&[user, _]| user > 0)
            .map(|[user, system]| user as f64 / (user + system) as f64)
    }
}

fn ticks(pids: &[u32]) -> [u64; 2] {
    let stats = pids.iter().filter_map(|&pid| proc::Stat::of_process(pid));
    stats.fold([0, 0], |[user, system], stat| [user + stat.ticks[0], system + stat.ticks[1]])
}

pub(super) fn sum<'a>(events: impl Iterator<Item = &'a Event>) -> Count {
    events.filter_map(|event| event.count().ok()).fold(Count::default(), |sum, count| Count {
        value: sum.value + count.value,
        running_ns: sum.running_ns + count.running_ns,
        lost: sum.lost + count.lost,
    })
}

pub(super) fn closing(families: &[Family], running: &[Task], sampling: Sampling, times: &Times) -> Closing {
    let all = sum(families.iter().flat_map(Family::all_samplers));
    let is_clock = sampling.counter == Counter::CpuClock;
    let rate = if is_clock { 1.0 } else { all.value as f64 / all.running_ns.max(1) as f64 };
    let count = |time: u64| Count { value: (time as f64 * rate) as u64, running_ns: time, lost: 0 };

    let mut totals: std::collections::HashMap<_, _> =
        families.iter().filter_map(|family| Some((family.task, family.own_total.count().ok()?))).collect();
    // The others began during the recording, so all their time counts.
    for &task in running {
        if let (None, Some(time)) = (totals.get(&task), proc::cpu_time_ns(task)) {
            totals.insert(task, count(time));
        }
    }
    let user_share = times.user_share().filter(|_| !is_clock && !sampling.kernel);
    Closing { totals: totals.into_iter().collect(), all, user_share, ..Closing::default() }
}
