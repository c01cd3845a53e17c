//! Which threads were merely idle. Their waits are long, and no one was waiting for them to end.

use super::{ThreadWaits, WaitDigest};
use crate::units::share;
use calor_profile::WaitKind;

/// A thread that spends this share of its time waiting for work is parked.
const PARKED_SHARE: f64 = 0.95;
/// A quiet thread runs for less than this share of its time, and blocks less often than this.
const QUIET_CPU_SHARE: f64 = 0.01;
const QUIET_WAITS_PER_SECOND: f64 = 10.0;
/// So is one that spends this share of its time in long waits.
const QUIET_LONG_SHARE: f64 = 0.9;
/// What a thread may take to start and to end, and still be quiet.
const WAITS_TO_START: u64 = 10;
const CPU_NS_TO_START: u64 = 5_000_000;
/// A thread that waits for locks and disks for this share of its time has work to do.
const HELD_UP_SHARE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    /// It waited for another thread or a child, or it is a runtime's thread that waited for work.
    Parked,
    /// It hardly ran. That is idle only if others did the work: a client with a slow server is quiet too.
    Quiet,
    /// It ran, but mostly waited for other threads and for children.
    Directing,
    Working,
}

impl WaitDigest {
    /// For each thread, whether it was idle.
    pub(super) fn idle_threads(&self) -> Vec<bool> {
        let judged: Vec<_> = self.threads.iter().map(|thread| self.activity(thread)).collect();
        let working = judged.iter().filter(|(activity, _)| *activity == Activity::Working);
        let working_ns = working.fold(0, |sum, &(_, time)| time.saturating_add(sum));
        let mut idle: Vec<_> = judged
            .iter()
            .map(|&(activity, time)| match activity {
                Activity::Parked => true,
                Activity::Quiet => working_ns >= time / 2,
                Activity::Directing | Activity::Working => false,
            })
            .collect();
        // Someone was the reason for the wall time, such as an event loop that waited for its replies.
        let has_waits = |number: &usize| !self.threads[*number].sites.is_empty();
        if (0..idle.len()).filter(has_waits).all(|number| idle[number])
            && let Some(busiest) = (0..idle.len()).rev().max_by_key(|&number| self.threads[number].cpu_ns)
        {
            idle[busiest] = false;
        }
        idle
    }

    /// What a thread did, and for how long it ran or was blocked.
    fn activity(&self, thread: &ThreadWaits) -> (Activity, u64) {
        let (mut for_others, mut for_work, mut held_up, mut unknown) = (0, 0, 0, 0);
        let mut time = thread.cpu_ns;
        for (&site, total) in &thread.sites {
            let (kind, place) = &self.sites.values[site];
            match kind {
                // How busy the machine was says nothing about the thread.
                WaitKind::Cpu | WaitKind::Stopped => continue,
                WaitKind::Thread | WaitKind::Child => for_others += total.all,
                WaitKind::Lock | WaitKind::Disk => held_up += total.all,
                WaitKind::Unknown => unknown += total.all,
                _ if place.function.is_none() => for_work += total.all,
                _ => {}
            }
            time = time.saturating_add(total.all);
        }
        let most_waits = WAITS_TO_START + (QUIET_WAITS_PER_SECOND * time as f64 / 1e9) as u64;
        let cpu_share = share(thread.cpu_ns.saturating_sub(CPU_NS_TO_START.min(time / 20)), time);
        let hardly_ran = cpu_share < QUIET_CPU_SHARE && thread.count <= most_waits;
        // A burst of work, such as a last checkpoint, does not make the long waits before it matter.
        let mostly_slept = share(thread.long_ns, time) >= QUIET_LONG_SHARE;
        let activity = if share(for_others + for_work, time - unknown) >= PARKED_SHARE {
            Activity::Parked
        } else if (hardly_ran || mostly_slept) && share(held_up, time) < HELD_UP_SHARE {
            Activity::Quiet
        } else if for_others > time / 2 {
            Activity::Directing
        } else {
            Activity::Working
        };
        (activity, time)
    }
}
