//! Tells when a thread that is found asleep last ran.
//!
//! The scheduler keeps that time by a clock of the thread's CPU, which leaves out what interrupts and a hypervisor have
//! taken. Only a thread on that very CPU can read the clock.

use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::{Stat, ThreadFiles};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Pid, gettid};
use std::collections::HashMap;

/// A clock falls further behind as time passes, which would make a sleep seem longer than it is.
const READING_LASTS_NS: u64 = 50_000_000;

/// A CPU's clock, and ours at the same moment or a little later.
#[derive(Clone, Copy)]
struct Reading {
    theirs: u64,
    ours: u64,
}

#[derive(Default)]
pub(super) struct SchedulerClocks(HashMap<u32, Reading>);

impl SchedulerClocks {
    /// The time by [`now`], or a later one. `None` if the kernel does not show it, or Calor may not use that CPU.
    pub fn last_ran(&mut self, task: Task) -> Option<u64> {
        let cpu = Stat::of_thread(task)?.cpu;
        let theirs = ThreadFiles::new(task).last_on_cpu().filter(|&time| time > 0)?;
        let reading = match self.0.get(&cpu) {
            Some(&reading) if now() < reading.ours + READING_LASTS_NS && reading.theirs >= theirs => reading,
            _ => read_on(cpu)?,
        };
        self.0.insert(cpu, reading);
        match reading.theirs.checked_sub(theirs) {
            Some(ago) => reading.ours.checked_sub(ago),
            None => Some(now()),
        }
    }
}

fn read_on(cpu: u32) -> Option<Reading> {
    let read = move || {
        let mut only = CpuSet::new();
        only.set(cpu as usize).ok()?;
        sched_setaffinity(Pid::from_raw(0), &only).ok()?;
        let task = Task { pid: std::process::id(), tid: gettid().as_raw() as u32 };
        Some(Reading { theirs: ThreadFiles::new(task).last_on_cpu()?, ours: now() })
    };
    crate::joined(crate::thread("clock").spawn(read).ok()?.join())
}
