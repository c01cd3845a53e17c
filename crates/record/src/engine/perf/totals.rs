//! What the events counted, to be compared with their samples.

use super::events::Events;
use super::plan::{Role, Wishes};
use super::probe::Choice;
use crate::child::reaped_cpu_ns;
use crate::engine::sees_all_time;
use crate::proc;
use calor_perf_event::{Count, Task};
use calor_profile::Unsampled;
use calor_resolve::{Closing, EventTotal};
use std::collections::HashMap;

/// A counter that ran for this share of the time was not shared. The two times are not taken at once.
const UNSHARED: f64 = 0.98;

pub(super) struct Totals {
    choices: Vec<Choice>,
    by_thread: bool,
    sees_all_time: bool,
    has_exclusions: bool,
    /// These tell what share of the target's time was spent in the kernel.
    pids: Vec<u32>,
    ticks_at_start: [u64; 2],
    reaped_at_start: [u64; 2],
}

fn ticks(pids: &[u32]) -> [u64; 2] {
    let stats = pids.iter().filter_map(|&pid| proc::Stat::of_process(pid));
    stats.fold([0, 0], |[user, system], stat| [user + stat.ticks[0], system + stat.ticks[1]])
}

impl Totals {
    pub fn new(wishes: &Wishes<'_>, pids: Vec<u32>) -> Self {
        Self {
            choices: wishes.events.clone(),
            by_thread: wishes.accounts_by_thread(),
            sees_all_time: sees_all_time(wishes.options),
            has_exclusions: !wishes.options.excluded.is_empty(),
            ticks_at_start: ticks(&pids),
            reaped_at_start: reaped_cpu_ns(),
            pids,
        }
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

    /// `lost_samples` are those of all events together.
    pub fn closing(&self, events: &Events, running: &[Task], lost_samples: u64) -> Closing {
        let counts: Vec<_> =
            (0..self.choices.len()).map(|event| events.total(|role| role.event() == Some(event))).collect();
        let timer = Some(events.total(|role| role == Role::Timer)).filter(|timer| timer.running_ns > 0);
        let lost = |event: usize| if counts.len() == 1 { lost_samples } else { counts[event].lost };
        let total = |event: usize| {
            let (Choice { code, modifiers, selector, .. }, count) = (&self.choices[event], counts[event]);
            // An event of one kind of core has no counter while the thread is on another.
            let is_everywhere = selector.variants.len() > 1 || selector.variants[0].cpus.is_none();
            let coverage = timer
                .filter(|_| is_everywhere)
                .map(|timer| count.running_ns as f64 / timer.running_ns as f64);
            EventTotal {
                event,
                counted: (code.is_software() && (modifiers.user || !code.is_clock())).then_some(count.value),
                lost_samples: lost(event),
                reason: match code.is_clock() {
                    true if modifiers.kernel => Unsampled::Missed,
                    true => Unsampled::System,
                    false => Unsampled::Short,
                },
                coverage: coverage.filter(|&coverage| coverage < UNSHARED).unwrap_or(1.0),
            }
        };
        let rest = (usize::from(self.by_thread)..counts.len()).filter(|_| !self.has_exclusions);
        let all = Count { running_ns: timer.unwrap_or(counts[0]).running_ns, ..counts[0] };
        let mut closing =
            Closing { all, events: rest.map(total).collect(), lost_samples: lost(0), ..Closing::default() };
        if self.by_thread {
            let first = &self.choices[0];
            closing.totals = self.threads(events, running, all);
            let is_unseen =
                !first.code.is_clock() && !first.modifiers.kernel && first.selector.modifiers.kernel;
            closing.user_share = self.user_share().filter(|_| is_unseen);
        }
        closing
    }

    /// The totals of the threads that did not report their own.
    fn threads(&self, events: &Events, running: &[Task], all: Count) -> Vec<(Task, Count)> {
        let own = |family| events.total_of(family, |role| role == Role::OwnTotal);
        let mut totals: HashMap<_, _> =
            events.families.iter().filter_map(|family| Some((family.task?, own(family)))).collect();
        let rate = if self.choices[0].code.is_clock() {
            1.0
        } else {
            all.value as f64 / all.running_ns.max(1) as f64
        };
        // The others began during the recording, so all their time counts.
        let others = running
            .iter()
            .filter(|_| self.sees_all_time)
            .filter_map(|&task| Some((task, proc::cpu_time_ns(task)?)));
        for (task, time) in others {
            totals
                .entry(task)
                .or_insert(Count { value: (time as f64 * rate) as u64, ..Count::of_time(time) });
        }
        totals.into_iter().collect()
    }
}
