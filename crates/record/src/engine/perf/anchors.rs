//! Keeps a thread's sampling period from going to the threads that it starts.
//!
//! A new thread gets copies of its parent's events. When the two take turns on a CPU, the kernel saves work by
//! swapping their events, with the period that is under way. If the new thread then ends, that part of a period is
//! gone, and a parent that keeps starting short threads never reaches a sample. The kernel swaps only sets of events
//! that are alike, so an event that is not inherited, an anchor, prevents it.

use calor_perf_event::{PerfEvent, Subject, Task};
use calor_target::perf_access::plain;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::HashMap;

/// Anchors take at most one part in this many of the descriptors that Calor may have.
const DESCRIPTOR_PARTS: u64 = 8;

pub(super) struct Anchors {
    /// `None` for a thread that needs none, or may not be given one.
    parents: HashMap<Task, Option<PerfEvent>>,
    /// Parents that have not been given one yet. Many have ended by the time that the rings are read out.
    wanted: Vec<Task>,
    room: u64,
}

impl Anchors {
    /// `anchored` are the threads whose events Calor has opened itself.
    pub fn new(anchored: impl Iterator<Item = Task>) -> Self {
        let room = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(limit, _)| limit / DESCRIPTOR_PARTS);
        Self { parents: anchored.map(|task| (task, None)).collect(), wanted: Vec::new(), room }
    }

    /// Takes note of a thread that has started another, which has inherited its events.
    pub fn forked(&mut self, parent: Task) {
        self.parents.entry(parent).or_insert_with(|| {
            self.wanted.push(parent);
            None
        });
    }

    pub fn exited(&mut self, task: Task) {
        if let Some(Some(_anchor)) = self.parents.remove(&task) {
            self.room += 1;
        }
    }

    /// Gives the new parents their anchors.
    pub fn open_wanted(&mut self) {
        for task in self.wanted.drain(..) {
            if let Some(anchor) = self.parents.get_mut(&task).filter(|_| self.room > 0) {
                *anchor = PerfEvent::open(&plain(), Subject::Thread(task.tid), None, None).ok();
                self.room -= u64::from(anchor.is_some());
            }
        }
    }
}
