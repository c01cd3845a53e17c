//! Shares one job among a few threads, which take turns.
//!
//! The scheduler is fair to threads, and only root can ask for more. Against a program with eight busy threads for
//! each CPU, one thread gets a ninth of a CPU, which is less than unwinding their samples takes. After each burst of
//! work it also waits for longer than a ring lasts. A thread that has slept runs at once.
//!
//! In a crowd of hundreds, even that thread may wait for half a second, and a crowd can form in milliseconds. So while
//! several want each CPU, all threads also sleep on timers of their own. Their waits for a CPU overlap, and whichever gets
//! one takes the job. Once the crowd is known, no thread sleeps while it has the job.

use crate::scheduling::ask_to_run_promptly;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// From this many contenders on, [`TimeSlice`] answers [`Next::Leave`], and a step must not sleep.
pub(crate) const CROWD: u64 = 48;
const THREADS: usize = 16;
/// One of the threads wakes about this often, until the job has not been offered or left for the second time.
const WAKE_INTERVAL: Duration = Duration::from_millis(4);
const CALM_AFTER: Duration = Duration::from_millis(500);
/// How long a thread works before it hands the job on.
const TIME_SLICE_NS: u64 = 400_000;
/// It hands on sooner if it would have to wait this long for its next turn on a CPU.
const MAX_WAIT_NS: u64 = 3_000_000;

/// What a step of the job asks for next.
pub(crate) enum Next {
    /// Another step on this thread.
    Again,
    /// Another step on the next thread.
    HandOn,
    /// The same, unless another of the threads gets a CPU first.
    Offer,
    /// Another step in a few milliseconds, on whichever thread gets a CPU.
    Leave,
    /// The job is finished.
    Done,
}

type Step<'a> = &'a mut (dyn FnMut() -> Next + Send);

/// Tells a job when its present thread has worked for long enough.
#[derive(Default)]
pub(crate) struct TimeSlice {
    used_ns: u64,
}

impl TimeSlice {
    /// Adds a step's time. `contenders` threads want the same CPU, and the scheduler gives each of them as much time
    /// as the job has had.
    pub fn add(&mut self, busy_ns: u64, contenders: u64) -> Next {
        if contenders >= CROWD {
            return Next::Leave;
        }
        self.used_ns += busy_ns;
        if contenders == 0 || self.used_ns < TIME_SLICE_NS && self.used_ns * contenders < MAX_WAIT_NS {
            return Next::Again;
        }
        self.used_ns = 0;
        if contenders > 1 { Next::Offer } else { Next::HandOn }
    }
}

struct Shared<'a> {
    /// `None` while a thread has it.
    job: Option<Step<'a>>,
    threads: Vec<Thread>,
    /// When the job was last offered or left, unless some threads have been without timers since.
    given_up_at: Option<Instant>,
    is_done: bool,
}

/// Calls `step` until it is done. The other threads are started when they are first needed.
pub(crate) fn run(name: &str, step: Step<'_>) {
    ask_to_run_promptly();
    let mut next = step();
    while let Next::Again = next {
        next = step();
    }
    if let Next::Done = next {
        return;
    }
    // The end of an earlier job may have left this thread a wakeup, with which it would take a turn that is another's.
    thread::park_timeout(Duration::ZERO);
    let shared =
        Mutex::new(Shared { job: None, threads: vec![thread::current()], given_up_at: None, is_done: false });
    let shared = &shared;
    thread::scope(|scope| {
        for _ in 1..THREADS {
            let position = lock(shared).threads.len();
            let body = move || {
                ask_to_run_promptly();
                take_turns(shared, position);
            };
            if let Ok(started) = crate::thread(name).spawn_scoped(scope, body) {
                lock(shared).threads.push(started.thread().clone());
            }
        }
        put_back(shared, 0, step, next);
        take_turns(shared, 0);
    });
}

fn lock<'a, 'b>(shared: &'a Mutex<Shared<'b>>) -> MutexGuard<'a, Shared<'b>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the other threads when one ends, also by a panic.
struct EndsAll<'a, 'b>(&'a Mutex<Shared<'b>>);

impl Drop for EndsAll<'_, '_> {
    fn drop(&mut self) {
        let mut shared = lock(self.0);
        if !std::mem::replace(&mut shared.is_done, true) {
            for thread in &shared.threads {
                thread.unpark();
            }
        }
    }
}

fn take_turns(shared: &Mutex<Shared<'_>>, position: usize) {
    let _ends_all = EndsAll(shared);
    loop {
        let (needs_timer, is_done, threads) = {
            let mut shared = lock(shared);
            if shared.job.is_none() {
                shared.given_up_at.take_if(|time| time.elapsed() > CALM_AFTER);
            }
            (shared.given_up_at.is_some(), shared.is_done, shared.threads.len() as u32)
        };
        if is_done {
            return;
        } else if needs_timer {
            thread::park_timeout((WAKE_INTERVAL * threads).mul_f64(0.5 + fastrand::f64()));
        } else {
            thread::park();
        }
        let Some(step) = lock(shared).job.take() else { continue };
        let mut next = step();
        while let Next::Again = next {
            next = step();
        }
        if let Next::Done = next {
            return;
        }
        put_back(shared, position, step, next);
    }
}

/// Wakes others only after it has let go of the lock, since they may take this thread's CPU.
fn put_back<'a>(shared: &Mutex<Shared<'a>>, position: usize, step: Step<'a>, next: Next) {
    let mut state = lock(shared);
    state.job = Some(step);
    let starts_timers = !matches!(next, Next::HandOn) && state.given_up_at.replace(Instant::now()).is_none();
    let to_wake = match next {
        _ if starts_timers => {
            state.threads.iter().filter(|it| it.id() != thread::current().id()).cloned().collect()
        }
        Next::Leave => Vec::new(),
        _ => vec![state.threads[(position + 1) % state.threads.len()].clone()],
    };
    drop(state);
    for thread in to_wake {
        thread.unpark();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn every_step_runs_once_whichever_thread_finishes() {
        for steps in 1..3 * THREADS {
            let mut threads = Vec::new();
            run("test", &mut || {
                threads.push(thread::current().id());
                if threads.len() == steps { Next::Done } else { Next::HandOn }
            });
            assert_eq!(threads.len(), steps);
            assert_eq!(threads.iter().collect::<HashSet<_>>().len(), steps.min(THREADS));
        }
    }

    #[test]
    fn a_job_that_is_left_is_taken_up_again_and_can_go_back_to_taking_turns() {
        let mut steps = 0;
        run("test", &mut || {
            steps += 1;
            match steps {
                ..20 | 30..40 => Next::Leave,
                20 => Next::Again,
                25..30 => Next::Offer,
                50 => Next::Done,
                _ => Next::HandOn,
            }
        });
        assert_eq!(steps, 50);
    }
}
