//! Shares one job among a few threads, which take turns.
//!
//! The scheduler is fair to threads, and only root can ask for more. Against a program with eight busy threads for
//! each CPU, one thread gets a ninth of a CPU, which is less than unwinding their samples takes. After each burst of
//! work it also waits for longer than a ring lasts. A thread that has slept runs at once.

use crate::scheduling::ask_to_run_promptly;
use std::sync::mpsc::{self, Receiver, Sender};

const THREADS: usize = 16;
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
        self.used_ns += busy_ns;
        if contenders == 0 || self.used_ns < TIME_SLICE_NS && self.used_ns * contenders < MAX_WAIT_NS {
            return Next::Again;
        }
        self.used_ns = 0;
        Next::HandOn
    }
}

/// Calls `step` until it is done. The other threads are started when they are first needed.
pub(crate) fn run(name: &str, step: Step<'_>) {
    ask_to_run_promptly();
    if !take_turn(step) {
        return;
    }
    std::thread::scope(|scope| {
        // The job goes round a ring of channels. The thread that finishes it breaks the ring, which ends the others.
        let (to_first, mut from_previous) = mpsc::channel::<Step<'_>>();
        for _ in 1..THREADS {
            let (to_next, from_this) = mpsc::channel();
            // A thread gets its place in the ring only once it is known to exist.
            let (give_place, place) = mpsc::channel();
            let body = move || {
                if let Ok(from_previous) = place.recv() {
                    take_turns(from_previous, to_next);
                }
            };
            if crate::thread(name).spawn_scoped(scope, body).is_ok() {
                give_place.send(std::mem::replace(&mut from_previous, from_this)).ok();
            }
        }
        let mut step = step;
        while to_first.send(step).is_ok()
            && let Ok(returned) = from_previous.recv()
            && take_turn(returned)
        {
            step = returned;
        }
    });
}

fn take_turns<'a>(from_previous: Receiver<Step<'a>>, to_next: Sender<Step<'a>>) {
    ask_to_run_promptly();
    for step in from_previous {
        if !take_turn(step) || to_next.send(step).is_err() {
            return;
        }
    }
}

/// Returns false once the job is done.
fn take_turn(step: Step<'_>) -> bool {
    loop {
        match step() {
            Next::Again => {}
            Next::HandOn => return true,
            Next::Done => return false,
        }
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
                threads.push(std::thread::current().id());
                if threads.len() == steps { Next::Done } else { Next::HandOn }
            });
            assert_eq!(threads.len(), steps);
            assert_eq!(threads.iter().collect::<HashSet<_>>().len(), steps.min(THREADS));
        }
    }
}
