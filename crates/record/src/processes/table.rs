//! What is known of each process, from the engine's events and from readings of `/proc`.
//!
//! A reading is taken a while after the event that asked for it, when the id may be another program's. It counts
//! only with proof that it is not:
//!
//! - With perf events, every record up to the end of the reading has come, and none was of an exec or an exit. The
//!   kernel writes the record of an exec before it shows the new arguments.
//! - With polling, the program still lay where the engine had seen it, after the reading.

use super::command_line::{Reading, known_image};
use crate::engine::ProcessEvent;
use calor_profile::{Process, Profile};
use calor_target::proc::{ExecAddresses, Stat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

const MS: u64 = 1_000_000;
/// How many processes are kept, running or lately ended. Further ones get no row.
const MAX_PROCESSES: usize = 16_384;
/// The totals of a process can come this long after its end, in a segment that needs its row too.
const KEPT_AFTER_END_NS: u64 = 3000 * MS;
/// What a process does this briefly before an exec counts as the start of the new program. After longer, the new
/// program gets a row of its own. A fork may first have to wait for a CPU.
const MAX_PRELUDE_NS: u64 = 20 * MS;
const MAX_FORK_PRELUDE_NS: u64 = 250 * MS;
/// The time between two readings doubles from one of these up to the last. Titles are mostly set early.
const RETRY_NS: u64 = MS;
const TITLE_INTERVAL_NS: u64 = 50 * MS;
const PRESENT_INTERVAL_NS: u64 = 1000 * MS;
const MAX_INTERVAL_NS: u64 = 30_000 * MS;
const UNKNOWN_NAME: &str = "unknown";

/// A reading that is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Look {
    /// When, on the monotonic clock.
    due: u64,
    pub pid: u32,
    serial: u64,
}

/// One program of one process.
#[derive(Default)]
struct Entry {
    pid: u32,
    start: Option<u64>,
    end: Option<u64>,
    parent: Option<u32>,
    /// The kernel's name for the program.
    name: String,
    command: Option<Arc<[String]>>,
    title: Option<String>,
    image: Option<ExecAddresses>,
    /// Whether it has not executed a program since its fork.
    is_fork: bool,
    /// Whether the engine polls, so that only `image` proves a reading.
    is_polled: bool,
    /// Whether its exec may have been among lost events.
    is_in_doubt: bool,
    /// Whether it has changed since a segment last had its row.
    has_news: bool,
    /// That of the one look that is wanted. Any other is of an earlier program.
    serial: u64,
    interval_ns: u64,
}

impl Entry {
    fn row(&self, segment_end: u64) -> Process {
        // As with ps, the name in brackets stands for arguments that are not known.
        let command = match &self.command {
            _ if self.is_in_doubt => vec![format!("[{UNKNOWN_NAME}]")],
            Some(words) => words.to_vec(),
            None => vec![format!("[{}]", self.name)],
        };
        let title = self.title.clone().filter(|_| !self.is_in_doubt);
        let end = self.end.filter(|&end| end <= segment_end);
        Process { pid: self.pid, start: self.start, end, parent: self.parent, command, title }
    }

    /// Takes in a reading that is proved to be of this process.
    fn apply(&mut self, reading: Reading) {
        if self.start.is_none() && self.parent.is_none() {
            self.parent = reading.parent;
        }
        if reading.words.is_empty() {
            return;
        }
        let is_same_program = match (self.image, reading.image) {
            (Some(known), Some(seen)) => known == seen,
            _ => !self.is_in_doubt,
        };
        self.image = reading.image.or(self.image);
        match &self.command {
            Some(command) if is_same_program => {
                // A title that is taken back must still replace the one in earlier segments.
                let is_titled = self.title.is_some() || **command != *reading.words;
                let title = is_titled.then(|| reading.words.join(" "));
                self.has_news |= self.is_in_doubt || title != self.title;
                self.title = title;
            }
            _ => (self.command, self.title, self.has_news) = (Some(reading.words.into()), None, true),
        }
        self.is_in_doubt = false;
    }
}

pub(super) struct ProcessLog {
    running: FxHashMap<u32, Entry>,
    ended: Vec<Entry>,
    /// The readings that await their proof, by process id.
    unproved: FxHashMap<u32, Reading>,
    looks: BinaryHeap<Reverse<Look>>,
    last_serial: u64,
    /// When the command was launched, until it has its entry.
    launched_at: Option<u64>,
    /// Whether a new process gets a row even if it has no samples.
    lists_idle: bool,
}

impl ProcessLog {
    pub fn new(launched_at: Option<u64>, lists_idle: bool) -> Self {
        let (running, ended, unproved, looks) = Default::default();
        Self { running, ended, unproved, looks, last_serial: 0, launched_at, lists_idle }
    }

    /// Adds a process that was there before a recording with perf events. Here and below, `now` is monotonic.
    pub fn add_present(&mut self, pid: u32, name: &str, now: u64) {
        self.insert(
            Entry { pid, name: name.into(), interval_ns: PRESENT_INTERVAL_NS, ..Entry::default() },
            now,
        );
    }

    /// Takes in the next event of a whole process.
    pub fn accept(&mut self, event: ProcessEvent, now: u64) {
        match event {
            ProcessEvent::Forked { task, parent, time } => self.fork(task.pid, parent, time, now),
            ProcessEvent::Executed { pid, name, time } => {
                self.execute(Entry { pid, name, ..Entry::default() }, time, now);
            }
            ProcessEvent::Found { task, stat, born_at } => self.find(task.pid, &stat, born_at, now),
            ProcessEvent::FoundExecuted { pid, stat, time } => self.execute(polled(pid, &stat), time, now),
            ProcessEvent::Exited { task, time } => {
                self.prove(task.pid, time);
                self.end(task.pid, time);
            }
            ProcessEvent::CaughtUp(time) => {
                for pid in Vec::from_iter(self.unproved.keys().copied()) {
                    self.prove(pid, time);
                }
            }
            ProcessEvent::Lost => self.doubt_all(now),
        }
    }

    fn fork(&mut self, pid: u32, parent: u32, time: u64, now: u64) {
        self.prove(parent, time);
        let mut child = Entry {
            pid,
            start: Some(time),
            parent: Some(parent),
            name: UNKNOWN_NAME.into(),
            is_fork: true,
            interval_ns: TITLE_INTERVAL_NS,
            ..Entry::default()
        };
        if let Some(parent) = self.running.get(&parent).filter(|parent| !parent.is_in_doubt) {
            (child.name, child.command, child.image) =
                (parent.name.clone(), parent.command.clone(), parent.image);
        }
        self.insert(child, now + TITLE_INTERVAL_NS);
    }

    fn find(&mut self, pid: u32, stat: &Stat, born_at: Option<u64>, now: u64) {
        let mut entry = polled(pid, stat);
        if let Some(time) = born_at {
            // The time of birth is an estimate, and must come after the parent's.
            let parent_start = self.running.get(&stat.parent).and_then(|parent| parent.start);
            entry.start = Some(time.max(parent_start.map_or(0, |start| start + 1)));
        } else if self.launched_at.is_some() && stat.is_fresh_fork {
            // This is still a copy of Calor, which is about to execute the command.
            return;
        } else {
            entry.start = self.launched_at.take();
        }
        // Most forks execute a program at once, which polling can miss.
        let is_new_fork = stat.is_fresh_fork && born_at.is_some();
        self.insert(entry, if is_new_fork { now + TITLE_INTERVAL_NS } else { now });
    }

    fn execute(&mut self, mut entry: Entry, time: u64, now: u64) {
        let pid = entry.pid;
        (entry.start, entry.interval_ns) = (Some(time), RETRY_NS);
        if let Some(earlier) = self.running.get(&pid) {
            // Polling may have found it in the middle of this very exec.
            let is_starting = earlier.is_fork || earlier.is_polled && earlier.image.is_none();
            let max_ns = if is_starting { MAX_FORK_PRELUDE_NS } else { MAX_PRELUDE_NS };
            if earlier.start.is_some_and(|start| time.saturating_sub(start) <= max_ns) {
                (entry.start, entry.parent) = (earlier.start, earlier.parent);
            } else {
                entry.parent = Some(pid);
                self.prove(pid, time);
                self.end(pid, time);
            }
        } else {
            entry.start = self.launched_at.take().or(entry.start);
        }
        self.insert(entry, now);
    }

    fn insert(&mut self, mut entry: Entry, first_look: u64) {
        let pid = entry.pid;
        self.unproved.remove(&pid);
        self.running.remove(&pid);
        if self.running.len() + self.ended.len() < MAX_PROCESSES {
            entry.has_news = true;
            self.running.insert(pid, entry);
            self.schedule(pid, first_look);
        }
    }

    fn end(&mut self, pid: u32, time: u64) {
        self.unproved.remove(&pid);
        if let Some(entry) = self.running.remove(&pid) {
            self.ended.push(Entry { end: Some(time), has_news: true, ..entry });
        }
    }

    fn doubt_all(&mut self, now: u64) {
        self.unproved.clear();
        let mut doubted = Vec::new();
        for entry in self.running.values_mut().filter(|entry| !entry.is_in_doubt) {
            (entry.is_in_doubt, entry.has_news) = (true, true);
            doubted.push(entry.pid);
        }
        for pid in doubted {
            self.schedule(pid, now);
        }
    }

    fn schedule(&mut self, pid: u32, due: u64) {
        let Some(entry) = self.running.get_mut(&pid) else { return };
        self.last_serial += 1;
        entry.serial = self.last_serial;
        self.looks.push(Reverse(Look { due, pid, serial: entry.serial }));
    }

    /// When the next look is due.
    pub fn next_due(&self) -> Option<u64> {
        self.looks.peek().map(|Reverse(look)| look.due)
    }

    /// A look that is due, to be answered by [`add_reading`](Self::add_reading).
    pub fn take_due(&mut self, now: u64) -> Option<Look> {
        while self.next_due()? <= now {
            let Reverse(look) = self.looks.pop()?;
            if self.running.get(&look.pid).is_some_and(|entry| entry.serial == look.serial) {
                return Some(look);
            }
        }
        None
    }

    pub fn add_reading(&mut self, look: Look, reading: Reading, now: u64) {
        let Some(entry) = self.running.get_mut(&look.pid).filter(|entry| entry.serial == look.serial) else {
            return;
        };
        if !reading.words.is_empty() {
            entry.interval_ns = entry.interval_ns.max(TITLE_INTERVAL_NS);
        }
        let next_look = now + entry.interval_ns;
        entry.interval_ns = (2 * entry.interval_ns).min(MAX_INTERVAL_NS);
        if entry.is_polled {
            if entry.image.is_some() && entry.image == reading.image {
                entry.apply(reading);
            }
        } else if self.unproved.get(&look.pid).is_none_or(|earlier| earlier.words.is_empty()) {
            self.unproved.insert(look.pid, reading);
        }
        self.schedule(look.pid, next_look);
    }

    /// Accepts the reading of a process if it was over by `time`, up to which all events have come.
    fn prove(&mut self, pid: u32, time: u64) {
        if self.unproved.get(&pid).is_none_or(|reading| reading.time >= time) {
            return;
        }
        let (Some(reading), Some(entry)) = (self.unproved.remove(&pid), self.running.get_mut(&pid)) else {
            return;
        };
        if reading.parent.is_none() && entry.is_in_doubt {
            // The record of its exit was lost.
            self.end(pid, reading.time);
        } else {
            entry.apply(reading);
        }
    }

    /// Gives a segment the rows that have changed, and those of the processes that it has samples of. Any segment
    /// may be the first of a file.
    pub fn add_rows(&mut self, segment: &mut Profile) {
        let segment_end = segment.run.start_ns.saturating_add(segment.run.duration_ns);
        let is_idle = segment.samples.is_empty() && segment.gaps.is_empty();
        let active: FxHashSet<u32> = segment.threads.values().filter(|_| !is_idle).map(|it| it.pid).collect();
        for entry in self.running.values_mut().chain(&mut self.ended) {
            let is_earlier = entry.end.is_some_and(|end| end < segment.run.start_ns);
            if is_earlier || entry.start.is_some_and(|start| start > segment_end) {
                continue;
            }
            // An old process that never runs is none of the recording's business.
            let is_listed = self.lists_idle && (entry.start.is_some() || entry.end.is_some());
            if active.contains(&entry.pid) || entry.has_news && is_listed {
                segment.processes.add(entry.row(segment_end));
            }
            entry.has_news = entry.end.is_some_and(|end| end > segment_end);
        }
        let kept_ns = if self.ended.len() < MAX_PROCESSES / 4 { KEPT_AFTER_END_NS } else { 0 };
        self.ended.retain(|entry| entry.end.is_some_and(|end| end.saturating_add(kept_ns) > segment_end));
    }
}

/// The entry of a process as a polling engine has seen it.
fn polled(pid: u32, stat: &Stat) -> Entry {
    Entry {
        pid,
        parent: Some(stat.parent),
        name: stat.name.clone(),
        image: known_image(stat.image),
        is_fork: stat.is_fresh_fork,
        is_polled: true,
        interval_ns: RETRY_NS,
        ..Entry::default()
    }
}
