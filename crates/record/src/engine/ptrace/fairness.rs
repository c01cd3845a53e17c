//! Tells the stops that show where a thread spends its time from those that show only where it lost its CPU.
//!
//! A thread that waits for a CPU counts as running. But it stands where it woke up, or where it woke another
//! thread, far more often than it spends time there. A stop is *fair* if Calor's own clock chose the instant: the
//! thread was on a CPU, or Calor's timer had just pushed it off one.

use crate::proc;
use crate::system::now;
use calor_perf_event::Task;

/// A timer that is later than this has waited for the scheduler's choice of a moment.
const PUNCTUAL_NS: u64 = 100_000;
/// A switch from one thread to the next takes less than this.
const SWITCH_NS: u64 = 30_000;

/// One waking of the sampler.
#[derive(Clone, Copy, Default)]
pub(super) struct Waking {
    time: u64,
    /// The CPU that it took, if it got one at once.
    cpu: Option<u32>,
}

impl Waking {
    pub fn now(due: u64) -> Self {
        let (time, cpu) = (now(), nix::sched::sched_getcpu().ok().map(|cpu| cpu as u32));
        Self { time, cpu: cpu.filter(|_| time < due + PUNCTUAL_NS) }
    }

    /// Whether a runnable thread, last seen on `cpu`, ran until this waking.
    pub fn has_displaced(&self, task: Task, cpu: u32) -> bool {
        if self.cpu != Some(cpu) {
            return false;
        }
        let own = Task { pid: std::process::id(), tid: nix::unistd::gettid().as_raw() as u32 };
        // A kernel that does not show these times leaves the likely answer.
        let (Some(ours), Some(theirs)) = (proc::last_on_cpu(own), proc::last_on_cpu(task)) else {
            return true;
        };
        ours.abs_diff(theirs) < now() - self.time + SWITCH_NS
    }
}

/// Which of a thread's latest fair stops were in system calls, a bit for each.
#[derive(Clone, Copy, Default)]
pub(super) struct Calls(u32);

impl Calls {
    /// Whether a stop may be a sample. An unfair one in the program came from the scheduler's tick, which is as good
    /// for a thread that is hardly ever in the kernel.
    pub fn admit(&mut self, is_fair: bool, is_in_call: bool) -> bool {
        if is_fair {
            self.0 = self.0 << 1 | u32::from(is_in_call);
        }
        is_fair || !is_in_call && self.0.count_ones() <= 1
    }
}
