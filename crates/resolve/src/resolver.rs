//! Gives each sample its thread and its stack.

mod parallel;
mod stacks;
mod stored;
mod waits;

use crate::accounting::{CpuAccounting, Usage};
use crate::deep::{DeepSamples, Unwound};
use crate::module::{ModuleKey, ModuleOffset};
use crate::modules::Modules;
use crate::segment::{NewFrames, Segment, UnnamedSegment};
use crate::space::CodeRange;
use crate::threads::Threads;
use crate::user_stack::Walk;
use crate::waits::Stack;
use crate::walk::UnwoundFrame;
use crate::{Period, Processes, Record, Setup, UnresolvedSample};
use calor_process::{Mapping, Switch, Task};
use calor_profile::{EventId, Fields, Id, MAIN_EVENT, StackEnd, Tracepoint};
use std::sync::Arc;
use std::time::SystemTime;

/// A snapshot that lacked memory which its walk needed. An engine can do better for the thread's next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortCopy {
    /// The thread.
    pub task: Task,
    /// Its stack pointer.
    pub sp: u64,
    /// How many bytes from there upwards the walk wanted so far.
    pub wanted: u64,
    /// Whether the walk was on its way to another stack, or on it. That may lie only some megabytes further up in a heap,
    /// so `wanted` then tells where it is, and not how much to copy.
    pub has_crossed: bool,
    /// How many of the thread's last 64 samples had a copy that was too short, this one included.
    pub recent: u32,
    /// Whether it was the stack of a wait.
    pub is_wait: bool,
    /// Whether it was read at a [stop](Record::Stop).
    pub is_stop: bool,
}

impl ShortCopy {
    /// How many bytes of the stack that the thread was on are known to be needed.
    pub fn depth(&self) -> u64 {
        if self.has_crossed { 0 } else { self.wanted }
    }
}

/// Makes segments of unnamed stacks from records.
pub struct Resolver {
    setup: Setup,
    system: Box<dyn Processes>,
    modules: Modules,
    threads: Threads,
    segment: Segment,
    accounting: CpuAccounting,
    /// The frames of the sample in hand, from the inside out.
    user_frames: Vec<UnwoundFrame>,
    /// The same with the kernel's frames, from the root inwards.
    stack: Vec<ModuleOffset>,
    short_copy: Option<ShortCopy>,
    /// For each thread that walks stacks ahead, and what one of them has found for the record in hand.
    helpers: Vec<Modules>,
    walked_ahead: Option<parallel::WalkedStack>,
    /// How many mappings, forks and execs there have been.
    space_changes: u64,
}

impl Resolver {
    /// A resolver that knows of no process yet.
    pub fn new(setup: Setup, system: Box<dyn Processes>) -> Self {
        Self {
            system,
            modules: Modules::new(setup.arch, setup.detectors),
            threads: Threads::default(),
            segment: Segment::default(),
            accounting: CpuAccounting::new(&setup),
            user_frames: Vec::new(),
            stack: Vec::new(),
            short_copy: None,
            helpers: Vec::new(),
            walked_ahead: None,
            space_changes: 0,
            setup,
        }
    }

    /// Whether taking in `record` may wait for a disk.
    pub fn may_block(record: &Record<'_>) -> bool {
        matches!(record, Record::Map { mapping, .. } if !mapping.is_anonymous())
    }

    /// Takes in the next record. False if it is a sample that is not wanted.
    pub fn accept(&mut self, record: &Record<'_>) -> bool {
        if matches!(record, Record::Map { .. } | Record::Fork { .. } | Record::Name { exec: true, .. }) {
            self.space_changes += 1;
        }
        match record {
            Record::Sample(sample) => return self.sample(sample),
            Record::Stop { sample, samples_per_stop, held_thread } => {
                self.stop(sample, *samples_per_stop, *held_thread)
            }
            Record::Stopping { task, state } => {
                self.with_deep(*task, |deep, done| deep.set_state(*state, done))
            }
            Record::Switch { task, time, kind } => return self.switch(*task, *time, *kind),
            Record::Blocked { task, call } => {
                if let Some(thread) = self.threads.states.get_mut(task) {
                    thread.waiting.saw_call(*call);
                }
            }
            Record::Wakeup { task, waker } => self.wakeup(*task, waker),
            Record::Map { task, mapping, seen_at } => self.map(*task, mapping, *seen_at),
            Record::Name { task, name, exec } => {
                self.with_deep(*task, DeepSamples::close);
                self.threads.rename(*task, name, *exec);
                if *exec {
                    self.setup.stop_readers.set(task.pid, Vec::new());
                }
            }
            Record::Fork { task, parent } => {
                self.threads.fork(*task, *parent);
                if task.pid == task.tid {
                    self.segment.jit_events.forked.push(task.pid);
                    self.setup.stop_readers.set(task.pid, Vec::new());
                }
            }
            Record::Exit(task) => {
                self.with_deep(*task, DeepSamples::close);
                self.threads.exit(*task);
            }
        }
        true
    }

    /// Takes in what the engine knows of the threads' CPU time and the events' counts, in order with the records.
    pub fn account(&mut self, usage: Usage) {
        if let Usage::Switching { task, cpu_ns } = usage
            && let Some(thread) = self.threads.states.get_mut(&task)
        {
            thread.waiting.was_charged(cpu_ns);
        }
        self.accounting.accept(usage, |task| self.threads.describe(task));
    }

    /// Adds to [`Setup::tracepoints`], for a file that describes them among its records.
    pub fn add_tracepoint(&mut self, event: u16, tracepoint: Arc<Tracepoint>) {
        self.setup.tracepoints.insert(event, tracepoint);
    }

    /// The build id of a file whose mapping has been taken in.
    pub fn build_id(&self, mapping: &Mapping) -> Option<&[u8]> {
        self.modules.build_id(mapping)
    }

    /// What the last record's snapshot lacked, if anything.
    pub fn take_short_copy(&mut self) -> Option<ShortCopy> {
        self.short_copy.take()
    }

    /// The threads that have not been seen to end.
    pub fn running(&self) -> Vec<Task> {
        self.threads
            .states
            .iter()
            .filter(|(_, thread)| thread.ended.is_none())
            .map(|(&task, _)| task)
            .collect()
    }

    /// The frames that are new since the last call.
    pub fn new_frames(&mut self) -> NewFrames {
        self.segment.new_frames(&mut self.modules)
    }

    /// Ends the segment in progress at `time`, up to which all records are in, and forgets what has ended.
    pub fn end_segment(&mut self, time: u64) -> UnnamedSegment {
        self.close_deep();
        let sampled = self.setup.samples_preemptions();
        let waits = self
            .threads
            .states
            .iter_mut()
            .filter_map(|(&task, thread)| Some((task, thread.waiting.so_far(time, sampled)?)));
        for (task, piece) in waits.collect::<Vec<_>>() {
            self.add_wait(task, piece);
        }
        let unnamed = self.take_segment();
        let gone = self.threads.end_segment();
        for task in gone {
            self.segment.jit_events.ended.push((task.pid, task.tid));
            if !self.threads.processes.contains_key(&task.pid) {
                self.setup.stop_readers.set(task.pid, Vec::new());
            }
            self.account(Usage::Ended { task, unfinished_ns: None });
        }
        self.modules
            .sweep(&self.threads.processes.values().flat_map(|process| process.space.modules()).collect());
        for helper in &mut self.helpers {
            helper.mirror(&self.modules);
            helper.source_frames.end_segment();
        }
        unnamed
    }

    /// Ends the last segment.
    pub fn finish(mut self) -> UnnamedSegment {
        self.close_deep();
        self.account(Usage::Closed);
        self.take_segment()
    }

    fn take_segment(&mut self) -> UnnamedSegment {
        for event in &self.setup.events {
            self.segment.profile.events.intern(event.clone());
        }
        self.segment.jit_events.logs.clone_from(&self.setup.jit_logs);
        self.segment.finish(&mut self.modules, self.accounting.end_segment())
    }

    fn map(&mut self, task: Task, mapping: &Mapping, seen_at: Option<SystemTime>) {
        self.segment.jit_events.note_mapping(task.pid, mapping.file_path());
        let module = if self.system.is_module(mapping) {
            self.modules.load(task, mapping, seen_at, &*self.system)
        } else {
            ModuleKey::ANONYMOUS
        };
        let process = self.threads.processes.entry(task.pid).or_default();
        process.space.map(CodeRange {
            start: mapping.start,
            end: mapping.end,
            offset: mapping.offset,
            module,
        });
        process.runtimes.map(self.modules.get(module), mapping);
    }

    fn switch(&mut self, task: Task, time: u64, kind: Switch) -> bool {
        if self.setup.waits.is_none() {
            return false;
        }
        // A thread leaves its CPU once more after its exit.
        let thread = self.threads.states.entry(task).or_default();
        if thread.ended.is_none()
            && let Some(piece) = thread.waiting.switch(time, kind, self.setup.samples_preemptions())
        {
            self.add_wait(task, piece);
        }
        let (thread, process) =
            (self.threads.states.entry(task).or_default(), self.threads.processes.get(&task.pid));
        thread.id(task, process, &self.setup.excluded, &mut self.segment.profile).is_some()
    }

    fn sample(&mut self, sample: &UnresolvedSample<'_>) -> bool {
        let event = usize::from(sample.event);
        let is_wait = self.setup.waits == Some(event);
        if self.setup.waits.is_some()
            && !is_wait
            && self
                .threads
                .states
                .get(&sample.task)
                .is_some_and(|it| it.waiting.is_contradicted_at(sample.time))
        {
            self.switch(sample.task, sample.time, Switch::In);
        }
        let process = self.threads.processes.entry(sample.task.pid).or_default();
        let thread = self.threads.states.entry(sample.task).or_default();
        if event >= self.setup.events.len() {
            return false;
        }
        if event == MAIN_EVENT && matches!(self.setup.period, Some(Period::Fixed(_))) {
            thread.waiting.sampled(sample.weight);
        }
        let id = thread.id(sample.task, Some(process), &self.setup.excluded, &mut self.segment.profile);
        self.accounting.sample(event, sample.task, sample.time, sample.cpu, sample.weight, id.is_some());
        let Some(id) = id else { return false };

        let walk = self.unwind(sample, false);
        let thread = self.threads.states.entry(sample.task).or_default();
        if is_wait {
            // The engine looks at such a wait again, and this stack stays only if that comes too late.
            let is_read_again = walk.end == StackEnd::CopyEnded && self.setup.deep_from.is_some();
            let end = if is_read_again { StackEnd::BriefWait } else { walk.end };
            thread.waiting.saw(Stack { places: self.stack.clone(), end, cpu: sample.cpu });
            return true;
        }
        let is_refused = thread.deep.refuses(sample.kernel.is_some());
        if let Some(deep_from) =
            self.setup.deep_from.filter(|_| event == MAIN_EVENT && sample.jumps.is_empty())
        {
            if walk.reach > deep_from && !is_refused {
                let unwound = self.unwound(sample, walk);
                self.with_deep(sample.task, |deep, done| deep.add_sample(unwound, done));
                return true;
            }
            if !thread.deep.is_empty() {
                self.with_deep(sample.task, DeepSamples::saw_shallow_sample);
            }
        }
        let thread = self.threads.states.entry(sample.task).or_default();
        let Some(stack) = self.segment.intern(self.stack.iter().copied(), &mut thread.previous_stack) else {
            return false;
        };
        let tracepoint = self.setup.tracepoints.get(&sample.event).filter(|_| !sample.fields.is_empty());
        let fields =
            tracepoint.map(|it| Fields::Raw { tracepoint: it.clone(), bytes: sample.fields[..].into() });
        let taken = calor_profile::Sample {
            time: rounded(sample.time),
            weight: sample.weight,
            event: EventId::at(event),
            thread: id,
            stack,
            cpu: sample.cpu,
            count: 1,
            joined: 0,
            fields: fields.map(|fields| self.segment.profile.fields.intern(fields)),
            end: if is_refused && walk.end == StackEnd::CopyEnded { StackEnd::Untraceable } else { walk.end },
        };
        self.segment.profile.samples.push(taken);
        if !sample.jumps.is_empty() {
            self.add_jumps(sample, taken);
        }
        true
    }

    fn unwound(&self, sample: &UnresolvedSample<'_>, walk: Walk) -> Unwound {
        let UnresolvedSample { time, weight, cpu, .. } = *sample;
        Unwound { time, weight, count: 1, cpu, end: walk.end, places: self.stack.clone() }
    }

    fn stop(&mut self, sample: &UnresolvedSample<'_>, samples_per_stop: u32, held_thread: bool) {
        let walk = self.unwind(sample, true);
        if held_thread && self.setup.waits.is_some() {
            // The thread is off its CPU while it is stopped, and that is no wait of the program's.
            let places = vec![ModuleOffset::only(ModuleKey::STOPPED)];
            let thread = self.threads.states.entry(sample.task).or_default();
            thread.waiting.saw(Stack { places, end: StackEnd::Root, cpu: sample.cpu });
        }
        if self.setup.deep_from.is_some_and(|deep_from| walk.reach > deep_from) {
            let stop = self.unwound(sample, walk);
            self.with_deep(sample.task, |deep, done| deep.add_stop(stop, samples_per_stop, done));
        }
    }

    /// Does something with a thread's deep samples, and stores those that are settled by it.
    fn with_deep(&mut self, task: Task, change: impl FnOnce(&mut DeepSamples, &mut Vec<Unwound>)) {
        let Some(thread) = self.threads.states.get_mut(&task) else { return };
        let mut done = Vec::new();
        change(&mut thread.deep, &mut done);
        let process = self.threads.processes.get(&task.pid);
        for Unwound { time, weight, count, cpu, end, places } in done {
            if let Some(id) = thread.id(task, process, &self.setup.excluded, &mut self.segment.profile)
                && let Some(stack) = self.segment.intern(places.into_iter(), &mut thread.previous_stack)
            {
                self.segment.profile.samples.push(calor_profile::Sample {
                    time: rounded(time),
                    weight,
                    event: EventId::MAIN,
                    thread: id,
                    stack,
                    cpu,
                    count,
                    joined: 0,
                    fields: None,
                    end,
                });
            }
        }
    }

    fn close_deep(&mut self) {
        let waiting = self.threads.states.iter().filter(|(_, thread)| !thread.deep.is_empty());
        for task in waiting.map(|(&task, _)| task).collect::<Vec<_>>() {
            self.with_deep(task, DeepSamples::close);
        }
    }
}

/// The interrupt's own delay is longer than a microsecond, and noise does not compress.
fn rounded(time: u64) -> u64 {
    time - time % 1000
}
