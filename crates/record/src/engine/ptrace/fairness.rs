//! Tells the stops that show where a thread spends its time from those that do not.
//!
//! A stop is *fair* if the sampler's timer chose the instant. There are four ways in which it may not have:
//!
//! - A thread that waits for a CPU counts as running. But it stands where it woke up, or where it woke another thread,
//!   far more often than it spends time there.
//! - A thread on another CPU runs on for some tens of microseconds, from the timer to the stop, while the sampler may
//!   keep its waker from running. So it is never found just after it wakes, unless the sampler's timer has set off its
//!   own, which has slack. Both matter if its turns are brief.
//! - A request to stop takes some microseconds to reach another CPU, but the end of a system call notices it at once.
//!   So frequent calls draw the stops.
//! - A sampler that has had to wait for a CPU gets it at the scheduler's tick. On another CPU, so does a thread that has
//!   woken, which is then found at the start of its turn.
//!
//! The timer's own interrupt has none of these faults. So the sampler waits on the CPU of a thread with brief turns or
//! frequent short calls, and stops that thread only if waking has pushed it off the CPU. It then stands exactly where the
//! timer found it.

use crate::scheduling::ask_for_shortest_slice;
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::ThreadFiles;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::{Pid, gettid};

/// A timer that is later than this may have waited for the scheduler's choice of a moment.
const PUNCTUAL_NS: u64 = 100_000;
/// A sampler that has stood in the run queue for longer than this may not have pushed a thread off its CPU.
const PREEMPTION_NS: u64 = 20_000;
/// The scheduler's records of one switch are less than this apart.
const SWITCH_NS: u64 = 5_000;
/// Turns on a CPU that are shorter than this on average are brief. From another CPU, about 50 µs of each go astray.
const BRIEF_TURN_NS: u64 = 1_000_000;
/// Those that are shorter than this have no room for a long call.
const SHORT_TURN_NS: u64 = 500_000;
/// The scheduler's tick is about this long. In turns that are longer, their start hardly counts.
const SCHEDULER_TICK_NS: u64 = 4_000_000;
/// The average is over about this many turns, or this much CPU time, and counts from `MIN_TURNS` on.
const REMEMBERED_TURNS: u64 = 64;
const REMEMBERED_NS: u64 = 32_000_000;
const MIN_TURNS: u64 = 6;
/// A thread that has not been found blocked in this many looks does not give up its CPU by itself.
const LOOKS_WITHOUT_SLEEP: u32 = 200;
/// For how many stops a thread counts as making frequent calls. Only stops from another CPU tell whether it still does.
const STOPS_AFTER_CALLS: u32 = 500;
/// Each stop until then may be drawn to a call. So if this many have been in calls, a few stops are enough to tell.
const MANY_CALLS: u32 = 6;
const FEW_STOPS: u32 = 8;

/// The sampler's own place in the scheduler.
pub(super) struct SamplerThread {
    task: Task,
    files: ThreadFiles,
    /// The CPUs that Calor was given, and the one that the sampler keeps to.
    allowed: CpuSet,
    pinned_to: Option<u32>,
    has_shortest_slice: bool,
    pub slow_moves: SlowMoves,
    waking: Waking,
    /// How long it had stood in run queues when it last went to sleep.
    queued_before_ns: u64,
}

/// The sampler's latest waking by its timer.
#[derive(Clone, Copy, Default)]
struct Waking {
    /// The CPU that it took, and whether it got that at once.
    cpu: Option<u32>,
    is_prompt: bool,
    /// Whether it came late, as it does after one of the [`SlowMoves`].
    is_late: bool,
    /// When that was, by the CPU's own clock.
    began: Option<u64>,
    queued_ns: u64,
    queued_before_ns: u64,
}

impl SamplerThread {
    pub fn new() -> Self {
        let task = Task::default();
        Self {
            task,
            files: ThreadFiles::new(task),
            allowed: sched_getaffinity(Pid::from_raw(0)).unwrap_or_default(),
            pinned_to: None,
            has_shortest_slice: false,
            slow_moves: SlowMoves::default(),
            waking: Waking::default(),
            queued_before_ns: 0,
        }
    }

    /// To be called first thing after the timer, since the scheduler soon overwrites its record of the switch.
    pub fn woke(&mut self, due: u64) {
        let (is_punctual, before_ns) = (now() < due + PUNCTUAL_NS, self.queued_before_ns);
        let cpu = sched_getcpu().ok().map(|cpu| cpu as u32);
        let began = self.files.last_on_cpu();
        self.will_sleep();
        let queued_ns = self.queued_before_ns.saturating_sub(before_ns);
        self.waking = Waking {
            cpu,
            is_prompt: is_punctual && queued_ns <= PREEMPTION_NS,
            is_late: !is_punctual,
            began,
            queued_ns,
            queued_before_ns: before_ns,
        };
    }

    /// Leaves the sampler's waits for a CPU so far out of its next waking.
    pub fn will_sleep(&mut self) {
        // The sampler gets a new thread each time that it lets go of all tracees.
        let task = Task { pid: std::process::id(), tid: gettid().as_raw() as u32 };
        if task != self.task {
            (self.task, self.files, self.pinned_to) = (task, ThreadFiles::new(task), None);
            self.has_shortest_slice = false;
            self.files.keep_open();
        }
        self.queued_before_ns = self.files.schedstat().map_or(0, |figures| figures.queued_ns);
    }

    /// How long it has stood in run queues for its latest waking and since, as of the last [`wait_on`](Self::wait_on).
    pub fn queued_in_tick_ns(&self) -> u64 {
        self.queued_before_ns.saturating_sub(self.waking.queued_before_ns)
    }

    pub fn woke_promptly(&self) -> bool {
        self.waking.is_prompt
    }

    /// Whether it may have got its CPU at the very moment at which a thread with these turns got another.
    pub fn woke_in_step_with(&self, turns: &Turns) -> bool {
        (self.waking.is_late || self.waking.queued_ns > PUNCTUAL_NS)
            && turns.sleeps()
            && turns.cpu_ns < turns.count * SCHEDULER_TICK_NS
    }

    pub fn may_run_on(&self, cpu: u32) -> bool {
        self.allowed.is_set(cpu as usize) == Ok(true)
    }

    /// Without root, the sampler cannot preempt a thread that has less of its time slice left than the sampler's own. A
    /// sleeper begins a slice with each turn, so the same part of each would be missed.
    pub fn use_shortest_slice(&mut self, is_wanted: bool) {
        if std::mem::replace(&mut self.has_shortest_slice, is_wanted) != is_wanted {
            ask_for_shortest_slice(is_wanted);
        }
    }

    /// Has the next waking happen on this CPU, or on any.
    pub fn wait_on(&mut self, cpu: Option<u32>) {
        if cpu != self.pinned_to {
            let mut set = self.allowed;
            if let Some(cpu) = cpu {
                set = CpuSet::new();
                set.set(cpu as usize).ok();
            }
            let start = now();
            sched_setaffinity(Pid::from_raw(0), &set).ok();
            self.slow_moves.add(start, now());
            self.pinned_to = cpu;
        }
        self.will_sleep();
    }

    /// Whether a runnable thread, last seen on `cpu`, ran until this waking. One that blocked just before, and has been
    /// woken since, did not.
    pub fn has_displaced(&self, thread: &ThreadFiles, cpu: u32, turns: &Turns) -> bool {
        let waking = &self.waking;
        // The kernel may put off a preemption until a long call ends. Short turns end by the thread's own choice.
        if waking.cpu != Some(cpu) || !waking.is_prompt && turns.are_short() {
            return false;
        }
        // A kernel that does not show these times leaves the likely answer.
        let (Some(ours), Some(theirs)) = (waking.began, thread.last_on_cpu()) else { return true };
        ours.checked_sub(theirs).is_some_and(|gap| gap <= waking.queued_ns + SWITCH_NS)
    }
}

/// The sampler's moves to another CPU that took as long as a turn, whose rest is so missed. That happens in a virtual
/// machine whose CPUs keep going idle, whatever the sampler's priority.
#[derive(Default)]
pub(super) struct SlowMoves {
    window_start: u64,
    waited_ns: u64,
}

impl SlowMoves {
    const WINDOW_NS: u64 = 2_000_000_000;

    fn add(&mut self, start: u64, end: u64) {
        if start > self.window_start + Self::WINDOW_NS {
            (self.window_start, self.waited_ns) = (start, 0);
        }
        // A longer wait is a crowd's doing.
        if (BRIEF_TURN_NS..2 * SCHEDULER_TICK_NS).contains(&(end - start)) {
            self.waited_ns += end - start;
        }
    }

    /// Whether they have taken a twentieth of the time lately. It says so once.
    pub fn take_excess(&mut self) -> bool {
        self.waited_ns * 20 > Self::WINDOW_NS && std::mem::take(&mut self.waited_ns) > 0
    }
}

/// How long a thread's latest turns on a CPU have been.
#[derive(Clone, Copy, Default)]
pub(super) struct Turns {
    cpu_ns: u64,
    count: u64,
    /// Whether its next turn follows a stop, and so is not of its own making.
    follows_stop: bool,
    /// For how many more looks it counts as a thread that sleeps.
    sleeper_looks: u32,
}

impl Turns {
    /// Takes in what a thread has done since it was last seen.
    pub fn add_look(&mut self, cpu_ns: u64, mut turns: u64, is_blocked: bool) {
        if turns > 0 && std::mem::take(&mut self.follows_stop) {
            turns -= 1;
        }
        self.sleeper_looks =
            if is_blocked { LOOKS_WITHOUT_SLEEP } else { self.sleeper_looks.saturating_sub(1) };
        (self.cpu_ns, self.count) = (self.cpu_ns + cpu_ns, self.count + turns);
        if self.count > REMEMBERED_TURNS || self.cpu_ns > REMEMBERED_NS {
            (self.cpu_ns, self.count) = (self.cpu_ns / 2, self.count / 2);
        }
    }

    pub fn add_stop(&mut self, cpu_ns: u64) {
        (self.cpu_ns, self.follows_stop) = (self.cpu_ns + cpu_ns, true);
    }

    fn are_short(&self) -> bool {
        self.cpu_ns < self.count * SHORT_TURN_NS
    }

    /// Whether it has been found blocked lately.
    pub fn sleeps(&self) -> bool {
        self.sleeper_looks > 0
    }

    /// Whether it keeps waking, and runs only briefly each time.
    pub fn are_brief(&self) -> bool {
        self.count >= MIN_TURNS && self.cpu_ns < self.count * BRIEF_TURN_NS && self.sleeps()
    }
}

/// Where a stop has found a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Program,
    ShortCall,
    /// In a call that held the stop up, or that asks the scheduler. On the thread's own CPU, those draw the sampler.
    OtherCall,
}

/// How a thread's latest fair stops were related to system calls.
#[derive(Clone, Copy, Default)]
pub(super) struct RecentCalls {
    /// A bit for each stop, which is set if it was in a call.
    in_call: u32,
    /// The stops since the last that was in another call, or on the thread's own CPU for its frequent calls.
    plain_stops: u32,
    /// For how many more stops it counts as making frequent calls.
    frequent_stops: u32,
}

impl RecentCalls {
    /// Whether a stop may be a sample. An unfair one in the program came from the scheduler's tick, which is as good
    /// for a thread that is hardly ever in the kernel.
    pub fn admit(&mut self, is_fair: bool, found: Found) -> bool {
        if is_fair {
            self.add(found);
        }
        is_fair || found == Found::Program && !self.has_calls()
    }

    fn add(&mut self, found: Found) {
        self.in_call = self.in_call << 1 | u32::from(found != Found::Program);
        let is_plain = found != Found::OtherCall && !self.are_frequent();
        self.plain_stops = if is_plain { self.plain_stops.saturating_add(1) } else { 0 };
        self.frequent_stops =
            if found == Found::OtherCall { 0 } else { self.frequent_stops.saturating_sub(1) };
        // This also leaves out a short-lived thread, which cannot wait for the sampler to come to its CPU.
        let is_evident = self.plain_stops >= FEW_STOPS && self.in_call.count_ones() >= MANY_CALLS;
        if is_evident || self.plain_stops >= u32::BITS && self.has_calls() {
            self.frequent_stops = STOPS_AFTER_CALLS;
        }
    }

    fn has_calls(&self) -> bool {
        self.in_call.count_ones() > 1
    }

    pub fn are_frequent(&self) -> bool {
        self.frequent_stops > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_calls_bring_the_sampler_to_a_threads_cpu_and_it_leaves_again_to_check() {
        let local_stops = |round: &[Found]| {
            let mut calls = RecentCalls::default();
            round
                .iter()
                .cycle()
                .take(5320)
                .filter(|&&found| calls.admit(true, found) && calls.are_frequent())
                .count()
        };
        // The sixth call is at the twelfth stop, and ten checks follow.
        assert_eq!(local_stops(&[Found::Program, Found::ShortCall]), 5320 - 11 - 10 * FEW_STOPS as usize);
        assert_eq!(local_stops(&[Found::Program, Found::ShortCall, Found::OtherCall]), 0);
        assert_eq!(local_stops(&[Found::Program]), 0);
    }

    #[test]
    fn turns_are_brief_by_a_threads_own_sleeps_and_not_by_stops_or_preemptions() {
        let (mut server, mut stopped, mut preempted) = <(Turns, Turns, Turns)>::default();
        for look in 0..50 {
            server.add_look(700_000, 7, look % 4 == 0);
            stopped.add_stop(200_000);
            stopped.add_look(0, 1, look == 40);
            preempted.add_look(700_000, 7, false);
        }
        assert_eq!([server, stopped, preempted].map(|turns| turns.are_brief()), [true, false, false]);
        for _ in 0..50 {
            server.add_look(1_000_000, 0, false);
        }
        assert!(!server.are_brief());
    }

    #[test]
    fn many_slow_moves_are_reported_and_few_or_quick_ones_are_not() {
        let is_reported = |every_ms: u64, took_ns| {
            let mut moves = SlowMoves::default();
            (0..1000).map(|index| index * every_ms * 1_000_000).any(|start| {
                moves.add(start, start + took_ns);
                moves.take_excess()
            })
        };
        assert!(is_reported(20, 2_000_000));
        assert!(!is_reported(100, 2_000_000) && !is_reported(1, 300_000));
    }

    #[test]
    fn a_late_sampler_is_in_step_only_with_a_sleeper_whose_turns_are_shorter_than_the_schedulers_tick() {
        let is_in_step = |queued_ns, turn_ns, sleeps| {
            let (mut sampler, mut turns) = (SamplerThread::new(), Turns::default());
            sampler.waking.queued_ns = queued_ns;
            turns.add_look(turn_ns, 1, sleeps);
            sampler.woke_in_step_with(&turns)
        };
        assert!(is_in_step(2_000_000, 400_000, true));
        assert!(!is_in_step(10_000, 400_000, true));
        assert!(!is_in_step(2_000_000, 400_000, false));
        assert!(!is_in_step(2_000_000, 10_000_000, true));
    }
}
