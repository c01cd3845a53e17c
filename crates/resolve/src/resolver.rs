//! Follows threads and their address spaces, and gives each sample its stack.

use crate::Processes;
use crate::code::{CodeId, Codes, Place};
use crate::join::Joiner;
use crate::ledger::{Closing, Gap, Ledger, Period, Tally};
use crate::segment::{Places, Segment, Trail, Unnamed};
use crate::space::{AddressSpace, Region};
use crate::user_stack::{Steadiness, UserStack};
use crate::walk::{Link, Walker};
use calor_perf_event::{Mapping, Record, Sample, Task};
use calor_profile::{Event, StackEnd, Thread, ThreadId};
use calor_unwind::Arch;
use rustc_hash::FxHashMap;

/// The kernel's default limit is 127, but it can be raised.
const MAX_KERNEL_FRAMES: usize = 1024;

/// What the records will be about.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The architecture of the samples' registers, which come as [`Arch::perf_mask`] asks.
    pub arch: Arch,
    /// The event that is sampled.
    pub event: Event,
    /// What a sample weighs.
    pub period: Period,
    /// Whether time in the kernel gives samples.
    pub sees_kernel: bool,
}

#[derive(Default)]
struct Process {
    name: String,
    space: AddressSpace,
    /// False from `execve` until the new program runs, while the registers are the old program's. A launched
    /// command's first samples come even before the record of its exec.
    started: bool,
}

#[derive(Default)]
struct ThreadState {
    name: String,
    tally: Tally,
    joiner: Joiner,
    /// These two hold ids of the segment in progress.
    trail: Trail,
    id: Option<ThreadId>,
    /// How many segments have ended since the thread did. Its totals arrive after its exit.
    ended: Option<u8>,
}

/// Makes segments of unnamed stacks from records.
pub struct Resolver {
    event: Event,
    system: Box<dyn Processes>,
    codes: Codes,
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<Task, ThreadState>,
    segment: Segment,
    ledger: Ledger,
    links: Vec<Link>,
    steadiness: Steadiness,
}

impl Resolver {
    /// A resolver that knows of no process yet.
    pub fn new(setup: Setup, system: Box<dyn Processes>) -> Self {
        Self {
            system,
            codes: Codes::new(setup.arch),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            segment: Segment::default(),
            ledger: Ledger::new(setup.period, setup.sees_kernel),
            event: setup.event,
            links: Vec::new(),
            steadiness: Steadiness::default(),
        }
    }

    /// Whether taking in `record` may wait for a disk.
    pub fn may_block(record: &Record<'_>) -> bool {
        matches!(record, Record::Map { mapping, .. } if !mapping.is_anonymous())
    }

    /// Takes in the next record.
    pub fn accept(&mut self, record: &Record<'_>) {
        match record {
            Record::Sample(sample) => self.sample(sample),
            Record::Map { task, mapping } => self.map(*task, mapping),
            Record::Name { task, name, exec } => self.rename(*task, name, *exec),
            Record::Fork { task, parent } => self.fork(*task, *parent),
            Record::Exit(task) => {
                let thread = self.threads.entry(*task).or_default();
                (thread.ended, thread.joiner, thread.trail) = (Some(0), Joiner::default(), Trail::new());
            }
            Record::Total { task, count } => {
                self.ledger.count(&mut self.threads.entry(*task).or_default().tally, *count);
            }
            Record::Lost(_) | Record::Throttle | Record::Unthrottle | Record::Other => {}
        }
    }

    /// How the stacks have been lately.
    pub fn steadiness(&self) -> Steadiness {
        self.steadiness
    }

    /// The threads that have not been seen to end.
    pub fn running(&self) -> Vec<Task> {
        self.threads.iter().filter(|(_, thread)| thread.ended.is_none()).map(|(&task, _)| task).collect()
    }

    /// The frames that are new since the last call.
    pub fn new_places(&mut self) -> Places {
        self.segment.new_places(&self.codes)
    }

    /// Ends the segment in progress, and forgets what has ended.
    pub fn end_segment(&mut self) -> Unnamed {
        let unnamed = self.take_segment(Vec::new());
        let mut gone = Vec::new();
        for (&task, thread) in &mut self.threads {
            (thread.trail, thread.id) = (Trail::new(), None);
            thread.ended = thread.ended.map(|segments| segments + 1);
            gone.extend(thread.ended.filter(|&segments| segments > 1).map(|_| task));
        }
        gone.into_iter().for_each(|task| self.settle(task));
        let alive: rustc_hash::FxHashSet<_> = self.threads.keys().map(|task| task.pid).collect();
        self.processes.retain(|pid, _| alive.contains(pid));
        self.codes.sweep(&self.processes.values().flat_map(|process| process.space.codes()).collect());
        unnamed
    }

    /// Ends the last segment, which also gets the weight that no sample stands for.
    pub fn finish(mut self, closing: &Closing) -> Unnamed {
        for &(task, count) in &closing.totals {
            self.accept(&Record::Total { task, count });
        }
        let mut tasks: Vec<_> = self.threads.keys().copied().collect();
        tasks.sort_by_key(|task| task.tid);
        tasks.into_iter().for_each(|task| self.settle(task));
        self.take_segment(self.ledger.gaps(closing))
    }

    fn take_segment(&mut self, gaps: Vec<Gap>) -> Unnamed {
        self.segment.profile.events.intern(self.event.clone());
        self.segment.finish(&self.codes, gaps)
    }

    fn settle(&mut self, task: Task) {
        if let Some(thread) = self.threads.remove(&task) {
            self.ledger.settle(describe(task, &thread, self.processes.get(&task.pid)), thread.tally);
        }
    }

    fn map(&mut self, task: Task, mapping: &Mapping) {
        let (code, offset) = match mapping.is_anonymous() {
            true => (CodeId::ANONYMOUS, mapping.start),
            false => (self.codes.load(task, mapping, &*self.system), mapping.offset),
        };
        self.processes.entry(task.pid).or_default().space.map(Region {
            start: mapping.start,
            end: mapping.end,
            offset,
            code,
        });
    }

    fn rename(&mut self, task: Task, name: &str, exec: bool) {
        let process = self.processes.entry(task.pid).or_default();
        if exec {
            (process.space, process.started) = (AddressSpace::default(), false);
        }
        if task.pid == task.tid {
            process.name = name.into();
        }
        let thread = self.threads.entry(task).or_default();
        (thread.name, thread.id) = (name.into(), None);
        if exec {
            thread.joiner = Joiner::default();
            // A thread that calls execve takes the id of the leader, which the kernel has just ended with all
            // the others. Its total will come under that id, so its samples must count there too.
            if thread.ended.take().is_some() {
                let callers = self.threads.extract_if(|other, state| {
                    other.pid == task.pid && *other != task && state.ended.is_none()
                });
                let sampled: u64 = callers.map(|(_, state)| state.tally.sampled).sum();
                self.threads.entry(task).or_default().tally.sampled += sampled;
            }
        }
    }

    fn fork(&mut self, task: Task, parent: Task) {
        self.settle(task);
        let name = self.threads.get(&parent).map(|thread| thread.name.clone()).unwrap_or_default();
        if task.pid != parent.pid {
            let space =
                self.processes.get(&parent.pid).map(|process| process.space.clone()).unwrap_or_default();
            self.processes.insert(task.pid, Process { name: name.clone(), space, started: true });
        }
        self.threads.insert(task, ThreadState { name, ..ThreadState::default() });
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        let process = self.processes.entry(sample.task.pid).or_default();
        let thread = self.threads.entry(sample.task).or_default();
        let walker = Walker { codes: &mut self.codes, space: &process.space };
        self.links.clear();
        let mut user = UserStack { walker, joiner: &mut thread.joiner, links: &mut self.links };
        process.started = process.started || !user.predates_program(sample);
        let (end, joined) = if !process.started {
            (StackEnd::Root, 0)
        } else {
            user.unwind(sample, &*self.system, &mut self.steadiness)
        };

        // All but the innermost kernel frame are return addresses.
        let chain = sample.kernel_chain().take(MAX_KERNEL_FRAMES).enumerate();
        let mut kernel: Vec<_> =
            chain.map(|(depth, address)| address.wrapping_sub((depth > 0).into())).collect();
        if sample.in_kernel && kernel.is_empty() {
            kernel.push(sample.ip);
        }
        let cut = (end != StackEnd::Root).then_some(Place { code: CodeId::CUT, offset: 0 });
        let user = self.links.iter().rev().map(|link| link.place);
        let kernel = kernel.into_iter().rev().map(|offset| Place { code: CodeId::KERNEL, offset });
        let Some(stack) = self.segment.intern(cut.into_iter().chain(user).chain(kernel), &mut thread.trail)
        else {
            return;
        };

        let profile = &mut self.segment.profile;
        let id =
            thread.id.unwrap_or_else(|| profile.threads.intern(describe(sample.task, thread, Some(process))));
        thread.id = Some(id);
        thread.tally.sampled += sample.period;
        self.ledger.samples += 1;
        profile.samples.push(calor_profile::Sample {
            // The interrupt's own delay is longer than a microsecond, and noise does not compress.
            time: sample.time - sample.time % 1000,
            weight: sample.period,
            event: calor_profile::Id::at(0),
            thread: id,
            stack,
            cpu: sample.cpu,
            count: 1,
            joined: joined.try_into().unwrap_or(u16::MAX),
            end,
        });
    }
}

fn describe(task: Task, thread: &ThreadState, process: Option<&Process>) -> Thread {
    let process = process.map(|process| process.name.clone()).unwrap_or_default();
    let name = [&thread.name, &process].into_iter().find(|name| !name.is_empty());
    Thread {
        pid: task.pid,
        tid: task.tid,
        name: name.cloned().unwrap_or_else(|| task.tid.to_string()),
        process,
    }
}
