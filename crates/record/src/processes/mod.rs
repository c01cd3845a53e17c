//! Keeps the table of processes: who started each, when it ran, and with which command line.
//!
//! ```text
//! engine ──▶ ProcessFollower ──(queue)──▶ ProcessLog ──▶ writer thread: each segment's rows
//!                                           ▲
//!                        reader thread: /proc/PID/cmdline
//! ```
//!
//! Reading a command line waits for a lock of the program's, so it has a thread of its own. The recorder's thread
//! only queues events, and takes no lock.

mod command_line;
mod table;
#[cfg(test)]
mod tests;

use crate::engine::ProcessEvent;
use crate::system::now;
use crate::{Clock, SamplingConfig};
use calor_perf_event::Task;
use calor_profile::Profile;
use calor_resolve::Record;
use calor_target::Scope;
use command_line::Reading;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Duration;
use table::ProcessLog;

/// How many events may wait. More count as lost.
const MAX_QUEUED: usize = 4096;
/// The reader empties the queue at least this often.
const MAX_SLEEP_NS: u64 = 200_000_000;

/// The end that the recorder's thread holds. The reader thread ends when it is dropped.
pub(crate) struct ProcessFollower {
    shared: Arc<SharedLog>,
    queue: SyncSender<ProcessEvent>,
    reader: Thread,
    /// The threads of each process, which ends with the last of them.
    threads: FxHashMap<u32, FxHashSet<u32>>,
    follows_children: bool,
}

/// The end that the reader and the writer share.
pub(crate) struct SharedLog {
    state: Mutex<State>,
    /// The engine has queued every event up to this time.
    horizon: AtomicU64,
    has_overflowed: AtomicBool,
    is_closed: AtomicBool,
    clock: Clock,
}

struct State {
    log: ProcessLog,
    queue: Receiver<ProcessEvent>,
}

impl ProcessFollower {
    /// `opening` names the threads that were there before the recording, which began at `start_ns`.
    pub fn start(config: &SamplingConfig, start_ns: u64, opening: &[Record<'_>]) -> io::Result<Self> {
        let launched_at = (config.target.scope == Scope::Command).then_some(start_ns);
        // Only its samples show that a process is not one of the excluded.
        let mut log = ProcessLog::new(launched_at, config.excluded.is_empty());
        let mut threads: FxHashMap<u32, FxHashSet<u32>> = FxHashMap::default();
        for record in opening {
            if let Record::Name { task, name, .. } = record {
                threads.entry(task.pid).or_default().insert(task.tid);
                if task.pid == task.tid {
                    log.add_present(task.pid, name, now());
                }
            }
        }
        let (sender, queue) = mpsc::sync_channel(MAX_QUEUED);
        let shared = Arc::new(SharedLog {
            state: Mutex::new(State { log, queue }),
            horizon: 0.into(),
            has_overflowed: false.into(),
            is_closed: false.into(),
            clock: config.clock,
        });
        let theirs = shared.clone();
        // It is never joined, since a read may last as long as a program hangs in the kernel.
        let reader = crate::thread("processes").spawn(move || theirs.read_until_closed())?.thread().clone();
        Ok(Self { shared, queue: sender, reader, threads, follows_children: config.target.inherit })
    }

    pub fn log(&self) -> Arc<SharedLog> {
        self.shared.clone()
    }

    /// Passes on an event, unless it concerns only one thread of a process.
    pub fn push(&mut self, event: ProcessEvent) {
        let wants_reading = match event {
            ProcessEvent::CaughtUp(time) => return self.shared.horizon.store(time, Ordering::Release),
            ProcessEvent::Forked { task: Task { pid, tid }, .. } if pid != tid => {
                if let Some(threads) = self.threads.get_mut(&pid) {
                    threads.insert(tid);
                }
                return;
            }
            ProcessEvent::Forked { .. } if !self.follows_children => return,
            ProcessEvent::Forked { task, .. } => {
                self.threads.insert(task.pid, FxHashSet::from_iter([task.tid]));
                false
            }
            ProcessEvent::Found { task, .. } => {
                let threads = self.threads.entry(task.pid).or_default();
                threads.insert(task.tid);
                if threads.len() > 1 {
                    return;
                }
                true
            }
            ProcessEvent::Executed { pid, .. } | ProcessEvent::FoundExecuted { pid, .. } => {
                self.threads.insert(pid, FxHashSet::from_iter([pid]));
                true
            }
            ProcessEvent::Exited { task, .. } => {
                let Some(threads) = self.threads.get_mut(&task.pid) else { return };
                threads.remove(&task.tid);
                if !threads.is_empty() {
                    return;
                }
                self.threads.remove(&task.pid);
                false
            }
            ProcessEvent::Lost => false,
        };
        if self.queue.try_send(event).is_err() {
            self.shared.has_overflowed.store(true, Ordering::Release);
        }
        if wants_reading {
            self.reader.unpark();
        }
    }
}

impl Drop for ProcessFollower {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
        self.reader.unpark();
    }
}

impl SharedLog {
    /// Gives a segment the rows of its processes.
    pub fn add_rows(&self, segment: &mut Profile) {
        self.updated().log.add_rows(segment);
    }

    fn updated(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        // Whatever the horizon vouches for is in the queue by now.
        let (horizon, time) = (self.horizon.load(Ordering::Acquire), now());
        while let Ok(event) = state.queue.try_recv() {
            state.log.accept(event, time);
        }
        if self.has_overflowed.swap(false, Ordering::Acquire) {
            state.log.accept(ProcessEvent::Lost, time);
        }
        state.log.accept(ProcessEvent::CaughtUp(horizon), time);
        state
    }

    fn read_until_closed(&self) {
        while !self.is_closed.load(Ordering::Relaxed) {
            let mut state = self.updated();
            let (due, next) = (state.log.take_due(now()), state.log.next_due());
            drop(state);
            if let Some(look) = due {
                let reading = Reading::of(look.pid, self.clock);
                self.state.lock().unwrap_or_else(PoisonError::into_inner).log.add_reading(
                    look,
                    reading,
                    now(),
                );
            } else {
                let sleep_ns = next.map_or(MAX_SLEEP_NS, |time| time.saturating_sub(now()).min(MAX_SLEEP_NS));
                std::thread::park_timeout(Duration::from_nanos(sleep_ns));
            }
        }
    }
}
