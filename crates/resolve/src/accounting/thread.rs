//! One thread's CPU time against its samples, and when it spent the difference.
//!
//! Each report of its CPU time closes a window. What the window's samples do not cover is owed, and is put where
//! the window has room for it. A report may be a scheduler tick old, and a sample stands for time that began before
//! it, so single windows come out too high or too low. The sums are right, and the errors are passed to neighbours.

use calor_profile::{Thread, portion};
use std::sync::Arc;

/// How old a running thread's CPU time may be when it is read: a tick at the lowest `CONFIG_HZ`.
const TICK_NS: u64 = 10_000_000;
/// Bounds what a thread holds between its reports, and between segments.
const MAX_STRETCHES: usize = 64;

/// A stretch of time in which samples came without a long pause.
#[derive(Clone, Copy)]
struct Burst {
    from: u64,
    to: u64,
    /// The time that its samples stand for.
    sampled_ns: u64,
}

/// The time between two reports.
struct Window {
    thread: Arc<Thread>,
    from: u64,
    to: u64,
    cpu_ns: u64,
    sampled: u64,
    bursts: Vec<Burst>,
}

/// A stretch of time, and the weight that is owed for it.
#[derive(Clone)]
pub(super) struct Deficit {
    pub thread: Arc<Thread>,
    pub from: u64,
    pub to: u64,
    pub weight: u64,
    /// How much more weight fits before the thread would have run for longer than the stretch lasts.
    room: u64,
}

#[derive(Default)]
pub(super) struct ThreadAccount {
    /// The samples since the last report.
    sampled: u64,
    bursts: Vec<Burst>,
    /// A bit for each CPU that it was sampled on, modulo 64.
    cpus: u64,
    /// The reports since the last segment.
    windows: Vec<Window>,
    /// All the CPU time that has been reported.
    cpu_ns: u64,
    /// In the order of time.
    deficits: Vec<Deficit>,
    /// Sampled weight that reports have yet to catch up with.
    surplus: u64,
}

impl ThreadAccount {
    /// Takes in a sample that stands for `ns` of time. A pause of more than `pause_ns` ends a burst.
    pub fn sample(&mut self, time: u64, cpu: u32, weight: u64, ns: u64, pause_ns: u64) {
        self.sampled += weight;
        self.cpus |= 1 << (cpu % 64);
        let is_full = self.bursts.len() >= MAX_STRETCHES;
        match self.bursts.last_mut() {
            Some(last) if is_full || time.saturating_sub(last.to) <= pause_ns.max(ns) => {
                last.to = last.to.max(time);
                last.sampled_ns += ns;
            }
            _ => self.bursts.push(Burst { from: time.saturating_sub(ns), to: time, sampled_ns: ns }),
        }
    }

    /// Takes in a report. Returns the weight that has been sampled since the last.
    pub fn ran(&mut self, thread: Arc<Thread>, from: u64, to: u64, cpu_ns: u64) -> u64 {
        let (sampled, bursts) = (std::mem::take(&mut self.sampled), std::mem::take(&mut self.bursts));
        self.windows.push(Window { thread, from, to: to.max(from), cpu_ns, sampled, bursts });
        self.cpu_ns += cpu_ns;
        sampled
    }

    /// All the CPU time that has been reported.
    pub fn cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    /// The number of CPUs that it is known to have run on. Each has a period of its own under way.
    pub fn cpus(&self) -> u64 {
        self.cpus.count_ones().max(1).into()
    }

    /// The weight by which its samples exceed its CPU time.
    pub fn surplus(&self) -> u64 {
        self.surplus
    }

    /// Works out what is owed for the reports so far. `rate` is the weight of a nanosecond.
    pub fn close_windows(&mut self, rate: f64) {
        for window in std::mem::take(&mut self.windows) {
            let first = self.deficits.len();
            self.add_stretches(&window, rate);
            let (used, covered) = ((window.cpu_ns as f64 * rate) as u64, self.surplus + window.sampled);
            self.surplus = covered.saturating_sub(used);
            self.spread_deficit(first, used.saturating_sub(covered));
            // A sample stands for the time just before it, so it pays off the newest deficits.
            for deficit in self.deficits.iter_mut().rev() {
                if self.surplus == 0 {
                    break;
                }
                let paid = deficit.weight.min(self.surplus);
                (deficit.weight, deficit.room, self.surplus) =
                    (deficit.weight - paid, deficit.room + paid, self.surplus - paid);
            }
        }
    }

    /// Cuts a window into its bursts and the long pauses between them.
    fn add_stretches(&mut self, window: &Window, rate: f64) {
        let mut add = |from: u64, to: u64, sampled_ns: u64| {
            let room = ((to - from).saturating_sub(sampled_ns) as f64 * rate) as u64;
            self.deficits.push(Deficit { thread: window.thread.clone(), from, to, weight: 0, room });
        };
        if window.to - window.from <= 2 * TICK_NS {
            return add(window.from, window.to, window.bursts.iter().map(|burst| burst.sampled_ns).sum());
        }
        let mut done = window.from;
        for burst in &window.bursts {
            let from = burst.from.clamp(done, window.to);
            let to = burst.to.clamp(from, window.to);
            if from > done {
                add(done, from, 0);
            }
            add(from, to, burst.sampled_ns);
            done = to;
        }
        if done < window.to {
            add(done, window.to, 0);
        }
    }

    /// Spreads `weight` over the room of the stretches from `first` on. What does not fit was spent earlier.
    fn spread_deficit(&mut self, first: usize, mut weight: u64) {
        let all_room: u64 = self.deficits[first..].iter().map(|deficit| deficit.room).sum();
        let fitting = weight.min(all_room);
        for deficit in &mut self.deficits[first..] {
            let part = portion(fitting, deficit.room, all_room);
            (deficit.weight, deficit.room, weight) = (part, deficit.room - part, weight - part);
        }
        for deficit in self.deficits.iter_mut().rev() {
            if weight == 0 {
                return;
            }
            let part = weight.min(deficit.room);
            (deficit.weight, deficit.room, weight) =
                (deficit.weight + part, deficit.room - part, weight - part);
        }
        if let Some(longest) =
            self.deficits[first..].iter_mut().max_by_key(|deficit| deficit.to - deficit.from)
        {
            longest.weight += weight;
        }
    }

    /// Takes out all that is owed but the newest `kept` weight, which the next samples may still stand for.
    pub fn take_deficits(&mut self, kept: u64) -> Vec<Deficit> {
        let mut due = self.deficits.iter().map(|deficit| deficit.weight).sum::<u64>().saturating_sub(kept);
        let mut taken = Vec::new();
        for deficit in &mut self.deficits {
            let weight = deficit.weight.min(due);
            if weight > 0 {
                taken.push(Deficit { weight, ..deficit.clone() });
                (deficit.weight, due) = (deficit.weight - weight, due - weight);
            }
        }
        // The newest stretches stay for their room, in case the last report was a tick old.
        let newest = self.deficits.last().map_or(0, |deficit| deficit.to);
        self.deficits.retain(|deficit| deficit.weight > 0 || deficit.to + TICK_NS >= newest);
        if let Some(excess) = self.deficits.len().checked_sub(MAX_STRETCHES) {
            let from = self.deficits[0].from;
            let weight: u64 = self.deficits.drain(..excess).map(|deficit| deficit.weight).sum();
            (self.deficits[0].from, self.deficits[0].weight) = (from, self.deficits[0].weight + weight);
        }
        taken
    }
}
