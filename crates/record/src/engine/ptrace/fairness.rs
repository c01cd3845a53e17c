//! Tells the stops that show where a thread spends its time from those that show only where it lost its CPU.
//!
//! A thread that waits for a CPU counts as running. But it stands where it woke up, or where it woke another
//! thread, far more often than it spends time there. A stop is *fair* if Calor's own clock chose the instant: the
//! thread was on a CPU, or Calor's timer had just pushed it off one.

use crate::proc::{self, Schedstat};
use crate::system::now;
use calor_perf_event::Task;

/// A timer that is later than this may have waited for the scheduler's choice of a moment.
const PUNCTUAL_NS: u64 = 100_000;
/// A sampler that has stood in the run queue for longer than this may not have pushed a thread off its CPU.
const PREEMPTION_NS: u64 = 20_000;
/// A thread whose turns on a CPU are this long seldom gives way by itself.
const LONG_TURN_NS: u64 = 300_000;
/// The scheduler's records of one switch are less than this apart.
const SWITCH_NS: u64 = 5_000;

/// The sampler's latest waking.
#[derive(Clone, Copy, Default)]
pub(super) struct Waking {
    /// The CPU that it took, and whether it got that at once.
    cpu: Option<u32>,
    is_prompt: bool,
    /// When that was, by the CPU's own clock.
    began: Option<u64>,
    /// How long it stood in the run queue for this waking, and in all until it last went to sleep.
    queued_ns: u64,
    queued_before_ns: u64,
}

impl Waking {
    /// To be called first thing after the timer, since the scheduler soon overwrites its record of the switch.
    pub fn begin(&mut self, due: u64) {
        let (is_punctual, before) = (now() < due + PUNCTUAL_NS, self.queued_before_ns);
        self.cpu = nix::sched::sched_getcpu().ok().map(|cpu| cpu as u32);
        self.began = proc::ThreadFiles::new(sampler()).last_on_cpu();
        self.will_sleep();
        self.queued_ns = self.queued_before_ns.saturating_sub(before);
        self.is_prompt = is_punctual && self.queued_ns <= PREEMPTION_NS;
    }

    /// Leaves the sampler's waits for a CPU so far out of its next waking.
    pub fn will_sleep(&mut self) {
        self.queued_before_ns = Schedstat::of(sampler()).map_or(0, |figures| figures.queued_ns);
    }

    /// Whether a runnable thread, last seen on `cpu`, ran until this waking. One that blocked just before, and has been
    /// woken since, did not. Its turns since the last look have been `turn_ns` long.
    pub fn has_displaced(&self, task: Task, cpu: u32, turn_ns: u64) -> bool {
        // The kernel may put off a preemption until a long call ends. Brief turns end by the thread's own choice.
        if self.cpu != Some(cpu) || !self.is_prompt && turn_ns < LONG_TURN_NS {
            return false;
        }
        // A kernel that does not show these times leaves the likely answer.
        let (Some(ours), Some(theirs)) = (self.began, proc::ThreadFiles::new(task).last_on_cpu()) else {
            return true;
        };
        ours.checked_sub(theirs).is_some_and(|gap| gap <= self.queued_ns + SWITCH_NS)
    }
}

fn sampler() -> Task {
    Task { pid: std::process::id(), tid: nix::unistd::gettid().as_raw() as u32 }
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
