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
//! The timer's own interrupt has none of these faults. So a thread with brief turns or frequent short calls is stopped
//! only if the timer of a [lookout](super::lookouts) has pushed it off its CPU. It then stands exactly where the timer
//! found it.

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
/// One that has to be [nudged](super::nudge) has its CPU within this time.
const NUDGED_NS: u64 = 250_000;
/// The scheduler's records of one switch are less than this apart.
const SWITCH_NS: u64 = 5_000;
/// Turns on a CPU that are shorter than this on average are brief. From another CPU, about 50 µs of each go astray.
const BRIEF_TURN_NS: u64 = 2_000_000;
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

/// A thread's waking by its timer.
#[derive(Clone, Copy, Default)]
pub(super) struct Waking {
    /// The CPU that it took.
    cpu: Option<u32>,
    /// When that was, by the CPU's own clock.
    began: Option<u64>,
    /// How late it was, and for how much of that it stood in the run queue.
    late_ns: u64,
    queued_ns: u64,
}

impl Waking {
    /// In a virtual machine, the timer of an idle CPU may be held back until one of the program's threads wakes there.
    pub fn has_timely_timer(&self) -> bool {
        self.late_ns < self.queued_ns + PUNCTUAL_NS
    }

    /// Whether it got its CPU at once.
    fn is_prompt(&self) -> bool {
        self.late_ns < PUNCTUAL_NS && self.queued_ns <= PREEMPTION_NS
    }
}

/// Times the calling thread's wakings.
#[derive(Default)]
pub(super) struct WakingClock {
    files: Option<(Task, ThreadFiles)>,
    /// How long it had stood in run queues when it last went to sleep.
    queued_ns: u64,
}

impl WakingClock {
    /// To be called first thing after the timer, since the scheduler soon overwrites its record of the switch.
    pub fn woke(&mut self, due: u64) -> Waking {
        let (late_ns, before_ns) = (now().saturating_sub(due), self.queued_ns);
        let cpu = sched_getcpu().ok().map(|cpu| cpu as u32);
        let began = self.files.as_mut().and_then(|(_, files)| files.last_on_cpu());
        self.will_sleep();
        Waking { cpu, began, late_ns, queued_ns: self.queued_ns.saturating_sub(before_ns) }
    }

    /// Leaves the waits for a CPU so far out of the next waking. Returns true if it is called on a new thread.
    pub fn will_sleep(&mut self) -> bool {
        let task = Task { pid: std::process::id(), tid: gettid().as_raw() as u32 };
        self.files.take_if(|(known, _)| *known != task);
        let is_new = self.files.is_none();
        let (_, files) = self.files.get_or_insert_with(|| {
            let mut files = ThreadFiles::new(task);
            files.keep_open();
            (task, files)
        });
        self.queued_ns = files.schedstat().map_or(0, |figures| figures.queued_ns);
        is_new
    }
}

/// The sampler's own place in the scheduler.
pub(super) struct SamplerThread {
    clock: WakingClock,
    /// The CPUs that Calor was given.
    allowed: CpuSet,
    pub has_several_cpus: bool,
    has_shortest_slice: bool,
    /// Its latest waking, or that of the lookout which called it.
    waking: Waking,
    /// How long it had stood in run queues before that.
    queued_before_ns: u64,
}

impl SamplerThread {
    pub fn new() -> Self {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        Self {
            clock: WakingClock::default(),
            allowed,
            has_several_cpus: (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).count() > 1,
            has_shortest_slice: false,
            waking: Waking::default(),
            queued_before_ns: 0,
        }
    }

    /// See [`WakingClock::woke`].
    pub fn woke(&mut self, due: u64) {
        self.queued_before_ns = self.clock.queued_ns;
        self.waking = self.clock.woke(due);
    }

    /// It has been handed its CPU by a lookout, which has woken in this way.
    pub fn took_over(&mut self, mut waking: Waking) {
        // Its own timer may have woken it elsewhere just before.
        waking.cpu.take_if(|&mut cpu| sched_getcpu() != Ok(cpu as usize));
        (self.queued_before_ns, self.waking) = (self.clock.queued_ns, waking);
    }

    pub fn will_sleep(&mut self) {
        // The sampler gets a new thread each time that it lets go of all tracees.
        if self.clock.will_sleep() {
            self.has_shortest_slice = false;
        }
    }

    /// How long it has stood in run queues for its latest waking and since, as of the last [`will_sleep`](Self::will_sleep).
    pub fn queued_in_tick_ns(&self) -> u64 {
        self.clock.queued_ns.saturating_sub(self.queued_before_ns)
    }

    /// Whether it may have got its CPU at the very moment at which a thread with these turns got another.
    pub fn woke_in_step_with(&self, turns: &Turns) -> bool {
        self.waking.late_ns.max(self.waking.queued_ns) > PUNCTUAL_NS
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

    /// Undoes what a lookout has done to bring it to one CPU.
    pub fn use_any_cpu(&self) {
        sched_setaffinity(Pid::from_raw(0), &self.allowed).ok();
    }

    /// Whether it has had to wait for this CPU, so that it cannot tell who ran there when its timer was due.
    pub fn came_late_to(&self, cpu: u32) -> bool {
        self.waking.cpu == Some(cpu) && !self.waking.is_prompt()
    }

    /// Whether a runnable thread, last seen on `cpu`, ran until this waking. One that blocked just before, and has been
    /// woken since, did not.
    pub fn displacement(&self, thread: &ThreadFiles, cpu: u32, turns: &Turns) -> Option<Displacement> {
        let waking = &self.waking;
        // The kernel may put off a preemption until a long call ends. Short turns end by the thread's own choice.
        if waking.cpu != Some(cpu) || !waking.is_prompt() && turns.are_short() {
            return None;
        }
        let by_timer = if waking.is_prompt() { Displacement::Prompt } else { Displacement::Late };
        // A kernel that does not show these times leaves the likely answer.
        let (Some(ours), Some(theirs)) = (waking.began, thread.last_on_cpu()) else { return Some(by_timer) };
        match ours.checked_sub(theirs) {
            Some(gap) => (gap <= waking.queued_ns + SWITCH_NS).then_some(by_timer),
            // It has run between the lookout and the sampler, to use up its time slice.
            None if !turns.are_short() && theirs - ours < NUDGED_NS => Some(Displacement::Late),
            None => Some(Displacement::Undone),
        }
    }
}

/// When a waking has pushed a thread off its CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Displacement {
    Prompt,
    /// At a moment of the scheduler's choosing.
    Late,
    /// The thread has had its CPU back before the sampler got it, and stands somewhere else by now.
    Undone,
}

/// How often threads with brief turns have got their CPU back before the sampler. On a crowded machine the scheduler owes
/// such a thread time as its turn begins, and without root nothing outranks that. So the starts of turns are found less.
#[derive(Default)]
pub(super) struct Overtakings {
    displacements: u64,
    undone: u64,
}

impl Overtakings {
    const MIN_COUNT: u64 = 200;

    /// Returns true while that is so for a third of them.
    pub fn add(&mut self, displacement: Displacement) -> bool {
        self.displacements += 1;
        self.undone += u64::from(displacement == Displacement::Undone);
        self.undone > Self::MIN_COUNT.max(self.displacements / 3)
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
