//! Takes records to the resolver without ever making the engine wait.
//!
//! Most samples are unwound where they lie in the ring, because copying one costs as much as unwinding
//! it. Work that may touch the disk goes to the backlog thread, and so, to keep their order, do copies of
//! the records that arrive until it is done. Among hundreds of busy threads, all work goes there. So it does when many
//! CPUs are sampled, and that thread then shares the unwinding with others.

use crate::engine::{Feedback, Pressure, ProcessEvent, RecordSink};
use crate::processes::ProcessFollower;
use crate::rotation::{self, Next, TimeSlice};
use crate::scheduling::usable_cpus;
use crate::system::now;
use crate::writer::Work;
use calor_perf_data::Journal;
use calor_profile::{Account, Run};
use calor_resolve::{Record, Resolver, ShortCopy, UnresolvedSample, Usage, UserStack};
use std::borrow::Cow;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError, TrySendError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// With this many bytes in the backlog, its thread is not getting enough of a CPU.
const BEHIND: usize = 256 << 10;
/// With this many, stack copies are shortened.
const SHORTEN_FROM: usize = 24 << 20;
const SHORTENED: usize = 2 << 10;
/// With this many, samples are dropped. Other records never are.
const FULL: usize = 40 << 20;
/// How long one of the backlog's threads works in a crowd. That is well within its time slice.
const CROWDED_STEP_NS: u64 = 300_000;
/// Calor unwinds with one thread for this many CPUs, and with no more threads than the second number.
const CPUS_PER_UNWINDER: usize = 4;
const MAX_UNWINDERS: usize = 16;
/// From this many samples a second on, they are unwound in parallel, in batches of up to the second number.
const PARALLEL_FROM_HZ: u64 = 12_000;
const MAX_BATCH: usize = 2048;
/// The rate is judged over this long, and a batch is collected for no longer than the second time.
const RATE_WINDOW_NS: u64 = 20_000_000;
const BATCH_TIME: Duration = Duration::from_millis(4);

enum Job {
    Record(Record<'static>),
    Usage(Usage),
    Name,
    EndSegment(Box<(Run, Account)>, u64),
    Send(Work),
}

impl Job {
    fn size(&self) -> usize {
        match self {
            Self::Record(
                Record::Sample(sample) | Record::Stop { sample, .. } | Record::Wakeup { waker: sample, .. },
            ) => match &sample.user {
                UserStack::Snapshot(snapshot) => size_of::<Self>() + snapshot.size(),
                _ => size_of::<Self>(),
            },
            _ => size_of::<Self>(),
        }
    }
}

struct Shared {
    /// The backlog thread holds this only while `backlog_bytes` is above zero.
    resolver: Mutex<Resolver>,
    backlog_bytes: AtomicUsize,
    /// What the resolver has lacked, for the engine to take without waiting for it.
    short_copies: Mutex<Vec<ShortCopy>>,
    /// The raw file, if that is where samples go, or why it takes no more.
    journal: Option<Mutex<io::Result<Journal>>>,
    journal_size: Arc<AtomicU64>,
    has_failed: AtomicBool,
    /// See [`Pressure::is_crowded`].
    is_crowded: AtomicBool,
    /// How many threads unwind. It is 1 unless samples come fast.
    unwinders: AtomicUsize,
}

impl Shared {
    fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does a job, and returns what is left of it for the writer.
    fn run(&self, job: Job) -> Option<Work> {
        match job {
            Job::Record(record) => {
                self.accept(&record);
                None
            }
            Job::Usage(usage) => {
                self.resolver().account(usage);
                None
            }
            Job::Name => {
                Some(self.resolver().new_frames()).filter(|places| !places.is_empty()).map(Work::Name)
            }
            Job::EndSegment(about, time) => {
                self.write_journal(Journal::end_round);
                let mut segment = self.resolver().end_segment(time);
                let (run, mut account) = *about;
                account.notes.append(&mut segment.profile.account.notes);
                (segment.profile.run, segment.profile.account) = (run, account);
                Some(Work::Segment(Box::new(segment)))
            }
            Job::Send(work) => Some(work),
        }
    }

    fn accept(&self, record: &Record<'_>) {
        let mut resolver = self.resolver();
        if resolver.accept(record) {
            let build_id =
                || if let Record::Map { mapping, .. } = record { resolver.build_id(mapping) } else { None };
            self.write_journal(|journal| journal.write(record, build_id()));
        }
        if let Some(short) = resolver.take_short_copy() {
            self.short_copies.lock().unwrap_or_else(PoisonError::into_inner).push(short);
        }
    }

    fn write_journal(&self, write: impl FnOnce(&mut Journal) -> io::Result<()>) {
        let Some(mut state) = self.journal.as_ref().and_then(|journal| journal.lock().ok()) else { return };
        match state.as_mut().map(|journal| write(journal).map(|()| journal.size())) {
            Ok(Ok(size)) => self.journal_size.store(size, Ordering::Relaxed),
            Ok(Err(cause)) => *state = Err(cause),
            Err(_) => self.has_failed.store(true, Ordering::Relaxed),
        }
    }
}

/// The other end of the queue.
struct Backlog {
    shared: Arc<Shared>,
    jobs: Receiver<Job>,
    writer: SyncSender<Work>,
    slice: TimeSlice,
}

impl Backlog {
    fn step(&mut self) -> Next {
        if self.shared.is_crowded.load(Ordering::Relaxed) {
            return self.step_in_crowd();
        }
        let Ok(job) = self.jobs.recv() else { return Next::Done };
        if self.shared.unwinders.load(Ordering::Relaxed) > 1 {
            self.run_batch(job);
            return Next::Again;
        }
        let start = now();
        let waiting = self.run(job);
        self.slice.add(now() - start, u64::from(waiting > BEHIND))
    }

    /// Takes in the records from `first` on together, up to a job of another kind.
    fn run_batch(&self, first: Job) {
        let (mut records, mut bytes, mut next) = (Vec::new(), 0, Some(first));
        let deadline = Instant::now() + BATCH_TIME;
        while let Some(job) = next.take_if(|job| matches!(job, Job::Record(_))) {
            bytes += job.size();
            if let Job::Record(record) = job {
                records.push(record);
            }
            if records.len() < MAX_BATCH {
                next = self.jobs.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
            }
        }
        let short_copies =
            self.shared.resolver().accept_all(&records, self.shared.unwinders.load(Ordering::Relaxed));
        self.shared.short_copies.lock().unwrap_or_else(PoisonError::into_inner).extend(short_copies);
        self.shared.backlog_bytes.fetch_sub(bytes, Ordering::Release);
        if let Some(job) = next {
            self.run(job);
        }
    }

    /// Does not wait for a job, since the wake-up would take the CPU from the engine's thread.
    fn step_in_crowd(&mut self) -> Next {
        let deadline = now() + CROWDED_STEP_NS;
        while now() < deadline {
            match self.jobs.try_recv() {
                Ok(job) => self.run(job),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Next::Done,
            };
        }
        Next::Leave
    }

    /// Returns the bytes that still wait.
    fn run(&self, job: Job) -> usize {
        let size = job.size();
        // The writer is gone if the disk is full, which the session finds out by itself.
        if let Some(work) = self.shared.run(job) {
            self.writer.send(work).ok();
        }
        self.shared.backlog_bytes.fetch_sub(size, Ordering::Release) - size
    }
}

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    backlog: Sender<Job>,
    writer: SyncSender<Work>,
    worker: JoinHandle<()>,
    /// Samples that the engine has handed over.
    samples: u64,
    /// Those of them that found the backlog full.
    dropped: u64,
    pressure: Pressure,
    /// The time and the number of samples from which their rate is being judged.
    rate_window: (u64, u64),
    /// `None` where no table of processes is kept, as in a raw recording.
    processes: Option<ProcessFollower>,
}

impl Pipeline {
    /// Takes in `opening` first, however long that takes.
    pub fn start(
        resolver: Resolver,
        journal: Option<Journal>,
        journal_size: Arc<AtomicU64>,
        writer: SyncSender<Work>,
        opening: Vec<Record<'_>>,
    ) -> io::Result<Self> {
        keep_freed_memory();
        let shared = Arc::new(Shared {
            resolver: resolver.into(),
            backlog_bytes: 0.into(),
            short_copies: Mutex::default(),
            journal: journal.map(|journal| Ok(journal).into()),
            journal_size,
            has_failed: false.into(),
            is_crowded: false.into(),
            unwinders: 1.into(),
        });
        for record in &opening {
            shared.accept(record);
        }
        let (backlog, jobs) = mpsc::channel();
        let mut worker =
            Backlog { shared: shared.clone(), jobs, writer: writer.clone(), slice: TimeSlice::default() };
        let worker =
            crate::thread("backlog").spawn(move || rotation::run("backlog", &mut || worker.step()))?;
        Ok(Self {
            shared,
            processes: None,
            backlog,
            writer,
            worker,
            samples: 0,
            dropped: 0,
            pressure: Pressure::default(),
            rate_window: (now(), 0),
        })
    }

    /// Has the table of processes kept too.
    pub fn with_processes(self, processes: Option<ProcessFollower>) -> Self {
        Self { processes, ..self }
    }

    /// Has the frames that are new named, so that little is left to do when the recording ends.
    pub fn name_new_frames(&self) {
        self.run_or_queue(Job::Name);
    }

    /// Has everything up to `time` written to the file.
    pub fn end_segment(&self, run: Run, account: Account, time: u64) {
        self.run_or_queue(Job::EndSegment(Box::new((run, account)), time));
    }

    /// Has the writer do something after all that it has been given so far.
    pub fn send_to_writer(&self, work: Work) {
        self.run_or_queue(Job::Send(work));
    }

    /// Whether the raw file takes no more.
    pub fn has_failed(&self) -> bool {
        self.shared.has_failed.load(Ordering::Relaxed)
    }

    /// Works off the backlog.
    pub fn finish(self) -> (Resolver, Option<io::Result<Journal>>) {
        self.shared.is_crowded.store(false, Ordering::Relaxed);
        drop(self.backlog);
        crate::joined(self.worker.join());
        let Shared { resolver, journal, .. } =
            Arc::into_inner(self.shared).expect("its other holder has ended");
        let journal = journal.map(|journal| journal.into_inner().unwrap_or_else(PoisonError::into_inner));
        (resolver.into_inner().unwrap_or_else(PoisonError::into_inner), journal)
    }

    /// Whether the engine's thread may do a job itself.
    fn may_run_in_place(&self) -> bool {
        self.shared.backlog_bytes.load(Ordering::Acquire) == 0
            && self.shared.journal.is_none()
            && !self.pressure.is_crowded
            && self.shared.unwinders.load(Ordering::Relaxed) == 1
    }

    fn judge_rate(&mut self) {
        let (time, (since, samples_before)) = (now(), self.rate_window);
        if time >= since + RATE_WINDOW_NS {
            let frequency = (self.samples - samples_before) * 1_000_000_000 / (time - since);
            let is_parallel = frequency >= PARALLEL_FROM_HZ && self.shared.journal.is_none();
            let unwinders = if is_parallel { usable_cpus() / CPUS_PER_UNWINDER } else { 1 };
            self.shared.unwinders.store(unwinders.clamp(1, MAX_UNWINDERS), Ordering::Relaxed);
            self.rate_window = (time, self.samples);
        }
    }

    fn run_or_queue(&self, job: Job) {
        if !self.may_run_in_place() {
            self.queue(job);
        } else if let Some(Err(TrySendError::Full(work))) =
            self.shared.run(job).map(|work| self.writer.try_send(work))
        {
            self.queue(Job::Send(work));
        }
    }

    fn queue(&self, job: Job) {
        self.shared.backlog_bytes.fetch_add(job.size(), Ordering::Relaxed);
        self.backlog.send(job).ok();
    }
}

impl RecordSink for Pipeline {
    fn push(&mut self, mut record: Record<'_>) {
        let waiting = self.shared.backlog_bytes.load(Ordering::Acquire);
        if let Record::Sample(_) = record {
            self.samples += 1;
        }
        match &mut record {
            Record::Sample(_) if waiting >= FULL => {
                self.dropped += 1;
                return;
            }
            // The samples that it would have stood for keep their weight.
            Record::Stop { .. } if waiting >= SHORTEN_FROM => return,
            // The wait keeps its length and its own stack, which matter more.
            Record::Wakeup { .. } if waiting >= SHORTEN_FROM / 2 => return,
            Record::Sample(UnresolvedSample { user: UserStack::Snapshot(snapshot), .. })
                if (waiting >= SHORTEN_FROM || self.pressure.is_overrun)
                    && snapshot.stack.len() > SHORTENED =>
            {
                snapshot.stack = Cow::Owned(snapshot.stack[..SHORTENED].to_vec());
                snapshot.others.clear();
                snapshot.shortened = true;
            }
            _ => {}
        }
        if self.may_run_in_place() && !Resolver::may_block(&record) {
            self.shared.accept(&record);
        } else {
            self.queue(Job::Record(record.into_owned()));
        }
    }

    fn account(&mut self, usage: Usage) {
        self.run_or_queue(Job::Usage(usage));
    }

    fn follow(&mut self, event: ProcessEvent) {
        if let Some(processes) = &mut self.processes {
            processes.push(event);
        }
    }

    fn set_pressure(&mut self, pressure: Pressure) {
        self.pressure = pressure;
        self.shared.is_crowded.store(pressure.is_crowded, Ordering::Relaxed);
        self.judge_rate();
    }

    fn feedback(&self) -> Feedback {
        let fullness = self.shared.backlog_bytes.load(Ordering::Relaxed) as f64 / SHORTEN_FROM as f64;
        let unwinders = self.shared.unwinders.load(Ordering::Relaxed);
        Feedback { samples: self.samples, dropped: self.dropped, fullness, unwinders }
    }

    fn take_short_copies(&mut self) -> Vec<ShortCopy> {
        std::mem::take(&mut self.shared.short_copies.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// glibc gives memory back as soon as the backlog shrinks, and faulting it in again costs several times
/// what the copies do. It would also map fresh pages for each copy of a deep stack, while the thread stands still.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets parameters of the allocator.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, SHORTEN_FROM as i32);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::LiveSystem;
    use calor_perf_event::Task;
    use calor_profile::{Event, Unit};
    use calor_resolve::{Setup, Snapshot};
    use calor_unwind::{Arch, Registers};

    #[test]
    fn batches_keep_the_order_of_samples_and_of_the_ends_of_segments() {
        let setup = Setup::new(Arch::X86_64, vec![Event::new("cpu-clock", Unit::Nanoseconds)]);
        let system = LiveSystem { locator: Default::default(), is_launched: false };
        let (writer, queue) = mpsc::sync_channel(8);
        let mut pipeline =
            Pipeline::start(Resolver::new(setup, Box::new(system)), None, Arc::default(), writer, Vec::new())
                .unwrap();
        pipeline.shared.unwinders.store(4, Ordering::Relaxed);
        for weight in 0..9000 {
            let task = Task { pid: u32::MAX, tid: weight as u32 % 7 + 1 };
            let user = UserStack::Snapshot(Snapshot::new(Registers::default(), Vec::new()));
            pipeline.push(Record::Sample(UnresolvedSample { task, weight, user, ..Default::default() }));
            if weight % 3000 == 2999 {
                pipeline.end_segment(Run::default(), Account::default(), 0);
            }
        }
        pipeline.finish();
        let weights = |work| match work {
            Work::Segment(segment) => segment.profile.samples.iter().map(|sample| sample.weight).collect(),
            _ => Vec::new(),
        };
        let expected = [0..3000, 3000..6000, 6000..9000].map(Vec::from_iter);
        assert_eq!(queue.into_iter().map(weights).collect::<Vec<_>>(), expected);
    }
}
