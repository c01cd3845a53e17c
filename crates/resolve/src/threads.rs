//! Follows threads and processes through forks, execs and exits.

use crate::Exclusions;
use crate::deep::DeepSamples;
use crate::runtimes::ProcessRuntimes;
use crate::segment::PreviousStack;
use crate::space::AddressSpace;
use crate::waits::Waiting;
use crate::walk::OuterFrames;
use calor_process::Task;
use calor_profile::{Profile, Thread, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

/// The name of the thread with the id 0, which stands for threads that cannot be told apart.
pub(crate) const UNKNOWN_THREADS: &str = "unknown threads";

#[derive(Default)]
pub(crate) struct Process {
    name: String,
    pub space: AddressSpace,
    pub runtimes: ProcessRuntimes,
    /// False from `execve` until the new program runs, while the registers are the old program's. A launched
    /// command's first samples come even before the record of its exec.
    pub started: bool,
}

#[derive(Default)]
pub(crate) struct ThreadState {
    name: String,
    /// The name that its language has for it, which is shown in place of the kernel's.
    runtime_name: Option<String>,
    pub deep: DeepSamples,
    /// A bit for each of its last samples, set if the copy was too short.
    pub short_copies: u64,
    /// The stack pointers of its last stack's frames.
    pub last_frames: Vec<u64>,
    pub outer_frames: OuterFrames,
    pub waiting: Waiting,
    /// These two hold ids of the segment in progress. An excluded thread has `Some(None)`.
    pub previous_stack: PreviousStack,
    id: Option<Option<ThreadId>>,
    /// How many segments have ended since the thread did. Its totals arrive after its exit.
    pub ended: Option<u8>,
}

impl ThreadState {
    /// Its id in the segment in progress, unless it is excluded.
    #[inline]
    pub fn id(
        &mut self,
        task: Task,
        process: Option<&Process>,
        excluded: &Exclusions,
        segment: &mut Profile,
    ) -> Option<ThreadId> {
        if self.id.is_none() {
            let thread = Some(self.describe(task, process)).filter(|thread| !excluded.has(thread));
            self.id = Some(thread.map(|thread| segment.threads.intern(thread)));
        }
        self.id?
    }

    pub fn set_runtime_name(&mut self, name: String) {
        if self.runtime_name.as_ref() != Some(&name) {
            (self.runtime_name, self.id) = (Some(name), None);
        }
    }

    fn describe(&self, task: Task, process: Option<&Process>) -> Thread {
        let idle = (task.pid == 0).then(|| "swapper".into());
        let process = process.map(|process| process.name.clone()).filter(|name| !name.is_empty()).or(idle);
        let name = self.runtime_name.as_ref().unwrap_or(&self.name);
        let name = Some(name.clone()).filter(|name| !name.is_empty()).or_else(|| process.clone());
        Thread {
            pid: task.pid,
            tid: task.tid,
            name: name.unwrap_or_else(|| task.tid.to_string()),
            process: process.unwrap_or_default(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Threads {
    pub processes: FxHashMap<u32, Process>,
    pub states: FxHashMap<Task, ThreadState>,
}

impl Threads {
    /// A thread under the name that it has now.
    pub fn describe(&self, task: Task) -> Thread {
        let process = self.processes.get(&task.pid);
        let thread = self.states.get(&task).unwrap_or(&ThreadState::default()).describe(task, process);
        // Under the process's name, threads that were never seen would pass for its first.
        if thread.is_unknown() && task.pid != 0 {
            Thread { name: UNKNOWN_THREADS.into(), ..thread }
        } else {
            thread
        }
    }

    /// Drops the ids of the segment that has ended, and the threads that ended well before it, which it returns.
    pub fn end_segment(&mut self) -> Vec<Task> {
        let mut gone = Vec::new();
        for (&task, thread) in &mut self.states {
            (thread.previous_stack, thread.id) = (PreviousStack::new(), None);
            thread.ended = thread.ended.map(|segments| segments + 1);
            if thread.ended > Some(1) {
                gone.push(task);
            }
        }
        for task in &gone {
            self.states.remove(task);
        }
        let alive: FxHashSet<_> = self.states.keys().map(|task| task.pid).collect();
        self.processes.retain(|pid, _| alive.contains(pid));
        gone
    }

    pub fn exit(&mut self, task: Task) {
        let thread = self.states.entry(task).or_default();
        (thread.ended, thread.last_frames, thread.previous_stack) =
            (Some(0), Vec::new(), PreviousStack::new());
        (thread.waiting, thread.outer_frames) = (Waiting::default(), OuterFrames::default());
    }

    pub fn rename(&mut self, task: Task, name: &str, exec: bool) {
        let process = self.processes.entry(task.pid).or_default();
        if exec {
            *process = Process { name: std::mem::take(&mut process.name), ..Process::default() };
        }
        if task.pid == task.tid {
            process.name = name.into();
        }
        let thread = self.states.entry(task).or_default();
        (thread.name, thread.id) = (name.into(), None);
        if exec {
            thread.runtime_name = None;
            // A thread that calls execve takes the id of the leader, which the kernel has just ended with all
            // the others.
            if thread.ended.take().is_some() {
                self.states
                    .retain(|other, state| other.pid != task.pid || *other == task || state.ended.is_some());
            }
        }
    }

    pub fn fork(&mut self, task: Task, parent: Task) {
        let name = self.states.get(&parent).map(|thread| thread.name.clone()).unwrap_or_default();
        if task.pid != parent.pid {
            let mut process = Process { name: name.clone(), started: true, ..Process::default() };
            if let Some(parent) = self.processes.get(&parent.pid) {
                (process.space, process.runtimes) = (parent.space.clone(), parent.runtimes.forked());
            }
            self.processes.insert(task.pid, process);
        }
        self.states.insert(task, ThreadState { name, ..ThreadState::default() });
    }
}
