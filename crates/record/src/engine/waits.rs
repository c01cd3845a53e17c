//! Keeps track of which threads are waiting, and gets the stacks that the kernel does not give.
//!
//! Only root gets a sample when a thread leaves its CPU, and no one gets one for a thread that had left it
//! before the recording. But `/proc` gives a blocked thread's stack pointer and program counter, and its
//! stack keeps still. Such a look is held back until the switch records show that it fell within the wait.

use crate::pipeline::Pipeline;
use crate::system::{now, read_memory};
use crate::{CallStacks, Clock, Options, proc};
use calor_perf_event::{Switch, Task};
use calor_profile::StackEnd;
use calor_resolve::{Record, Sample, Snapshot, UserStack};
use calor_unwind::{Arch, Registers};
use std::collections::{BTreeSet, HashMap, HashSet};

const COPY: usize = 64 << 10;
/// How long one round of looks may keep the rings waiting.
const BUDGET_NS: u64 = 1_000_000;

pub(super) struct Waits {
    event: u16,
    arch: Arch,
    wants_callers: bool,
    clock: Clock,
    paused: bool,
    waiting: HashMap<Task, Switch>,
    /// Threads whose next wait has had its sample.
    sampled: HashSet<Task>,
    unseen: BTreeSet<Task>,
    looks: HashMap<Task, Sample<'static>>,
    buffer: Vec<u8>,
}

impl Waits {
    /// `event` is the position of the event that holds waiting time.
    pub fn new(arch: Arch, event: usize, options: &Options, paused: bool) -> Self {
        Self {
            event: event as u16,
            arch,
            wants_callers: options.call_stacks != CallStacks::None,
            clock: options.clock,
            paused,
            waiting: HashMap::new(),
            sampled: HashSet::new(),
            unseen: BTreeSet::new(),
            looks: HashMap::new(),
            buffer: vec![0; COPY],
        }
    }

    pub fn is_waiting(&self, task: Task) -> bool {
        self.waiting.contains_key(&task)
    }

    /// Passes a record on, unless it is about a wait that is not wanted.
    pub fn push(&mut self, record: Record<'_>, pipeline: &mut Pipeline) {
        let task = match record {
            Record::Switch { task, time, kind } if task.pid != 0 && task.tid != u32::MAX => {
                if let Some(look) =
                    self.looks.remove(&task).filter(|look| kind == Switch::In && look.time < time)
                {
                    pipeline.push(Record::Sample(look));
                }
                self.note(task, kind);
                task
            }
            Record::Switch { .. } => return,
            Record::Sample(ref sample) if sample.event == self.event => {
                self.sampled
                    .extend((sample.task.pid != 0 && sample.task.tid != u32::MAX).then_some(sample.task));
                sample.task
            }
            Record::Exit(task) => {
                self.looks.remove(&task);
                self.note(task, Switch::In);
                return pipeline.push(record);
            }
            _ => return pipeline.push(record),
        };
        if !self.paused && task.pid != 0 {
            pipeline.push(record);
        }
    }

    fn note(&mut self, task: Task, kind: Switch) {
        let has_stack = self.sampled.remove(&task);
        self.unseen.remove(&task);
        if kind == Switch::In {
            self.waiting.remove(&task);
        } else {
            self.waiting.insert(task, kind);
            self.unseen.extend((kind == Switch::Blocked && !has_stack).then_some(task));
        }
    }

    /// To be called once all records up to now have been pushed.
    pub fn look(&mut self, pipeline: &mut Pipeline) {
        self.looks.drain().for_each(|(_, look)| pipeline.push(Record::Sample(look)));
        let (deadline, mut again) = (now() + BUDGET_NS, Vec::new());
        while let Some(task) = (!self.paused && now() < deadline).then(|| self.unseen.pop_first()).flatten() {
            let mut look =
                Sample { event: self.event, task, cpu: calor_profile::NO_CPU, ..Sample::default() };
            match proc::blocked_at(task) {
                Ok(Some([sp, pc])) if self.wants_callers => {
                    let len = read_memory(task, sp, &mut self.buffer);
                    let mut registers = Registers::default();
                    registers.pc = pc;
                    registers.set(self.arch.sp(), sp);
                    look.user = UserStack::Snapshot(Snapshot::new(registers, self.buffer[..len].to_vec()));
                }
                Ok(Some([_, pc])) => {
                    look.user = UserStack::Walked { frames: vec![pc], end: StackEnd::LeafOnly }
                }
                // It has been woken, or has not quite left its CPU.
                Ok(None) => {
                    again.push(task);
                    continue;
                }
                Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {}
                Err(_) => {
                    self.waiting.remove(&task);
                    continue;
                }
            }
            look.time = self.clock.now();
            self.looks.insert(task, look);
        }
        self.unseen.extend(again);
    }

    /// Ends every wait for the profile's purposes.
    pub fn pause(&mut self, pipeline: &mut Pipeline) {
        if !std::mem::replace(&mut self.paused, true) {
            self.looks.drain().for_each(|(_, look)| pipeline.push(Record::Sample(look)));
            let time = self.clock.now();
            self.waiting
                .keys()
                .for_each(|&task| pipeline.push(Record::Switch { task, time, kind: Switch::In }));
        }
    }

    /// Begins the waits that are under way, among them those of `old` threads, which may never have switched.
    pub fn resume(&mut self, old: &[Task], pipeline: &mut Pipeline) {
        if !std::mem::replace(&mut self.paused, false) {
            return;
        }
        let time = self.clock.now();
        let is_blocked = |task: &&Task| proc::Stat::of_thread(**task).is_some_and(|stat| stat.is_blocked());
        self.waiting.extend(old.iter().filter(is_blocked).map(|&task| (task, Switch::Blocked)));
        for (&task, &kind) in &self.waiting {
            pipeline.push(Record::Switch { task, time, kind });
            self.unseen.extend((kind == Switch::Blocked).then_some(task));
        }
    }
}
