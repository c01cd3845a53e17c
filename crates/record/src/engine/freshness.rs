//! How old the reading of a thread's CPU clock may be.
//!
//! The scheduler brings a running thread's clock up to date only at a tick. That is a second away on a CPU with
//! `nohz_full`, and may come at any time on a virtual CPU that has to wait for a real one.

/// A thread whose clock has stood for this long is asked whether it sleeps. Asking costs more than a reading.
const MAX_DOUBT_NS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Freshness {
    /// The last reading was exact at this time, or at a later one.
    pub exact_at: u64,
    last_ns: u64,
    read_at: u64,
    is_asleep: bool,
}

impl Freshness {
    pub fn new(time: u64) -> Self {
        Self { exact_at: time, read_at: time, ..Self::default() }
    }

    /// Takes in a reading that was made no earlier than `time`.
    pub fn read(&mut self, cpu_ns: u64, time: u64, is_blocked: impl FnOnce() -> bool) {
        let read_before = std::mem::replace(&mut self.read_at, time);
        if std::mem::replace(&mut self.last_ns, cpu_ns) != cpu_ns {
            (self.exact_at, self.is_asleep) = (read_before, false);
        } else if self.is_asleep || time > self.exact_at + MAX_DOUBT_NS && is_blocked() {
            (self.exact_at, self.is_asleep) = (time, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_clock_that_stands_is_out_of_date_unless_its_thread_sleeps() {
        let mut freshness = Freshness::new(0);
        let mut exact_at = |cpu_ms, ms, is_blocked| {
            freshness.read(cpu_ms * MS, ms * MS, || is_blocked);
            freshness.exact_at / MS
        };
        assert_eq!([exact_at(8, 10, false), exact_at(16, 20, false)], [0, 10]);
        assert_eq!([exact_at(16, 30, false), exact_at(16, 900, false)], [10, 10]);
        assert_eq!([exact_at(905, 910, true), exact_at(905, 920, true)], [900, 900]);
        assert_eq!([exact_at(905, 1100, true), exact_at(905, 5000, true)], [1100, 5000]);
        assert_eq!([exact_at(906, 5010, false), exact_at(906, 5020, false)], [5000, 5000]);
    }
}
