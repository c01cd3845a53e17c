//! Gives each sample its thread and its stack.

use crate::code::{CodeId, Codes, Place};
use crate::ledger::{Closing, Gap, Ledger, Tally};
use crate::segment::{Places, Segment, Trail, Unnamed};
use crate::space::Region;
use crate::threads::Threads;
use crate::user_stack::{Steadiness, UserStack};
use crate::waits::{Piece, Stack};
use crate::walk::{Link, Walker};
use crate::{Processes, Setup};
use calor_perf_event::{Mapping, Record, Sample, Switch, Task};
use calor_profile::{EventId, Id, StackEnd, Thread};

/// The kernel's default limit is 127, but it can be raised.
const MAX_KERNEL_FRAMES: usize = 1024;
/// Every wait ends in `schedule` or one of its kin, which says nothing about it.
const SCHEDULER_FRAMES: usize = 1;

/// Makes segments of unnamed stacks from records.
pub struct Resolver {
    setup: Setup,
    system: Box<dyn Processes>,
    codes: Codes,
    threads: Threads,
    segment: Segment,
    ledger: Option<Ledger>,
    /// For each event, the number of its samples and their weight.
    sampled: Vec<(u64, u64)>,
    excluded_ns: u64,
    /// The frames of the sample in hand, from the inside out.
    links: Vec<Link>,
    kernel: Vec<u64>,
    steadiness: Steadiness,
}

impl Resolver {
    /// A resolver that knows of no process yet.
    pub fn new(setup: Setup, system: Box<dyn Processes>) -> Self {
        Self {
            system,
            codes: Codes::new(setup.arch),
            threads: Threads::default(),
            segment: Segment::default(),
            ledger: setup.period.map(|period| Ledger::new(period, setup.sees_kernel)),
            sampled: vec![(0, 0); setup.events.len()],
            excluded_ns: 0,
            links: Vec::new(),
            kernel: Vec::new(),
            steadiness: Steadiness::default(),
            setup,
        }
    }

    /// Whether taking in `record` may wait for a disk.
    pub fn may_block(record: &Record<'_>) -> bool {
        matches!(record, Record::Map { mapping, .. } if !mapping.is_anonymous())
    }

    /// Takes in the next record. False if it is a sample that is not wanted.
    pub fn accept(&mut self, record: &Record<'_>) -> bool {
        match record {
            Record::Sample(sample) => return self.sample(sample),
            Record::Switch { task, time, kind } => return self.switch(*task, *time, *kind),
            Record::Map { task, mapping } => self.map(*task, mapping),
            Record::Name { task, name, exec } => self.threads.rename(*task, name, *exec),
            Record::Fork { task, parent } => {
                let former = self.threads.remove(*task);
                self.settle(former);
                self.threads.fork(*task, *parent);
            }
            Record::Exit(task) => self.threads.exit(*task),
            Record::Total { task, count } => {
                if let Some(ledger) = &self.ledger {
                    ledger.count(&mut self.threads.states.entry(*task).or_default().tally, *count);
                }
            }
            Record::Lost(_) | Record::Throttle | Record::Unthrottle | Record::Other => {}
        }
        true
    }

    /// The build id of a file whose mapping has been taken in.
    pub fn build_id(&self, mapping: &Mapping) -> Option<&[u8]> {
        self.codes.build_id(mapping)
    }

    /// How the stacks have been lately.
    pub fn steadiness(&self) -> Steadiness {
        self.steadiness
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

    /// The samples of the segment in progress, which may be taken away or added up meanwhile.
    pub fn samples(&mut self) -> &mut Vec<calor_profile::Sample> {
        &mut self.segment.profile.samples
    }

    /// The frames that are new since the last call.
    pub fn new_places(&mut self) -> Places {
        self.segment.new_places(&self.codes)
    }

    /// Ends the segment in progress at `time`, up to which all records are in, and forgets what has ended.
    pub fn end_segment(&mut self, time: u64) -> Unnamed {
        let sampled = self.setup.sees_kernel;
        let waits = self
            .threads
            .states
            .iter_mut()
            .filter_map(|(&task, thread)| Some((task, thread.waiting.so_far(time, sampled)?)));
        waits.collect::<Vec<_>>().into_iter().for_each(|(task, piece)| self.add_wait(task, piece));
        let unnamed = self.take_segment(Vec::new());
        let gone = self.threads.end_segment();
        self.segment.news.ended.extend(gone.iter().map(|(thread, _)| (thread.pid, thread.tid)));
        self.settle(gone);
        self.codes
            .sweep(&self.threads.processes.values().flat_map(|process| process.space.codes()).collect());
        unnamed
    }

    /// Ends the last segment, which also gets the weight that no sample stands for. Returns it, and the
    /// CPU time of the threads that were excluded.
    pub fn finish(mut self, closing: &Closing) -> (Unnamed, u64) {
        for &(task, count) in &closing.totals {
            self.accept(&Record::Total { task, count });
        }
        let mut tasks: Vec<_> = self.threads.states.keys().copied().collect();
        tasks.sort_by_key(|task| task.tid);
        let rest: Vec<_> = tasks.into_iter().filter_map(|task| self.threads.remove(task)).collect();
        self.settle(rest);
        let by_thread = self.ledger.iter().flat_map(|ledger| ledger.gaps(closing));
        let by_event = closing.events.iter().flat_map(|total| {
            let (samples, weight) = self.sampled[total.event];
            total.gaps(samples, weight)
        });
        (self.take_segment(by_thread.chain(by_event).collect()), self.excluded_ns)
    }

    fn take_segment(&mut self, gaps: Vec<Gap>) -> Unnamed {
        for event in &self.setup.events {
            self.segment.profile.events.intern(event.clone());
        }
        self.segment.news.logs.clone_from(&self.setup.jit_logs);
        self.segment.finish(&self.codes, gaps)
    }

    fn settle(&mut self, threads: impl IntoIterator<Item = (Thread, Tally)>) {
        for (thread, tally) in threads {
            if self.setup.excluded.has(&thread) {
                self.excluded_ns += tally.time_ns;
            } else if let Some(ledger) = &mut self.ledger {
                ledger.settle(thread, tally);
            }
        }
    }

    fn map(&mut self, task: Task, mapping: &Mapping) {
        let path = String::from_utf8_lossy(mapping.file_path());
        if path.rsplit('/').next().is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump")) {
            self.segment.news.dumps.push((task.pid, path.into_owned().into()));
        }
        let (code, offset) = match self.system.is_module(mapping) {
            true => (self.codes.load(task, mapping, &*self.system), mapping.offset),
            false => (CodeId::ANONYMOUS, mapping.start),
        };
        let space = &mut self.threads.processes.entry(task.pid).or_default().space;
        space.map(Region { start: mapping.start, end: mapping.end, offset, code });
    }

    fn switch(&mut self, task: Task, time: u64, kind: Switch) -> bool {
        if self.setup.waits.is_none() {
            return false;
        }
        // A thread leaves its CPU once more after its exit.
        let thread = self.threads.states.entry(task).or_default();
        if let Some(piece) = thread
            .ended
            .is_none()
            .then(|| thread.waiting.switch(time, kind, self.setup.sees_kernel))
            .flatten()
        {
            self.add_wait(task, piece);
        }
        let (thread, process) =
            (self.threads.states.entry(task).or_default(), self.threads.processes.get(&task.pid));
        thread.id(task, process, &self.setup.excluded, &mut self.segment.profile).is_some()
    }

    fn add_wait(&mut self, task: Task, Piece { start, length, stack }: Piece) {
        let (thread, process) =
            (self.threads.states.entry(task).or_default(), self.threads.processes.get(&task.pid));
        if let Some(event) = self.setup.waits
            && let Some(id) = thread.id(task, process, &self.setup.excluded, &mut self.segment.profile)
            && let Some(interned) = self.segment.intern(stack.places.into_iter(), &mut thread.trail)
        {
            self.segment.profile.samples.push(calor_profile::Sample {
                time: rounded(start),
                weight: length,
                event: EventId::at(event),
                thread: id,
                stack: interned,
                cpu: stack.cpu,
                count: 1,
                joined: stack.joined.try_into().unwrap_or(u16::MAX),
                end: stack.end,
            });
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) -> bool {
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
        let Some((samples, weight)) = self.sampled.get_mut(event) else { return false };
        (*samples, *weight) = (*samples + 1, weight.saturating_add(sample.period));
        if let Some(ledger) = self.ledger.as_mut().filter(|_| event == 0) {
            thread.tally.sampled += sample.period;
            ledger.samples += 1;
        }
        let Some(id) = thread.id(sample.task, Some(process), &self.setup.excluded, &mut self.segment.profile)
        else {
            return false;
        };

        self.links.clear();
        let walker = Walker { codes: &mut self.codes, space: &process.space };
        let unwinding = self.setup.unwinding;
        let mut user = UserStack { walker, joiner: &mut thread.joiner, links: &mut self.links, unwinding };
        process.started = process.started || !user.predates_program(sample);
        let (end, joined) = match process.started {
            true if is_wait && sample.ip == 0 => (StackEnd::Unreadable, 0),
            true if is_wait => user.unwind(sample, &*self.system, &mut Steadiness::default()),
            true => user.unwind(sample, &*self.system, &mut self.steadiness),
            false if sample.register_mask == 0 => (StackEnd::Unchecked, 0),
            false => (StackEnd::Root, 0),
        };

        // All but the innermost kernel frame are return addresses.
        let chain = sample.kernel_chain().take(MAX_KERNEL_FRAMES).enumerate();
        let chain = chain.map(|(depth, address)| if depth > 0 { address.wrapping_sub(1) } else { sample.ip });
        self.kernel.clear();
        if self.setup.kernel_frames && sample.in_kernel {
            self.kernel.extend(chain.skip(if is_wait { SCHEDULER_FRAMES } else { 0 }));
        }
        if self.kernel.is_empty()
            && sample.in_kernel
            && !is_wait
            && (self.setup.kernel_frames || self.links.is_empty())
        {
            self.kernel.push(if self.setup.kernel_frames { sample.ip } else { 0 });
        }
        let in_kernel = |offset| Place { code: CodeId::KERNEL, offset };
        let cut = end.is_cut().then_some(Place::only(CodeId::CUT));
        let user = self.links.iter().rev().map(|link| link.place);
        let places = cut.into_iter().chain(user).chain(self.kernel.iter().rev().copied().map(in_kernel));
        if is_wait {
            thread.waiting.saw(Stack { places: places.collect(), end, joined, cpu: sample.cpu });
            return true;
        }
        let Some(stack) = self.segment.intern(places, &mut thread.trail) else { return false };
        let taken = calor_profile::Sample {
            time: rounded(sample.time),
            weight: sample.period,
            event: EventId::at(event),
            thread: id,
            stack,
            cpu: sample.cpu,
            count: 1,
            joined: joined.try_into().unwrap_or(u16::MAX),
            end,
        };
        self.segment.profile.samples.push(taken);

        let place = |address| match process.space.place_of(address) {
            None if address >> 63 == 1 => in_kernel(address),
            place => place.unwrap_or(Place::only(CodeId::UNMAPPED)),
        };
        for jump in sample.jumps() {
            let stack = self.segment.intern(jump.into_iter().map(place), &mut Trail::new());
            let branch = |stack| calor_profile::Sample {
                stack,
                weight: 1,
                joined: 0,
                end: StackEnd::LeafOnly,
                ..taken
            };
            self.segment.profile.branches.extend(stack.map(branch));
        }
        true
    }
}

/// The interrupt's own delay is longer than a microsecond, and noise does not compress.
fn rounded(time: u64) -> u64 {
    time - time % 1000
}
