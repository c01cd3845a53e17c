//! Gets Calor's threads a CPU promptly, and keeps them off those that the program uses while there are others.
//!
//! The scheduler likes to wake a thread where it last ran or where its waker is, and in a virtual machine
//! it avoids idle CPUs, which look preempted. The recorder's work is then taken from the program.

#![allow(unsafe_code)]

use crate::proc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::sync::LazyLock;

/// How many samples are counted before their CPUs are considered.
const WINDOW: u32 = 8;
const CROWDED_WINDOWS: u32 = 8;
/// A thread that overruns its slice waits for all others to catch up. A longer one would queue behind them.
const TIME_SLICE_NS: u64 = 500_000;
/// The kernel's lower limit.
pub(crate) const SHORTEST_SLICE_NS: u64 = 100_000;

/// Asks that the calling thread run as soon as it wakes, as it must when every CPU is busy. Anyone may ask
/// for a short time slice, which has that effect from Linux 6.12. Root may also raise its priority.
pub(crate) fn ask_to_run_promptly() {
    set_time_slice(TIME_SLICE_NS, -10);
}

/// Changes the slice of a thread that has asked to run promptly. It preempts only a thread with more of its own slice left.
pub(crate) fn ask_for_shortest_slice(is_wanted: bool) {
    set_time_slice(if is_wanted { SHORTEST_SLICE_NS } else { TIME_SLICE_NS }, 0);
}

fn set_time_slice(slice_ns: u64, nice_change: i32) {
    // SAFETY: neither call keeps the pointer, and a zeroed `sched_attr` is valid.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) != 0
            || attributes.sched_policy != libc::SCHED_OTHER as u32
        {
            return;
        }
        attributes.sched_runtime = slice_ns;
        attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        for nice in [attributes.sched_nice, attributes.sched_nice + nice_change] {
            attributes.sched_nice = nice;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Keeps one of Calor's threads to one CPU. 0 is the calling thread.
pub(crate) fn keep_to_cpu(tid: i32, cpu: u32) {
    let mut set = CpuSet::new();
    set.set(cpu as usize).ok();
    sched_setaffinity(Pid::from_raw(tid), &set).ok();
}

/// How many CPUs Calor may keep busy. It is asked once, before Calor narrows its own affinity.
pub(crate) fn usable_cpus() -> usize {
    static CPUS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CPUS
}

pub(crate) struct CpuAffinity {
    /// The CPUs that Calor was given.
    allowed: Vec<usize>,
    /// Those that it keeps to now.
    chosen: Vec<usize>,
    /// Samples by CPU in this window.
    samples: Vec<u32>,
    /// How many more windows count as crowded. A CPU also looks free while Calor itself is on it.
    crowded: u32,
}

impl CpuAffinity {
    pub fn new() -> Self {
        let set = sched_getaffinity(Pid::this()).unwrap_or_default();
        let allowed: Vec<_> = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect();
        let samples = vec![0; allowed.last().map_or(0, |last| last + 1)];
        Self { chosen: allowed.clone(), allowed, samples, crowded: 0 }
    }

    pub fn note_sample_on(&mut self, cpu: u32) {
        if let Some(count) = self.samples.get_mut(cpu as usize) {
            *count += 1;
        }
    }

    /// Moves away if the program has come to one of the chosen CPUs.
    pub fn update(&mut self) {
        if self.samples.iter().sum::<u32>() < WINDOW {
            return;
        }
        let is_free = |cpu: &usize| self.samples[*cpu] == 0;
        self.crowded =
            if self.allowed.iter().any(is_free) { self.crowded.saturating_sub(1) } else { CROWDED_WINDOWS };
        if self.is_crowded() {
            self.release();
        } else if !self.chosen.iter().all(is_free) {
            let free: Vec<_> = self.allowed.iter().copied().filter(is_free).collect();
            self.keep_to(free);
        }
        self.samples.fill(0);
    }

    /// Whether there was no CPU to get out of the way to.
    pub fn is_crowded(&self) -> bool {
        self.crowded > 0
    }

    /// Gives all CPUs back.
    pub fn release(&mut self) {
        self.keep_to(self.allowed.clone());
    }

    fn keep_to(&mut self, cpus: Vec<usize>) {
        if cpus == self.chosen {
            return;
        }
        let mut set = CpuSet::new();
        for &cpu in &cpus {
            set.set(cpu).ok();
        }
        for thread in proc::threads(std::process::id()) {
            sched_setaffinity(Pid::from_raw(thread.tid as i32), &set).ok();
        }
        self.chosen = cpus;
    }
}
