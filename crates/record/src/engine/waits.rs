//! Keeps track of which threads are waiting, and gets the stacks that the kernel does not give.
//!
//! Only root gets a sample when a thread leaves its CPU, and no one gets one for a thread that had left it
//! before the recording. But `/proc` gives a blocked thread's stack pointer and program counter, and its
//! stack keeps still. Such a look is held back until the switch records show that it fell within the wait.
//! A look also completes a sample whose copy was too short, and tells which system call a thread waits in.

use super::blocking_call::blocking_call;
use super::memory::{KERNEL_COPY, MAX_STACK, Mappings, StackReader};
use crate::engine::sink::RecordSink;
use crate::system::now;
use crate::{CallStacks, Clock, SamplingConfig, proc};
use calor_perf_event::{Switch, Task};
use calor_profile::StackEnd;
use calor_resolve::{BlockingCall, KernelStack, Record, ShortCopy, StopReaders, UnresolvedSample, UserStack};
use calor_unwind::{Arch, Registers};
use std::collections::{BTreeSet, HashMap, HashSet};

/// How long one round of looks may keep the rings waiting.
const BUDGET_NS: u64 = 1_000_000;

pub(super) struct Waits {
    event: u16,
    reader: StackReader,
    wants_callers: bool,
    clock: Clock,
    paused: bool,
    waiting: HashMap<Task, Switch>,
    /// Threads whose next wait has had its sample.
    sampled: HashSet<Task>,
    unseen: BTreeSet<Task>,
    /// Blocked threads that have a stack, and whose system call has not been looked at.
    unknown_calls: BTreeSet<Task>,
    /// Blocked threads that no one has woken yet, by their ids.
    unwoken: HashMap<u32, Task>,
    looks: HashMap<Task, Look>,
    mappings: HashMap<u32, Mappings>,
    /// Threads whose waits have had copies that were too short.
    deep: HashMap<Task, DeepThread>,
}

/// What was seen of a blocked thread, up to `time`.
struct Look {
    time: u64,
    sample: Option<UnresolvedSample<'static>>,
    call: Option<BlockingCall>,
}

impl Look {
    fn push(self, task: Task, sink: &mut dyn RecordSink) {
        if let Some(sample) = self.sample {
            sink.push(Record::Sample(sample));
        }
        if let Some(call) = self.call {
            sink.push(Record::Blocked { task, call });
        }
    }
}

struct DeepThread {
    reader: StackReader,
    /// What the kernel's sample of its last wait had, which a look cannot see.
    registers: Option<Registers>,
    kernel: Option<KernelStack>,
}

impl Waits {
    /// `event` is the position of the event that holds waiting time.
    pub fn new(
        arch: Arch,
        event: usize,
        config: &SamplingConfig,
        paused: bool,
        runtimes: StopReaders,
    ) -> Self {
        let max_bytes = match config.call_stacks {
            CallStacks::Unwound { expand: false, bytes } => bytes.map_or(KERNEL_COPY, |bytes| bytes as usize),
            CallStacks::None => 0,
            _ => MAX_STACK,
        };
        Self {
            event: event as u16,
            reader: StackReader::new(arch, max_bytes, runtimes),
            wants_callers: config.call_stacks != CallStacks::None,
            clock: config.clock,
            paused,
            waiting: HashMap::new(),
            sampled: HashSet::new(),
            unseen: BTreeSet::new(),
            unknown_calls: BTreeSet::new(),
            unwoken: HashMap::new(),
            looks: HashMap::new(),
            mappings: HashMap::new(),
            deep: HashMap::new(),
        }
    }

    pub fn is_waiting(&self, task: Task) -> bool {
        self.waiting.contains_key(&task)
    }

    /// The thread with this id, if it is blocked and this is the first time that it is woken.
    pub fn wake(&mut self, tid: u32) -> Option<Task> {
        self.unwoken.remove(&tid).filter(|_| !self.paused)
    }

    /// Passes a record on, unless it is about a wait that is not wanted.
    pub fn push(&mut self, record: Record<'_>, sink: &mut dyn RecordSink) {
        let task = match record {
            Record::Switch { task, time, kind } if task.pid != 0 && task.tid != u32::MAX => {
                if let Some(look) =
                    self.looks.remove(&task).filter(|look| kind == Switch::In && look.time < time)
                {
                    look.push(task, sink);
                }
                self.note(task, kind);
                task
            }
            Record::Switch { .. } => return,
            Record::Sample(ref sample) if sample.event == self.event => {
                if let Some(deep) = self.deep.get_mut(&sample.task) {
                    deep.kernel.clone_from(&sample.kernel);
                    deep.registers = match &sample.user {
                        UserStack::Snapshot(snapshot) => Some((*snapshot.registers).clone()),
                        _ => None,
                    };
                } else if sample.task.pid != 0 && sample.task.tid != u32::MAX {
                    self.sampled.insert(sample.task);
                }
                sample.task
            }
            Record::Exit(task) => {
                self.looks.remove(&task);
                self.deep.remove(&task);
                self.mappings.remove(&task.pid);
                self.note(task, Switch::In);
                return sink.push(record);
            }
            Record::Name { task, exec: true, .. } => {
                self.mappings.remove(&task.pid);
                return sink.push(record);
            }
            _ => return sink.push(record),
        };
        if !self.paused && task.pid != 0 {
            sink.push(record);
        }
    }

    fn note(&mut self, task: Task, kind: Switch) {
        let has_stack = self.sampled.remove(&task);
        self.unseen.remove(&task);
        self.unknown_calls.remove(&task);
        self.unwoken.remove(&task.tid);
        if kind == Switch::In {
            self.waiting.remove(&task);
            if let Some(deep) = self.deep.get_mut(&task) {
                (deep.registers, deep.kernel) = (None, None);
            }
        } else {
            self.waiting.insert(task, kind);
            if kind == Switch::Blocked {
                self.unwoken.insert(task.tid, task);
                if has_stack { &mut self.unknown_calls } else { &mut self.unseen }.insert(task);
            }
        }
    }

    /// Has a thread looked at in this wait and its later ones, since a copy of its stack was too short.
    pub fn look_deeper(&mut self, short: ShortCopy) {
        let is_new = !self.deep.contains_key(&short.task);
        let deep = DeepThread { reader: self.reader.clone(), registers: None, kernel: None };
        let has_grown = self.deep.entry(short.task).or_insert(deep).reader.reach_further(short.depth());
        if (is_new || has_grown) && self.waiting.get(&short.task) == Some(&Switch::Blocked) {
            self.unseen.insert(short.task);
        }
    }

    /// Whether some waits have whole stacks only if they are looked at in time.
    pub fn has_deep_threads(&self) -> bool {
        !self.deep.is_empty()
    }

    /// A blocked thread's stack, or `None` if it is not blocked now.
    fn stack_of(&mut self, task: Task) -> std::io::Result<Option<UserStack<'static>>> {
        let Some(proc::BlockedAt { sp, pc }) = proc::blocked_at(task)? else { return Ok(None) };
        if !self.wants_callers {
            return Ok(Some(UserStack::Walked { frames: vec![pc], end: StackEnd::LeafOnly }));
        }
        let mappings = self.mappings.entry(task.pid).or_default();
        if mappings.area_of(sp).is_none() {
            mappings.0 = proc::areas(task).unwrap_or_default();
        }
        let deep = self.deep.get(&task);
        let (reader, registers) =
            deep.map_or((&self.reader, None), |deep| (&deep.reader, deep.registers.as_ref()));
        Ok(reader.snapshot_blocked(task, registers, mappings)?.map(UserStack::Snapshot))
    }

    fn push_looks(&mut self, sink: &mut dyn RecordSink) {
        for (task, look) in self.looks.drain() {
            look.push(task, sink);
        }
    }

    /// Looks at the blocked threads that have no stack yet. To be called once all records up to now have been pushed.
    pub fn look(&mut self, sink: &mut dyn RecordSink) {
        self.push_looks(sink);
        let (deadline, mut again) = (now() + BUDGET_NS, Vec::new());
        while !self.paused
            && now() < deadline
            && let Some(task) = self.unseen.pop_first()
        {
            let mut look = UnresolvedSample {
                event: self.event,
                task,
                cpu: calor_profile::NO_CPU,
                ..UnresolvedSample::default()
            };
            look.kernel = self.deep.get(&task).and_then(|deep| deep.kernel.clone());
            match self.stack_of(task) {
                Ok(Some(stack)) => look.user = stack,
                // It has been woken, or has not quite left its CPU.
                Ok(None) => {
                    again.push(task);
                    continue;
                }
                Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
                    // The kernel's own sample says more than that.
                    if self.deep.remove(&task).is_some() {
                        continue;
                    }
                }
                Err(_) => {
                    self.waiting.remove(&task);
                    continue;
                }
            }
            self.unknown_calls.remove(&task);
            let call = blocking_call(task);
            look.time = self.clock.now();
            self.looks.insert(task, Look { time: look.time, sample: Some(look), call });
        }
        self.unseen.extend(again);
        while !self.paused
            && now() < deadline
            && let Some(task) = self.unknown_calls.pop_first()
        {
            let call = blocking_call(task);
            self.looks.insert(task, Look { time: self.clock.now(), sample: None, call });
        }
    }

    /// Ends every wait for the profile's purposes.
    pub fn pause(&mut self, sink: &mut dyn RecordSink) {
        if !std::mem::replace(&mut self.paused, true) {
            self.push_looks(sink);
            let time = self.clock.now();
            for &task in self.waiting.keys() {
                sink.push(Record::Switch { task, time, kind: Switch::In });
            }
        }
    }

    /// Begins the waits that are under way, among them those of `old` threads, which may never have switched.
    pub fn resume(&mut self, old: &[Task], sink: &mut dyn RecordSink) {
        if !std::mem::replace(&mut self.paused, false) {
            return;
        }
        let time = self.clock.now();
        let is_blocked = |task: &&Task| proc::Stat::of_thread(**task).is_some_and(|stat| stat.is_blocked());
        self.waiting.extend(old.iter().filter(is_blocked).map(|&task| (task, Switch::Blocked)));
        for (&task, &kind) in &self.waiting {
            sink.push(Record::Switch { task, time, kind });
            if kind == Switch::Blocked {
                self.unseen.insert(task);
                self.unwoken.insert(task.tid, task);
            }
        }
    }
}
