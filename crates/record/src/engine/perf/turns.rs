//! Adds up each thread's turns on a CPU, on kernels that do not report its totals as it ends.
//!
//! Nothing else tells the last stretch of a thread that is gone from `/proc`, which is all of a short one's life.

use super::plan::PerfConfig;
use calor_perf_event::{Switch, Task};
use std::collections::HashMap;

/// Linux stopped writing `PERF_RECORD_READ` at a thread's exit in 5.13, and writes it again from 6.19.
const FIRST_WITH_TOTALS: (u32, u32) = (6, 19);
/// A program that makes more records than this in a window, for each CPU, would be slowed by them.
const MAX_RECORDS: u64 = 10_000;
const WINDOW_NS: u64 = 100_000_000;

pub(super) fn kernel_reports_totals() -> bool {
    nix::sys::utsname::uname().is_ok_and(|system| has_totals(&system.release().to_string_lossy()))
}

fn has_totals(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map_while(|it| it.parse().ok());
    numbers.next().zip(numbers.next()) >= Some(FIRST_WITH_TOTALS)
}

/// What the records of switches cost the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Bearable,
    /// They are to be turned off, unless waits need them. This is said once.
    TooHigh,
}

#[derive(Default)]
struct ThreadTurns {
    total_ns: u64,
    on_cpu_since: Option<u64>,
}

impl ThreadTurns {
    fn count_until(&mut self, time: u64) {
        if let Some(since) = &mut self.on_cpu_since {
            self.total_ns += time.saturating_sub(std::mem::replace(since, time));
        }
    }
}

#[derive(Default)]
pub(super) struct Turns {
    is_counting: bool,
    is_paused: bool,
    has_missed_some: bool,
    threads: HashMap<Task, ThreadTurns>,
    /// `None` if the records are there anyway.
    max_records: Option<u64>,
    window_at: u64,
    records: u64,
}

impl Turns {
    pub fn new(perf: &PerfConfig<'_>) -> Self {
        let is_needed = !perf.has_totals && perf.accounts_by_thread();
        // The switches for waits are those of all CPUs.
        let has_other_cpus = perf.config.off_cpu && perf.chosen != perf.online;
        let has_switches = perf.config.off_cpu || !perf.is_short_of_descriptors;
        Self {
            is_counting: is_needed && !has_other_cpus && has_switches,
            has_missed_some: is_needed && !has_switches,
            is_paused: perf.starts_paused(),
            max_records: (!perf.config.off_cpu).then_some(MAX_RECORDS * perf.chosen.len() as u64),
            ..Self::default()
        }
    }

    pub fn switched(&mut self, task: Task, time: u64, kind: Switch) -> Cost {
        if !self.is_counting {
            return Cost::Bearable;
        }
        let thread = self.threads.entry(task).or_default();
        if !self.is_paused {
            thread.count_until(time);
        }
        thread.on_cpu_since = (kind == Switch::In).then_some(time);

        if time > self.window_at + WINDOW_NS {
            (self.window_at, self.records) = (time, 0);
        }
        self.records += 1;
        if self.max_records.is_none_or(|most| self.records <= most) {
            return Cost::Bearable;
        }
        self.lost_switches();
        self.is_counting = false;
        Cost::TooHigh
    }

    /// A turn whose end may have been lost is not counted.
    pub fn lost_switches(&mut self) {
        self.has_missed_some |= self.is_counting;
        for thread in self.threads.values_mut() {
            thread.on_cpu_since = None;
        }
    }

    /// The thread that has called `execve` is the only one left, and has the id of `task` now.
    pub fn executed(&mut self, task: Task) {
        if !self.threads.contains_key(&task) {
            let caller = self.threads.extract_if(|other, _| other.pid == task.pid).next();
            self.threads.extend(caller.map(|(_, turns)| (task, turns)));
        }
    }

    /// The CPU time that a thread is known to have used while it was recorded.
    pub fn exited(&mut self, task: Task, time: u64) -> u64 {
        let mut thread = self.threads.remove(&task).unwrap_or_default();
        if !self.is_paused {
            thread.count_until(time);
        }
        thread.total_ns
    }

    pub fn pause(&mut self, time: u64) {
        if !std::mem::replace(&mut self.is_paused, true) {
            for thread in self.threads.values_mut() {
                thread.count_until(time);
            }
        }
    }

    pub fn resume(&mut self, time: u64) {
        self.is_paused = false;
        for thread in self.threads.values_mut() {
            thread.on_cpu_since = thread.on_cpu_since.map(|_| time);
        }
    }

    /// Whether some threads may have ended with time that has not been counted.
    pub fn has_missed_some(&self) -> bool {
        self.has_missed_some
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: Task = Task { pid: 7, tid: 8 };

    #[test]
    fn releases_are_compared_by_their_numbers() {
        let releases = ["6.1.0-18-amd64", "5.20.3", "6.8", "6.19.0-rc1", "7.0+", "unknown"];
        assert_eq!(releases.map(has_totals), [false, false, false, true, true, false]);
    }

    #[test]
    fn a_thread_has_its_turns_up_to_its_exit_without_pauses_or_a_turn_whose_end_was_lost() {
        let mut turns = Turns { is_counting: true, ..Turns::default() };
        turns.switched(TASK, 100, Switch::In);
        turns.switched(TASK, 101, Switch::Blocked);
        turns.switched(TASK, 200, Switch::In);
        turns.pause(220);
        turns.resume(1000);
        turns.switched(TASK, 1300, Switch::Preempted);
        turns.switched(TASK, 2000, Switch::In);
        turns.lost_switches();
        turns.switched(TASK, 50_000, Switch::In);
        assert_eq!((turns.exited(TASK, 54_000), turns.has_missed_some()), (4321, true));
    }

    #[test]
    fn only_a_storm_of_switches_costs_too_much() {
        let costly = |gap_ns: u64| {
            let mut turns = Turns { is_counting: true, max_records: Some(MAX_RECORDS), ..Turns::default() };
            (0..50_000).filter(|&at| turns.switched(TASK, at * gap_ns, Switch::In) == Cost::TooHigh).count()
        };
        assert_eq!([costly(20_000), costly(2000)], [0, 1]);
    }
}
