//! Finds the programs that the agent did not get into.

use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A program may take this long from its exec to the start of the agent.
const START_TIME_NS: u64 = 500_000_000;
/// The word of a spawn comes from the parent, and may be this much later than the child's own.
const MAX_DELAY_NS: u64 = 10_000_000_000;

struct Expected {
    time: u64,
    name: String,
}

#[derive(Default)]
pub(super) struct Unfollowed {
    /// The processes that have begun a program, and whose agent has not been heard of since.
    expected: FxHashMap<u32, Expected>,
    /// When each process's agent last started.
    started: FxHashMap<u32, u64>,
    names: BTreeSet<String>,
}

impl Unfollowed {
    /// Takes note that a process begins to run a program.
    pub fn expect(&mut self, pid: u32, time: u64, name: String) {
        if self.started.get(&pid).is_none_or(|&started| started < time) {
            self.ended(pid);
            self.expected.insert(pid, Expected { time, name });
        }
    }

    /// Takes that back.
    pub fn cancel(&mut self, pid: u32) {
        self.expected.remove(&pid);
    }

    pub fn agent_started(&mut self, pid: u32, time: u64) {
        self.cancel(pid);
        self.started.insert(pid, time);
    }

    /// Whether a process is running a program without the agent, which it began after `time`.
    pub fn has_begun_another(&self, pid: u32, time: u64) -> bool {
        self.expected.get(&pid).is_some_and(|expected| expected.time > time)
    }

    pub fn ended(&mut self, pid: u32) {
        self.names.extend(self.expected.remove(&pid).map(|expected| expected.name));
    }

    /// The names of the programs so far.
    pub fn names(&mut self, now: u64) -> Vec<String> {
        self.started.retain(|_, &mut started| started + MAX_DELAY_NS > now);
        let mut names = self.names.clone();
        for (&pid, expected) in &self.expected {
            if expected.time + START_TIME_NS < now || !calor_target::proc::is_running(pid) {
                names.insert(expected.name.clone());
            }
        }
        Vec::from_iter(names)
    }
}
