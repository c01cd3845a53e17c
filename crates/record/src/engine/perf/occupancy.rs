//! Tells whether the program leaves the recorder a CPU.

/// A program is judged over this long. A shorter one needs all the samples that it can get.
const WINDOW_NS: u64 = 60_000_000;
/// What the recorder wants left free at the full rate: most of one CPU, and a share of each that it samples.
const FIXED_CPUS: f64 = 0.6;
const CPUS_PER_BUSY_CPU: f64 = 0.1;

pub(super) struct Occupancy {
    /// The CPUs that Calor may use, by its affinity and its control group's quota.
    cpus: f64,
    window_at: u64,
    sampled_ns: u64,
    fills_machine: bool,
}

impl Occupancy {
    pub fn new(cpus: usize, time: u64) -> Self {
        Self { cpus: cpus as f64, window_at: time, sampled_ns: 0, fills_machine: false }
    }

    /// Takes in the weight of a sample of the CPU clock.
    pub fn add(&mut self, cpu_ns: u64) {
        self.sampled_ns = self.sampled_ns.saturating_add(cpu_ns);
    }

    pub fn fills_machine(&mut self, time: u64) -> bool {
        if time >= self.window_at + WINDOW_NS {
            let busy = std::mem::take(&mut self.sampled_ns) as f64 / (time - self.window_at) as f64;
            self.fills_machine = self.cpus - busy < FIXED_CPUS + CPUS_PER_BUSY_CPU * busy;
            self.window_at = time;
        }
        self.fills_machine
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_full_when_the_recorder_would_get_no_cpu_of_its_own() {
        let is_full = |cpus, busy: f64| {
            let mut occupancy = Occupancy::new(cpus, 0);
            occupancy.add((busy * 1e8) as u64);
            assert!(!occupancy.fills_machine(1_000_000));
            occupancy.fills_machine(100_000_000)
        };
        assert_eq!([is_full(1, 0.9), is_full(2, 1.5), is_full(64, 60.0)], [true; 3]);
        assert_eq!([is_full(1, 0.1), is_full(2, 1.0), is_full(64, 32.0)], [false; 3]);
    }
}
