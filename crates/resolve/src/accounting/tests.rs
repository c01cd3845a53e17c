use super::*;
use Unsampled::*;
use calor_profile::{Event, Unit};
use calor_unwind::Arch;

const MS: u64 = 1_000_000;

/// A accounting whose threads are all called `worker`, each in a process of its own.
struct Recording(CpuAccounting);

fn task(tid: u32) -> Task {
    Task { pid: tid, tid }
}

impl Recording {
    fn new(period: Option<Period>, sees_kernel: bool) -> Self {
        let events = ["first", "second"].map(|name| Event::new(name, Unit::Count));
        Self(CpuAccounting::new(&Setup { period, sees_kernel, ..Setup::new(Arch::X86_64, events.into()) }))
    }

    /// The CPU clock, with a period of 1 ms.
    fn of_clock(sees_kernel: bool) -> Self {
        Self::new(Some(Period::Fixed(MS)), sees_kernel)
    }

    fn tell(&mut self, usage: Usage) {
        let describe =
            |Task { pid, tid }| Thread { pid, tid, name: "worker".into(), process: "worker".into() };
        self.0.accept(usage, describe);
    }

    /// A sample at the end of each of these milliseconds.
    fn samples(&mut self, tid: u32, milliseconds: std::ops::Range<u64>, weight: u64) {
        for ms in milliseconds {
            self.0.sample(0, task(tid), (ms + 1) * MS, 0, weight, true);
        }
    }

    fn ran(&mut self, tid: u32, from_ms: u64, to_ms: u64, cpu_ns: u64) {
        self.tell(Usage::Ran { task: task(tid), from: from_ms * MS, to: to_ms * MS, cpu_ns });
    }

    fn end(&mut self, tid: u32, unfinished_ns: u64) {
        self.tell(Usage::Ended { task: task(tid), unfinished_ns: Some(unfinished_ns) });
    }

    /// The segment's gaps as thread, reason, weight, and start and end in milliseconds.
    fn gaps(&mut self) -> Vec<(u32, Unsampled, u64, u64, u64)> {
        let gaps = self.0.end_segment().gaps;
        gaps.iter().map(|gap| (gap.thread.tid, gap.reason, gap.weight, gap.from / MS, gap.to / MS)).collect()
    }
}

#[test]
fn threads_of_one_name_keep_their_own_time() {
    let mut recording = Recording::of_clock(false);
    for (tid, cpu_ms) in [(1, 0), (2, 30), (3, 60)] {
        recording.ran(tid, 0, 100, cpu_ms * MS);
        recording.end(tid, 0);
    }
    assert_eq!(recording.gaps(), [(2, System, 30 * MS, 0, 100), (3, System, 60 * MS, 0, 100)]);
}

#[test]
fn a_thread_shorter_than_a_period_has_its_gap_within_its_life() {
    let mut recording = Recording::of_clock(true);
    recording.ran(7, 40, 41, 300_000);
    recording.end(7, 300_000);
    assert_eq!(recording.gaps(), [(7, Short, 300_000, 40, 41)]);
}

#[test]
fn a_gap_goes_where_there_are_no_samples() {
    let mut recording = Recording::of_clock(false);
    recording.samples(1, 0..100, MS);
    recording.samples(1, 300..400, MS);
    recording.ran(1, 0, 400, 350 * MS);
    recording.end(1, 0);
    assert_eq!(recording.gaps(), [(1, System, 150 * MS, 100, 300)]);
}

#[test]
fn a_thread_that_runs_on_has_gaps_in_each_segment_but_for_the_period_under_way() {
    let mut recording = Recording::of_clock(false);
    recording.ran(1, 0, 10, 10 * MS);
    assert_eq!(recording.gaps(), [(1, System, 9 * MS, 0, 10)]);
    recording.ran(1, 10, 20, 5 * MS);
    assert_eq!(recording.gaps(), [(1, System, MS, 0, 10), (1, System, 4 * MS, 10, 20)]);
    recording.tell(Usage::Closed);
    assert_eq!(recording.gaps(), [(1, Short, MS, 10, 20)]);
}

#[test]
fn a_clock_that_is_read_a_tick_late_makes_no_gap_and_fills_no_stretch_twice() {
    let mut recording = Recording::of_clock(false);
    // Thread 1 is sampled all the time, and thread 2 is in the kernel all the time.
    for (from, cpu_ms) in [(0, 6), (10, 14), (20, 7), (30, 13)] {
        recording.samples(1, from..from + 10, MS);
        recording.ran(1, from, from + 10, cpu_ms * MS);
        recording.ran(2, from, from + 10, cpu_ms * MS);
    }
    recording.end(1, 0);
    recording.end(2, 0);
    assert_eq!(recording.gaps(), [0, 10, 20, 30].map(|from| (2, System, 10 * MS, from, from + 10)));
}

#[test]
fn samples_count_by_their_own_weight_when_the_rate_changes() {
    let mut recording = Recording::of_clock(true);
    recording.samples(1, 0..10, MS);
    recording.samples(1, 13..14, 4 * MS);
    recording.samples(1, 17..18, 4 * MS);
    recording.ran(1, 0, 18, 18 * MS);
    recording.end(1, 0);
    let statement = recording.0.end_segment();
    assert_eq!((statement.gaps, statement.cpu_time_ns), (Vec::new(), Some(18 * MS)));
}

#[test]
fn whole_periods_without_a_sample_are_lost_or_else_system_time() {
    let mut recording = Recording::of_clock(false);
    recording.samples(1, 0..3, MS);
    recording.ran(1, 0, 15, 10 * MS + 200);
    recording.end(1, 200);
    recording.tell(Usage::Shortfall(Shortfall { lost_samples: 2, ..Shortfall::default() }));
    let expected = [(Short, 200), (Lost, 2 * MS), (System, 5 * MS)];
    assert_eq!(recording.gaps(), expected.map(|(reason, weight)| (1, reason, weight, 0, 15)));
}

#[test]
fn a_period_handed_to_another_thread_is_not_counted_twice() {
    let mut recording = Recording::of_clock(true);
    recording.samples(1, 0..1, MS);
    recording.samples(2, 1..3, MS);
    for tid in [1, 2] {
        recording.ran(tid, 0, 3, 3 * MS / 2);
        recording.end(tid, MS / 2);
    }
    assert_eq!(recording.gaps(), []);
}

#[test]
fn a_thread_that_takes_the_leaders_id_takes_its_samples_along() {
    let mut recording = Recording::of_clock(true);
    recording.samples(2, 0..8, MS);
    recording.tell(Usage::Renumbered { former: task(2), task: task(1) });
    recording.ran(1, 0, 9, 9 * MS);
    recording.end(1, MS);
    assert_eq!(recording.gaps(), [(1, Short, MS, 0, 9)]);
}

#[test]
fn time_that_no_thread_reported_is_not_blamed_on_one_of_several() {
    for (tids, owner) in [(&[5][..], 5), (&[5, 6], 0)] {
        let mut recording = Recording::of_clock(true);
        for &tid in tids {
            recording.ran(tid, 0, 100, 0);
        }
        recording.tell(Usage::Whole { from: 0, to: 100 * MS, cpu_ns: 40 * MS, reason: Unfollowed });
        assert_eq!(recording.gaps(), [(owner, Unfollowed, 40 * MS, 0, 100)]);
    }
}

#[test]
fn cycles_in_the_kernel_go_to_the_thread_that_has_too_few() {
    let mut recording = Recording::new(Some(Period::Cycles(MS)), false);
    // Each runs for 101 ms at 3 cycles a nanosecond. The second is in the kernel for half of that.
    for (tid, cycles) in [(1, 3 * MS), (2, 3 * MS / 2)] {
        recording.samples(tid, 1..101, cycles);
        recording.ran(tid, 0, 101, 101 * MS);
    }
    recording.tell(Usage::Shortfall(Shortfall { user_share: 0.75, ..Shortfall::default() }));
    let statement = recording.0.end_segment();
    let system: u64 = statement.gaps.iter().map(|gap| gap.weight).sum();
    assert!(statement.gaps.iter().all(|gap| (gap.thread.tid, gap.reason) == (2, System)), "{statement:?}");
    assert!(system.abs_diff(150 * MS) < 10, "{statement:?}");
    assert_eq!(statement.cpu_time_ns, Some(202 * MS));
}

#[test]
fn cycles_that_had_a_counter_for_half_of_the_time_say_so() {
    let mut recording = Recording::new(Some(Period::Cycles(MS)), true);
    recording.samples(1, 1..51, 2 * MS);
    recording.ran(1, 0, 101, 101 * MS);
    recording.tell(Usage::Shortfall(Shortfall { coverage: 0.5, ..Shortfall::default() }));
    let gaps = recording.gaps();
    assert!(gaps.iter().all(|gap| gap.1 == Multiplexed), "{gaps:?}");
    assert!(gaps.iter().map(|gap| gap.2).sum::<u64>().abs_diff(100 * MS) < 10, "{gaps:?}");
}

#[test]
fn another_event_tells_each_segment_what_is_new() {
    let mut recording = Recording::new(None, true);
    let mut second = |from: u64, lost_samples| {
        for _ in 0..8 {
            recording.0.sample(1, task(1), from * MS, 0, 100, true);
        }
        let (from, to) = (from * MS, (from + 1000) * MS);
        let total =
            EventTotal { event: 1, from, to, counted: None, lost_samples, reason: Short, coverage: 0.25 };
        recording.tell(Usage::Event(total));
        recording.gaps()
    };
    assert_eq!(second(0, 2), [(0, Lost, 200, 0, 1000), (0, Multiplexed, 3000, 0, 1000)]);
    assert_eq!(second(1000, 2), [(0, Multiplexed, 2400, 1000, 2000)]);
}

#[test]
fn any_thread_adds_up_to_its_clock_and_never_runs_faster_than_time() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut recording = Recording::of_clock(false);
        let (mut sampled, mut used, mut reported, mut read_at, mut gaps) = (0, 0, 0, 0, Vec::new());
        // In each millisecond it sleeps, is sampled or is in the kernel. A reading may be up to 4 ms old.
        let mut used_at = vec![0];
        for ms in 0..1000 {
            let state = random.u8(..3);
            used += u64::from(state > 0) * MS;
            if state == 1 {
                recording.samples(1, ms..ms + 1, MS);
                sampled += MS;
            }
            used_at.push(used);
            if ms == 999 || random.u8(..12) == 0 {
                let age = if ms == 999 { 0 } else { random.usize(..=4).min(ms as usize) };
                let reading = used_at[used_at.len() - 1 - age].max(reported);
                recording.ran(1, read_at, ms + 1, reading - reported);
                (reported, read_at) = (reading, ms + 1);
            }
            if ms % 300 == 299 {
                gaps.extend(recording.gaps());
            }
        }
        recording.tell(Usage::Closed);
        gaps.extend(recording.gaps());
        assert_eq!(sampled + gaps.iter().map(|gap| gap.2).sum::<u64>(), used);
        assert!(gaps.iter().all(|&(_, _, weight, from, to)| weight <= (to - from) * MS), "{gaps:?}");
    }
}
