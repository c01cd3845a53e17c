//! Brings the sampler to a CPU at an instant that a timer there has chosen.
//!
//! Some threads can be sampled [fairly](super::fairness) only from their own CPU. The sampler cannot follow them there: a
//! stop tends to move a thread to an idle CPU, and a move to a busy one can take the sampler as long as the thread's
//! turn. The ends of turns would be missed. So each CPU that such a thread uses has a *lookout*, a thread that does
//! nothing but wake at random instants and hand that CPU to the sampler.

use super::fairness::{Waking, WakingClock};
use super::nudge::Nudge;
use crate::engine::jitter::memoryless;
use crate::engine::tracer::Waker;
use crate::scheduling::{SHORTEST_SLICE_NS, ask_for_shortest_slice, ask_to_run_promptly, keep_to_cpu};
use crate::system::now;
use calor_perf_event::Task;
use calor_target::proc::Stat;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// A CPU keeps its lookout for this long after such a thread was last seen on it.
const LINGER_NS: u64 = 200_000_000;

/// If there are no more such threads than this, a lookout checks whether it has displaced one.
const FEW_THREADS: usize = 4;

/// A lookout's call for the sampler.
#[derive(Clone, Copy)]
pub(super) struct Summons {
    pub due: u64,
    pub waking: Waking,
    /// How much of its CPU's time it stands for.
    pub spacing_ns: u64,
}

#[derive(Default)]
struct Shared {
    /// The mean time between two wakings of one lookout.
    interval_ns: AtomicU64,
    /// Whether the sampler has nothing to do.
    is_sampler_free: AtomicBool,
    summons: Mutex<Option<Summons>>,
    /// The threads that the lookouts are for.
    threads: Mutex<Vec<Task>>,
}

impl Shared {
    /// If not, the sampler had better work on an idle CPU than on that of some other thread of the program.
    fn may_have_thread_on(&self, cpu: u32) -> bool {
        let threads = locked(&self.threads).iter().copied().take(FEW_THREADS + 1).collect::<Vec<_>>();
        let is_here =
            |&task: &Task| Stat::of_thread(task).is_some_and(|it| it.is_runnable() && it.cpu == cpu);
        threads.len() > FEW_THREADS || threads.iter().any(is_here)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Lookout {
    thread: JoinHandle<()>,
    is_dismissed: Arc<AtomicBool>,
    wanted_until: u64,
}

/// The lookouts, by their CPUs.
#[derive(Default)]
pub(super) struct Lookouts {
    shared: Arc<Shared>,
    posted: BTreeMap<u32, Lookout>,
}

impl Lookouts {
    /// Keeps a lookout on the CPU of each of `threads`. All together call once in each `period`.
    pub fn post(&mut self, threads: &[(Task, u32)], period: u64, waker: &Waker) {
        let time = now();
        *locked(&self.shared.threads) = threads.iter().map(|&(task, _)| task).collect();
        for &(_, cpu) in threads {
            if let Some(lookout) = self.posted.get_mut(&cpu) {
                lookout.wanted_until = time + LINGER_NS;
                continue;
            }
            self.shared.interval_ns.store(period * (self.posted.len() as u64 + 1), Ordering::Relaxed);
            let is_dismissed = Arc::new(AtomicBool::new(false));
            let (shared, flag, waker) = (self.shared.clone(), is_dismissed.clone(), waker.clone());
            if let Ok(thread) = crate::thread("lookout").spawn(move || look_out(cpu, &shared, &flag, &waker))
            {
                self.posted.insert(cpu, Lookout { thread, is_dismissed, wanted_until: time + LINGER_NS });
            }
        }
        self.posted.retain(|_, lookout| time < lookout.wanted_until);
        self.shared.interval_ns.store(period * self.posted.len().max(1) as u64, Ordering::Relaxed);
    }

    pub fn dismiss(&mut self) {
        self.posted.clear();
    }

    pub fn are_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    pub fn set_sampler_free(&self, is_free: bool) {
        self.shared.is_sampler_free.store(is_free, Ordering::SeqCst);
    }

    pub fn take_summons(&self) -> Option<Summons> {
        locked(&self.shared.summons).take()
    }
}

impl Drop for Lookout {
    /// It is not joined, since it may have to wait for its CPU.
    fn drop(&mut self) {
        self.is_dismissed.store(true, Ordering::SeqCst);
        self.thread.thread().unpark();
    }
}

/// The mean time between a lookout's latest looks.
struct Spacing {
    last: u64,
    looks: u64,
    mean_ns: u64,
}

impl Spacing {
    const REMEMBERED_LOOKS: u64 = 256;

    fn add(&mut self, time: u64) {
        let since_ns = time.saturating_sub(std::mem::replace(&mut self.last, time));
        self.looks = Self::REMEMBERED_LOOKS.min(self.looks + 1);
        self.mean_ns = (self.mean_ns * (self.looks - 1) + since_ns) / self.looks;
    }
}

fn look_out(cpu: u32, shared: &Shared, is_dismissed: &AtomicBool, waker: &Waker) {
    ask_to_run_promptly();
    ask_for_shortest_slice(true);
    keep_to_cpu(0, cpu);
    // With slack, the timer would go off together with one of the program's.
    nix::sys::prctl::set_timerslack(1).ok();
    let (mut clock, nudge) = (WakingClock::default(), Nudge::new());
    let nudge_after = |time| nudge.iter().for_each(|nudge| nudge.set_after(time));
    let mut spacing = Spacing { last: now(), looks: 0, mean_ns: 0 };
    while !is_dismissed.load(Ordering::SeqCst) {
        clock.will_sleep();
        let due = now() + memoryless(shared.interval_ns.load(Ordering::Relaxed));
        nudge_after(due);
        std::thread::park_timeout(Duration::from_nanos(due.saturating_sub(now())));
        let waking = clock.woke(due);
        nudge_after(now());
        if !waking.has_timely_timer() {
            // Its CPU was idle, so this is a look that has found nothing.
            spacing.add(due);
        } else if now() >= due && shared.is_sampler_free.swap(false, Ordering::SeqCst) {
            spacing.add(due);
            if shared.may_have_thread_on(cpu) {
                waker.move_to(cpu);
            }
            *locked(&shared.summons) = Some(Summons { due, waking, spacing_ns: spacing.mean_ns });
            waker.wake();
            // The sampler may need a nudge too.
            std::thread::sleep(Duration::from_nanos(SHORTEST_SLICE_NS));
        }
    }
}
