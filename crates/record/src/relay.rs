//! Shares one job among a few threads, which take turns.
//!
//! The scheduler is fair to threads, and only root can ask for more. Against a program with eight busy
//! threads to a CPU, one thread gets a ninth of it, which is less than unwinding their samples takes, and
//! after each burst it waits for longer than a ring lasts. A rested thread runs at once.

use crate::steering::ask_to_run_promptly;
use std::sync::mpsc;

const RUNNERS: usize = 16;
/// How long a thread works before it hands on.
const LEG_NS: u64 = 400_000;
/// It hands on sooner if it would have to wait this long for its next turn on a CPU.
const LONGEST_WAIT_NS: u64 = 3_000_000;

/// What a step of the job asks for next.
pub(crate) enum Next {
    /// Another step on this thread.
    Again,
    /// Another step on a rested thread.
    HandOn,
    Done,
}

type Step<'a> = &'a mut (dyn FnMut() -> Next + Send);

/// Tells a job when it has done a leg's work.
#[derive(Default)]
pub(crate) struct Effort(u64);

impl Effort {
    /// `rivals` threads want the same CPU, and the scheduler gives each as much time as the job has had.
    pub fn add(&mut self, busy_ns: u64, rivals: u64) -> Next {
        self.0 += busy_ns;
        if rivals == 0 || self.0 < LEG_NS && self.0 * rivals < LONGEST_WAIT_NS {
            return Next::Again;
        }
        self.0 = 0;
        Next::HandOn
    }
}

/// Calls `step` until it is done. The other threads are started when they are first needed.
pub(crate) fn run(name: &str, step: Step<'_>) {
    ask_to_run_promptly();
    if !leg(step) {
        return;
    }
    std::thread::scope(|scope| {
        // A ring of channels, around which the job is the baton. Whoever finishes it breaks the ring.
        let (to_first, mut from_previous) = mpsc::channel::<Step<'_>>();
        for _ in 1..RUNNERS {
            let (to_next, next) = mpsc::channel();
            let (hand_over, handed) = mpsc::channel();
            let runner = move || {
                ask_to_run_promptly();
                handed.recv().map(|mine: mpsc::Receiver<Step<'_>>| {
                    mine.iter().all(|step| leg(step) && to_next.send(step).is_ok())
                })
            };
            if crate::thread(name).spawn_scoped(scope, runner).is_ok() {
                hand_over.send(std::mem::replace(&mut from_previous, next)).ok();
            }
        }
        let mut step = step;
        while to_first.send(step).is_ok()
            && let Ok(returned) = from_previous.recv()
            && leg(returned)
        {
            step = returned;
        }
    });
}

/// False once the job is done.
fn leg(step: Step<'_>) -> bool {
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
        for steps in 1..3 * RUNNERS {
            let mut threads = Vec::new();
            run("test", &mut || {
                threads.push(std::thread::current().id());
                if threads.len() == steps { Next::Done } else { Next::HandOn }
            });
            assert_eq!(
                (threads.len(), threads.iter().collect::<HashSet<_>>().len()),
                (steps, steps.min(RUNNERS))
            );
        }
    }
}
