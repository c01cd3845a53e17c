//! Measures the time that the kernel takes to wake a thread.
//!
//! The kernel does that with interrupts off, and charges it to the thread, so no stop finds the thread there. It would go to
//! whichever sample comes next. But a [lookout](super::lookouts) wakes at random, so how often it finds a thread tells how
//! much of that thread's time can be seen. The rest is of its wakings. That is a lower bound: where threads compete with the
//! lookout for its CPU, a find in doubt counts as one.

/// Longer turns hide too little to measure it by.
const MAX_MEASURED_TURN_NS: f64 = 200_000.0;
/// No waking takes longer. Any more is missing for other reasons, such as a crowded machine.
const MAX_WAKING_NS: f64 = 30_000.0;
/// The figure counts from the first number of finds on, and is of about the latest so many.
const MIN_FINDS: f64 = 30.0;
const REMEMBERED_FINDS: f64 = 8000.0;

/// A profile has a note if turns shorter than this have a quarter of its time, and at least so much.
const MAX_NOTED_TURN_NS: u64 = 150_000;
const MIN_NOTED_NS: u64 = 100_000_000;
/// A thread's turns are judged by about this much of its latest CPU time. A shorter view would pick out the stretches in
/// which a thread with turns of both kinds has short ones.
const REMEMBERED_NS: u64 = 1_000_000_000;

/// What the looks have found of one thread.
#[derive(Default)]
pub(super) struct Sightings {
    cpu_ns: u64,
    turns: u64,
    /// The number of the lookouts' last call at which it could have been stopped.
    last_summons: Option<u64>,
    /// Since its last sample: the time that its finds stand for by the lookouts' rate.
    seen_ns: u64,
}

impl Sightings {
    pub fn add_turns(&mut self, cpu_ns: u64, turns: u64) {
        (self.cpu_ns, self.turns) = (self.cpu_ns + cpu_ns, self.turns + turns);
        if self.cpu_ns > REMEMBERED_NS {
            (self.cpu_ns, self.turns) = (self.cpu_ns / 2, self.turns / 2);
        }
    }

    /// How many of the lookouts' calls a look at this one speaks for.
    pub fn calls_until(&mut self, summons: u64) -> u64 {
        self.last_summons.replace(summons).map_or(1, |last| summons - last)
    }

    pub fn add_find(&mut self, seen_ns: u64) {
        self.seen_ns += seen_ns;
    }
}

/// The sums over the samples of all threads with short turns.
#[derive(Default)]
pub(super) struct Wakings {
    cpu_ns: f64,
    turns: f64,
    /// The time that the lookouts' finds stand for, the sum of its squares, and their number.
    seen_ns: f64,
    seen_squares: f64,
    finds: f64,
    /// The time of all samples, and of those with short turns.
    total_ns: u64,
    often_woken_ns: u64,
}

impl Wakings {
    /// Takes in a sample for `cpu_ns` of a thread's time, and returns how much of that is of wakings.
    pub fn take_sample(&mut self, cpu_ns: u64, thread: &mut Sightings, has_brief_turns: bool) -> u64 {
        self.total_ns += cpu_ns;
        if !has_brief_turns {
            return 0;
        }
        let turn_ns = thread.cpu_ns / thread.turns.max(1);
        if turn_ns < MAX_NOTED_TURN_NS {
            self.often_woken_ns += cpu_ns;
        }
        self.add(cpu_ns, turn_ns, std::mem::take(&mut thread.seen_ns));
        self.hidden_in(cpu_ns, turn_ns)
    }

    /// Whether what the estimate leaves out may matter.
    pub fn are_many(&self) -> bool {
        self.often_woken_ns > MIN_NOTED_NS.max(self.total_ns / 4)
    }

    fn add(&mut self, cpu_ns: u64, turn_ns: u64, seen_ns: u64) {
        let (cpu_ns, turn_ns, seen_ns) = (cpu_ns as f64, turn_ns.max(1) as f64, seen_ns as f64);
        if turn_ns > MAX_MEASURED_TURN_NS {
            return;
        }
        let kept = 1.0 - 1.0 / REMEMBERED_FINDS;
        self.cpu_ns = kept * self.cpu_ns + cpu_ns;
        self.turns = kept * self.turns + cpu_ns / turn_ns;
        self.seen_ns = kept * self.seen_ns + seen_ns;
        self.seen_squares = kept * kept * self.seen_squares + seen_ns * seen_ns;
        self.finds = kept * self.finds + f64::from(seen_ns > 0.0);
    }

    /// How much of `cpu_ns`, used in turns of `turn_ns`, is of wakings. Half a standard error is left to the samples, so that
    /// chance alone makes little.
    fn hidden_in(&self, cpu_ns: u64, turn_ns: u64) -> u64 {
        if self.finds < MIN_FINDS {
            return 0;
        }
        let unseen_ns = self.cpu_ns - self.seen_ns - self.seen_squares.sqrt() / 2.0;
        let waking_ns = (unseen_ns / self.turns).clamp(0.0, MAX_WAKING_NS);
        (cpu_ns as f64 * (waking_ns / turn_ns.max(1) as f64).min(0.9)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share that is taken for wakings, after a lookout has called 40,000 times on a thread that runs for a quarter of
    /// the time.
    fn hidden_share(turn_ns: u64, waking_ns: u64) -> f64 {
        let (mut random, mut wakings, mut cpu_ns) = (fastrand::Rng::with_seed(1), Wakings::default(), 0);
        for _ in 0..40_000 {
            cpu_ns += 250_000;
            if (waking_ns..turn_ns).contains(&random.u64(..4 * turn_ns)) {
                wakings.add(std::mem::take(&mut cpu_ns), turn_ns, 1_000_000);
            }
        }
        wakings.hidden_in(1_000_000, turn_ns) as f64 / 1e6
    }

    #[test]
    fn a_note_is_due_only_for_very_brief_turns_with_much_of_the_time() {
        let is_due = |turn_ns: u64, steady_ns| {
            let (mut wakings, mut thread) = (Wakings::default(), Sightings::default());
            thread.add_turns(10 * turn_ns, 10);
            wakings.take_sample(steady_ns, &mut Sightings::default(), false);
            wakings.take_sample(1_000_000_000, &mut thread, true);
            wakings.are_many()
        };
        assert_eq!(
            [is_due(50_000, 0), is_due(500_000, 0), is_due(50_000, 4_000_000_000)],
            [true, false, false]
        );
    }

    #[test]
    fn what_the_lookouts_do_not_find_is_of_wakings_up_to_a_limit() {
        for (turn_ns, waking_ns, share) in [(60_000, 15_000, 0.25), (60_000, 0, 0.0), (150_000, 75_000, 0.2)]
        {
            let found = hidden_share(turn_ns, waking_ns);
            assert!((found - share).abs() < 0.02, "{turn_ns} {waking_ns}: {found}");
        }
        assert_eq!(hidden_share(1_000_000, 15_000), 0.0);
    }
}
