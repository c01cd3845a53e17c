//! Decides how often a deep thread is stopped.
//!
//! At first that is at every sample, so that a brief or idle thread has as many whole stacks as any. Then the rate goes
//! down until the stops take a small share of its time. It goes down in steps, because the samples after a thread's
//! last stop are cut if they are many more than the stops before them stand for.

/// Stops may cost a thread this much before their rate goes down.
const FREE_STOPS_NS: u64 = 3_000_000;
/// After that, they take at most one part in this many of its time.
const BUDGET_DIVISOR: u64 = 40;
/// The same for a thread whose runtime keeps its frames outside the stack. All of its stacks come from stops.
const RUNTIME_BUDGET_DIVISOR: u64 = 11;
/// Such a thread needs no stops closer than this. Its intervals are then shortened by a fifth, which leaves over 500
/// stops a second after the time that they take.
const RUNTIME_INTERVAL_NS: u64 = 2_000_000;
/// A copy in a sample's interrupt needs no timer of its own and no switch, so more of the time is left for it.
const INTERRUPT_BUDGET_DIVISOR: u64 = 22;
/// The rate is halved at most once in this many stops.
const STOPS_PER_STEP: u32 = 4;
/// A trigger faster than this would leave the thread no time to run.
const MIN_PERIOD_NS: u64 = 200_000;

pub(super) struct StopRate {
    /// Whether the thread's process has such a runtime.
    pub has_runtime: bool,
    is_in_interrupt: bool,
    /// A power of two, so that it seldom changes.
    samples_per_stop: u32,
    stops_at_this_rate: u32,
    /// What its stops have cost it beyond the refills, and what one has cost lately.
    spent_ns: u64,
    usual_cost_ns: u64,
}

impl StopRate {
    pub fn new() -> Self {
        Self {
            has_runtime: false,
            is_in_interrupt: false,
            samples_per_stop: 1,
            stops_at_this_rate: 0,
            spent_ns: 0,
            usual_cost_ns: 0,
        }
    }

    /// For stops that are copies by the BPF program.
    pub fn in_interrupt() -> Self {
        Self { is_in_interrupt: true, ..Self::new() }
    }

    pub fn samples_per_stop(&self) -> u32 {
        self.samples_per_stop
    }

    /// The mean CPU time from one stop to the next. `period_ns` is the time between two samples.
    pub fn interval_ns(&self, period_ns: u64) -> u64 {
        let interval_ns = u64::from(self.samples_per_stop) * period_ns;
        if self.has_runtime && self.samples_per_stop > 1 { interval_ns / 5 * 4 } else { interval_ns }
    }

    /// Keeps stops at least this far apart. `period_ns` is the time between two samples.
    pub fn keep_apart(&mut self, interval_ns: u64, period_ns: u64) {
        self.samples_per_stop =
            self.samples_per_stop.max(samples_in(interval_ns.max(MIN_PERIOD_NS), period_ns));
    }

    /// Gives back some of the time for free stops.
    pub fn refill(&mut self, ns: u64) {
        self.spent_ns = self.spent_ns.saturating_sub(ns);
    }

    /// Takes in what a stop has cost, and sets the rate for the next.
    pub fn add_stop(&mut self, cost_ns: u64, period_ns: u64) {
        self.spent_ns = (self.spent_ns + cost_ns).min(2 * FREE_STOPS_NS);
        self.usual_cost_ns = (15 * self.usual_cost_ns + cost_ns) / 16;
        self.stops_at_this_rate = self.stops_at_this_rate.saturating_add(1);

        let is_free = self.spent_ns < FREE_STOPS_NS;
        let due_at = |cost_ns: u64| {
            let interval_ns = if is_free {
                0
            } else if self.is_in_interrupt {
                cost_ns * if self.has_runtime { RUNTIME_BUDGET_DIVISOR } else { INTERRUPT_BUDGET_DIVISOR }
            } else if self.has_runtime {
                RUNTIME_INTERVAL_NS.max(RUNTIME_BUDGET_DIVISOR * cost_ns)
            } else {
                BUDGET_DIVISOR * cost_ns
            };
            samples_in(interval_ns.max(MIN_PERIOD_NS), period_ns)
        };
        let (present, due) = (self.samples_per_stop, due_at(self.usual_cost_ns));
        let has_room = self.has_runtime && due_at(self.usual_cost_ns / 8 * 9) < present;
        if due > present && self.stops_at_this_rate >= STOPS_PER_STEP {
            (self.samples_per_stop, self.stops_at_this_rate) = (2 * present, 0);
        } else if 2 * due < present || due < present && is_free || has_room {
            // A cost near the boundary between two rates must not switch between them at each stop.
            (self.samples_per_stop, self.stops_at_this_rate) = (due, 0);
        }
    }
}

fn samples_in(interval_ns: u64, period_ns: u64) -> u32 {
    interval_ns.div_ceil(period_ns).next_power_of_two() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_stops_become_rarer_in_steps_until_they_fit_the_budget() {
        let (mut rate, mut intervals) = (StopRate::new(), Vec::new());
        for _ in 0..100 {
            rate.add_stop(1_000_000, 250_000);
            intervals.push(rate.samples_per_stop());
        }
        assert_eq!(intervals[..12], [1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 8]);
        // A stop of 1 ms in every 40 ms is one in 160 samples.
        assert_eq!(intervals[99], 256);
    }

    #[test]
    fn a_runtime_gets_over_500_stops_a_second_again_after_some_slow_ones() {
        let mut rate = StopRate { has_runtime: true, ..StopRate::new() };
        for cost_ns in [[250_000; 100], [100_000; 100]].concat() {
            rate.add_stop(cost_ns, 1_000_000);
        }
        assert!(rate.interval_ns(1_000_000) + 100_000 < 2_000_000);
    }
}
