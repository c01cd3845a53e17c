//! Tells a thread that is runnable because its wait has just ended from one that is at work.
//!
//! Some calls return the same when a stop breaks them off and when their time is up. Only how long the thread had slept
//! says which it was.

use calor_target::proc::Schedstat;

/// A thread that has been preempted this soon after waking may not have left its call.
const WAY_OUT_NS: u64 = 20_000;
/// One that goes straight from its call to a stop uses less CPU time than this.
const WAY_TO_STOP_NS: u64 = 100_000;

/// What the looks at one thread have shown.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Waking {
    /// Its figures in its present sleep, and the time of the first look that found it in that.
    asleep: Option<(Schedstat, u64)>,
    /// Its figures at the last look, and how long it had slept then, if it was still in that call.
    in_call: Option<(Schedstat, u64)>,
    /// Whether it was without a CPU at the last look, and had hardly had one since its sleep. A stop would find it where
    /// it woke, which is no sample, and might take the end of its call for a break.
    pub has_just_woken: bool,
}

impl Waking {
    /// Takes in a look. `figures` were read before the state.
    pub fn look(&mut self, figures: Schedstat, is_blocked: bool, time: u64) {
        let last = self.asleep.take_if(|(asleep, _)| *asleep != figures).or(self.asleep);
        if is_blocked {
            self.asleep.get_or_insert((figures, time));
        }
        // The time of a thread that is on a CPU is not up to date. That one leaves its call before a request comes.
        let is_in_call = |asleep: Schedstat| {
            let ran_ns = figures.cpu_ns.saturating_sub(asleep.cpu_ns);
            figures == asleep || figures.runs == asleep.runs + 1 && (1..WAY_OUT_NS).contains(&ran_ns)
        };
        self.has_just_woken = last.is_some_and(|(asleep, _)| {
            figures == asleep || (1..WAY_TO_STOP_NS).contains(&figures.cpu_ns.saturating_sub(asleep.cpu_ns))
        });
        self.in_call =
            last.filter(|&(asleep, _)| is_in_call(asleep)).map(|(_, since)| (figures, time - since));
    }

    /// How long it had slept at least in the call that it has stopped in, or 0 if that call is new. It may have got there
    /// between the last look and the request to stop.
    pub(super) fn slept_ns(&self, at_stop: Schedstat) -> u64 {
        match self.in_call {
            Some((at_look, slept_ns))
                if at_stop.runs == at_look.runs + 1 && at_stop.cpu_ns < at_look.cpu_ns + WAY_TO_STOP_NS =>
            {
                slept_ns
            }
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair has the CPU time and the number of runs.
    fn slept(was_blocked: bool, at_look: (u64, u64), at_stop: (u64, u64)) -> u64 {
        let figures = |(cpu_ns, runs)| Schedstat { cpu_ns, queued_ns: 0, runs };
        let mut waking = Waking::default();
        waking.look(figures((1000, 5)), was_blocked, 100);
        waking.look(figures((1000, 5)), was_blocked, 200);
        waking.look(figures(at_look), false, 900);
        waking.slept_ns(figures(at_stop))
    }

    #[test]
    fn a_thread_that_has_hardly_run_since_its_sleep_is_still_in_its_call() {
        assert_eq!([slept(true, (1000, 5), (9000, 6)), slept(true, (6000, 6), (9000, 7))], [800, 800]);
    }

    #[test]
    fn one_that_was_on_a_cpu_or_has_worked_or_slept_since_is_in_a_new_call() {
        assert_eq!([slept(false, (1000, 5), (9000, 6)), slept(true, (1000, 6), (9000, 7))], [0, 0]);
        assert_eq!([slept(true, (90_000, 6), (99_000, 7)), slept(true, (1000, 5), (300_000, 6))], [0, 0]);
        assert_eq!(slept(true, (1000, 5), (9000, 7)), 0);
    }
}
