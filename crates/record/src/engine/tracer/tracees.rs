//! The traced threads, and what a policy can ask for them.

use super::blocked::BlockedCall;
use super::queued_trigger::QueuedTrigger;
use super::repair::Transfer;
use super::scheduler_clock::SchedulerClocks;
use super::siblings::{Guard, Progress};
use super::sys;
use super::timeout::{SleepStart, TimedWait, Timeout};
use super::waking::Waking;
use super::watch::{Habit, Watch};
use super::watchdog::Waker;
use crate::system::{now, own_cpu_ns};
use calor_perf_event::Task;
use calor_target::proc::{self, Stat};
use nix::errno::Errno;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// How often the held threads are looked at, at most, which is about how late an ignored signal can make a timeout.
const SLEEP_CHECK_INTERVAL_NS: u64 = 5_000_000;
/// Looking at them takes at most one part in this many of the time.
const SLEEP_CHECK_BUDGET_DIVISOR: u64 = 100;
/// Those that wait fragilely are looked at each time, and this many of the others in turn.
const OTHER_SLEEPS_AT_ONCE: usize = 8;
/// After this long, the rest wait for the next time.
const MAX_SLEEP_CHECK_NS: u64 = 10_000_000;
/// Among more threads than this, one look has to do to judge the calls of a sleeper.
const MANY_THREADS: usize = 128;

pub(super) struct Tracee {
    pub task: Task,
    /// Whether it stays traced between stops.
    pub is_held: bool,
    /// Whether it has been asked to stop, and has not yet.
    pub is_interrupted: bool,
    /// What the looks before that request had shown.
    pub waking: Waking,
    /// Whether the policy has read it at the stop that it is in.
    pub was_read: bool,
    /// Like `is_interrupted`, for a stop that is only to repair its call. Letting go of it before that would break the call
    /// off.
    pub awaits_repair: bool,
    /// Whether that was so for the stop that it is in.
    pub was_woken: bool,
    pub new_threads: NewThreads,
    pub repair: Option<PendingRepair>,
    pub sleep_start: SleepStart,
    /// Whether it has been seen in a wait that a signal would end, and that can be taken up again on time.
    pub waits_fragilely: bool,
    /// Whether it has been seen in a transfer that a signal would cut short.
    pub transfers_fragilely: bool,
    pub watch: Watch,
    pub progress: Progress,
    /// Which of its [siblings](super::siblings) are guarded until its stop ends.
    pub guard: Guard,
    pub queued_trigger: QueuedTrigger,
}

/// Whether the threads that a tracee starts are traced too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewThreads {
    Untraced,
    /// The option can be set only while the tracee is stopped.
    TracedFromNextStop,
    Traced,
}

/// Something that a thread does for the tracer before it returns to its program.
pub(super) enum PendingRepair {
    /// It moves the rest of its bytes, and is then read if `is_sampled`.
    Transfer { transfer: Box<Transfer>, since: u64, is_sampled: bool },
    /// It waits for the rest of its timeout.
    Wait(Box<TimedWait>),
    /// It leaves `execve`, to make the call again untraced.
    LeavingExec,
    /// It stops for a SIGPIPE that the rest of a transfer has raised, which is then dropped.
    StraySigpipe,
}

/// The threads that one thread of Calor's traces. The kernel lets go of them when that thread ends.
pub(in crate::engine) struct Tracer {
    pub(super) tracees: HashMap<u32, Tracee>,
    /// Threads that are not to be held: because of the ignored signals that they get, or as workers of the kernel.
    pub(super) exempt: HashSet<u32>,
    /// The processes that have had an ignored signal lately. It is handed on to the next tracer.
    pub(super) signals_expected_until: HashMap<u32, u64>,
    pub(super) guard_stops: HashMap<u32, u64>,
    /// Set to have the tracer's thread end and another begin, which is the only way to let go of a thread that is
    /// not stopped. That is put off while a call needs the tracer to end as it should.
    pub(super) wants_new_thread: bool,
    /// See [`read_together`](Self::read_together).
    pub(super) reads_together: bool,
    /// Set when there is no time left to finish transfers.
    pub(super) is_out_of_time: bool,
    /// The process of the thread that is being seized, or 0. The watchdog reads it.
    seizing: Arc<AtomicU32>,
    pub waker: Waker,
    pub(super) clocks: SchedulerClocks,
    /// How far the turns of those others have got.
    sleeps_looked_at: usize,
    /// See [`handle_fairly`](Self::handle_fairly).
    pub(super) reports_since_round: usize,
}

impl Tracer {
    pub(super) fn new(seizing: Arc<AtomicU32>, waker: Waker) -> Self {
        let (tracees, exempt, signals_expected_until, guard_stops, clocks) = Default::default();
        Self {
            tracees,
            exempt,
            signals_expected_until,
            guard_stops,
            wants_new_thread: false,
            reads_together: false,
            is_out_of_time: false,
            seizing,
            waker,
            clocks,
            sleeps_looked_at: 0,
            reports_since_round: 0,
        }
    }

    fn seize(&mut self, task: Task, new_threads: NewThreads) -> nix::Result<&mut Tracee> {
        if !self.tracees.contains_key(&task.tid) {
            self.seizing.store(task.pid, Ordering::Relaxed);
            let result = sys::seize(task.tid, new_threads == NewThreads::Traced);
            self.seizing.store(0, Ordering::Relaxed);
            result?;
        }
        Ok(self.tracees.entry(task.tid).or_insert(Tracee { new_threads, ..Tracee::new(task) }))
    }

    /// Keeps a thread traced, so that signals stop it and its end is reported.
    pub fn hold(&mut self, task: Task) -> nix::Result<()> {
        self.seize_to_hold(task, NewThreads::Untraced)?.is_held = true;
        Ok(())
    }

    fn seize_to_hold(&mut self, task: Task, new_threads: NewThreads) -> nix::Result<&mut Tracee> {
        if !self.is_traced(task) && Stat::of_thread(task).is_some_and(|stat| stat.is_kernel_worker) {
            self.exempt.insert(task.tid);
            return Err(Errno::EPERM);
        }
        self.seize(task, new_threads)
    }

    /// Holds a thread, and from their start the threads that it starts.
    pub fn hold_with_new_threads(&mut self, task: Task) -> nix::Result<()> {
        let tracee = self.seize_to_hold(task, NewThreads::Traced)?;
        tracee.is_held = true;
        if tracee.new_threads == NewThreads::Untraced {
            tracee.new_threads = NewThreads::TracedFromNextStop;
        }
        Ok(())
    }

    /// Holds the other threads in the process of one that [gets signals](super::gets_signals), since only a traced
    /// [sibling](super::siblings) can be repaired. False if more have begun meanwhile, and it is better left untraced.
    pub fn hold_siblings(&mut self, task: Task) -> bool {
        let count = proc::thread_count(task.pid);
        if count <= 1 + self.tracees.values().filter(|it| it.is_held && it.is_sibling_of(task)).count() {
            return true;
        }
        for sibling in proc::threads(task.pid).into_iter().filter(|&sibling| sibling != task) {
            self.hold_sibling(sibling, count > MANY_THREADS);
        }
        self.is_traced(task) || proc::thread_count(task.pid) <= count
    }

    fn hold_sibling(&mut self, task: Task, is_one_of_many: bool) {
        let was_held = self.tracees.get(&task.tid).is_some_and(|tracee| tracee.is_held);
        if !was_held
            && !self.is_exempt(task)
            && self.hold(task).is_ok()
            && let Some(tracee) = self.tracees.get_mut(&task.tid)
        {
            tracee.look_at_sleep(&mut self.clocks);
            if is_one_of_many && tracee.sleep_start.is_set() {
                tracee.watch.habit = Habit::STURDY;
            }
        }
    }

    /// Lets go of a held thread at its next stop.
    pub fn release_at_next_stop(&mut self, task: Task) {
        if let Some(tracee) = self.tracees.get_mut(&task.tid) {
            tracee.is_held = false;
        }
    }

    /// Lets go of all threads soon. The policy is told of each, and may hold it again.
    pub fn release_all(&mut self) {
        self.wants_new_thread |= !self.tracees.is_empty();
    }

    /// Whether the tracer's thread is to end now, so that another can begin.
    pub(super) fn is_done(&self) -> bool {
        let is_in_need = |tracee: &Tracee| tracee.needs_tracer() || tracee.deadline().is_some();
        self.wants_new_thread && !self.tracees.values().any(is_in_need)
    }

    /// Whether a thread is in a call that has moved a part of its data.
    pub(super) fn has_transfers(&self) -> bool {
        let has_moved = |repair: &PendingRepair| matches!(repair, PendingRepair::Transfer { transfer, .. } if transfer.has_moved_data());
        self.tracees.values().any(|tracee| tracee.repair.as_ref().is_some_and(has_moved))
    }

    /// Asks a thread to stop wherever it is. `EBUSY` says that this would put a sibling's stalled write at risk.
    pub fn interrupt(&mut self, task: Task, waking: Waking) -> nix::Result<()> {
        let guard = self.guard_siblings(task);
        if guard == Guard::Fragile && self.has_exposed_write(task) {
            return Err(Errno::EBUSY);
        }
        let tracee = self.seize(task, NewThreads::Untraced)?;
        sys::interrupt(task.tid)?;
        (tracee.is_interrupted, tracee.waking, tracee.guard) = (true, waking, guard);
        Ok(())
    }

    /// Has all the threads that have stopped by the end of this tick read before any runs on. Each that ran on would take
    /// its share of the CPU from the tracer.
    pub fn read_together(&mut self) {
        self.reads_together = true;
    }

    /// Takes a trigger's signal out of a held thread's queue, at its next stop in the program.
    pub fn withdraw(&mut self, task: Task, signal: i32) {
        if let Some(tracee) = self.tracees.get_mut(&task.tid)
            && !tracee.queued_trigger.is_unblocked()
        {
            tracee.queued_trigger = QueuedTrigger::Suspected(signal);
        }
    }

    /// Whether a thread is not to be held.
    pub fn is_exempt(&self, task: Task) -> bool {
        self.exempt.contains(&task.tid)
    }

    pub fn is_traced(&self, task: Task) -> bool {
        self.tracees.contains_key(&task.tid)
    }

    /// Whether a thread has yet to stop as it was asked to, or is being repaired.
    pub fn is_busy(&self, task: Task) -> bool {
        self.tracees.get(&task.tid).is_some_and(Tracee::is_busy)
    }

    /// Whether a thread that passes `test` is held.
    pub fn holds_any(&self, test: impl Fn(Task) -> bool) -> bool {
        self.tracees.values().any(|tracee| tracee.is_held && test(tracee.task))
    }

    /// Whether [`check_sleeps`](Self::check_sleeps) has anything to do.
    pub(super) fn has_sleeps_to_check(&self) -> bool {
        self.tracees.values().any(|tracee| tracee.is_held || tracee.deadline().is_some())
    }

    /// Notes when the held threads went to sleep, and ends the waits whose time is up. Returns the time at which to do
    /// so again.
    pub(super) fn check_sleeps(&mut self) -> u64 {
        let (start, cpu_before_ns, mut first_deadline) = (now(), own_cpu_ns(), u64::MAX);
        for tracee in self.tracees.values_mut() {
            match tracee.deadline() {
                Some(deadline) if deadline <= start => tracee.stop_for_repair(),
                Some(deadline) => first_deadline = first_deadline.min(deadline),
                None => {}
            }
        }
        let (fragile, mut others): (Vec<_>, Vec<_>) = self
            .tracees
            .values_mut()
            .filter(|tracee| tracee.is_held)
            .partition(|tracee| tracee.waits_fragilely);
        let first = self.sleeps_looked_at % others.len().max(1);
        others.rotate_left(first);
        others.truncate(OTHER_SLEEPS_AT_ONCE);
        self.sleeps_looked_at = first + others.len();
        for tracee in fragile.into_iter().chain(others).take_while(|_| now() < start + MAX_SLEEP_CHECK_NS) {
            tracee.look_at_sleep(&mut self.clocks);
        }
        // One wait for a CPU must not put the next look off a hundred times as long.
        let rest_ns = (SLEEP_CHECK_BUDGET_DIVISOR * (own_cpu_ns() - cpu_before_ns)).max(4 * (now() - start));
        first_deadline.min(start + SLEEP_CHECK_INTERVAL_NS.max(rest_ns))
    }
}

impl Tracee {
    pub fn new(task: Task) -> Self {
        Self {
            task,
            is_held: false,
            is_interrupted: false,
            waking: Waking::default(),
            was_read: false,
            awaits_repair: false,
            was_woken: false,
            new_threads: NewThreads::Untraced,
            repair: None,
            sleep_start: SleepStart::default(),
            waits_fragilely: false,
            transfers_fragilely: false,
            watch: Watch::default(),
            progress: Progress::default(),
            guard: Guard::None,
            queued_trigger: QueuedTrigger::None,
        }
    }

    /// Whether it has been seen in a call that a signal would spoil.
    pub fn is_fragile(&self) -> bool {
        self.waits_fragilely || self.transfers_fragilely || self.watch.habit.is_fragile()
    }

    /// Takes note of a sleep that has begun since the last look.
    fn look_at_sleep(&mut self, clocks: &mut SchedulerClocks) {
        let Some(mut start) = self.sleep_start.newer(self.task) else { return };
        // The start of the last sleep of a thread that has just been woken is still needed.
        if sys::report_of(self.task.tid).is_some() {
            return;
        }
        let call = BlockedCall::of(self.task);
        self.transfers_fragilely =
            self.transfers_fragilely || call.as_ref().is_some_and(BlockedCall::is_transfer);
        if !self.waits_fragilely {
            self.waits_fragilely = match call.map(|call| call.timeout) {
                Some(timeout @ (Timeout::After(_) | Timeout::Unknown)) if !self.sleep_start.is_set() => {
                    let last_ran = clocks.last_ran(self.task);
                    start.time = last_ran.unwrap_or(start.time);
                    last_ran.is_some() && timeout != Timeout::Unknown
                }
                Some(Timeout::None | Timeout::After(_)) => true,
                Some(Timeout::Unknown) | None => false,
            };
        }
        self.sleep_start = start;
    }

    /// Finds out when exactly its sleep began, which is worth the time if it is about to be woken.
    pub fn date_sleep(&mut self, clocks: &mut SchedulerClocks) {
        self.look_at_sleep(clocks);
        if self.sleep_start.is_set()
            && let Some(last_ran) = clocks.last_ran(self.task)
            && self.sleep_start.is_current(self.task)
        {
            self.sleep_start.time = self.sleep_start.time.min(last_ran);
        }
    }

    /// Asks for a stop that gives no sample.
    pub fn stop_for_repair(&mut self) {
        self.awaits_repair |= sys::interrupt(self.task.tid).is_ok();
    }

    fn is_busy(&self) -> bool {
        self.is_interrupted
            || self.awaits_repair
            || self.repair.is_some()
            || self.queued_trigger.is_unblocked()
    }

    /// Whether letting go of it now would harm it. A wait that has begun ends well by itself, and may be long.
    pub fn needs_tracer(&self) -> bool {
        self.queued_trigger.is_unblocked()
            || match &self.repair {
                Some(PendingRepair::Wait(wait)) => wait.is_between_calls(),
                other => other.is_some(),
            }
    }

    /// When the tracer has to end its call.
    fn deadline(&self) -> Option<u64> {
        match self.repair.as_ref()? {
            PendingRepair::Wait(wait) => wait.deadline_for_tracer().filter(|&deadline| deadline < u64::MAX),
            PendingRepair::Transfer { transfer, .. } => transfer.deadline(),
            PendingRepair::LeavingExec | PendingRepair::StraySigpipe => None,
        }
    }

    /// Gives a stopped thread the result that its call has come to so far.
    pub fn abandon_repair(&mut self) {
        match self.repair.take() {
            Some(PendingRepair::Transfer { transfer, .. }) => {
                transfer.end(self.task.tid);
            }
            Some(PendingRepair::Wait(wait)) => wait.abandon(self.task.tid),
            Some(PendingRepair::StraySigpipe) => self.repair = Some(PendingRepair::StraySigpipe),
            Some(PendingRepair::LeavingExec) | None => {}
        }
    }
}
