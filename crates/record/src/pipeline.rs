//! Takes records to the resolver without ever making the engine wait.
//!
//! Most samples are unwound where they lie in the ring, because copying one costs as much as unwinding
//! it. Work that may touch the disk goes to the backlog thread, and so, to keep their order, do copies of
//! the records that arrive until it is done.

use crate::relay::{self, Effort, Next};
use crate::scribe::Work;
use crate::system::now;
use calor_perf_event::Record;
use calor_profile::{Account, Run};
use calor_resolve::{Resolver, Steadiness};
use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

/// With this many bytes in the backlog, its thread is not getting enough of a CPU.
const BEHIND: usize = 256 << 10;
/// With this many, stack copies are shortened.
const CROWDED: usize = 24 << 20;
const SHORTENED: usize = 2 << 10;
/// With this many, samples are dropped. Other records never are.
const FULL: usize = 40 << 20;

enum Job {
    Record(Record<'static>),
    Name,
    EndSegment(Box<(Run, Account)>),
    Send(Work),
}

impl Job {
    fn size(&self) -> usize {
        size_of::<Self>()
            + if let Self::Record(Record::Sample(sample)) = self { sample.stack.len() } else { 0 }
    }
}

struct Shared {
    /// The backlog thread holds this only while `backlog_bytes` is above zero.
    resolver: Mutex<Resolver>,
    backlog_bytes: AtomicUsize,
    /// A copy of the resolver's, which can be read without waiting for it.
    steadiness: Mutex<Steadiness>,
}

impl Shared {
    fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does a job, and returns what is left of it for the scribe.
    fn run(&self, job: Job) -> Option<Work> {
        match job {
            Job::Record(record) => {
                self.accept(&record);
                None
            }
            Job::Name => {
                Some(self.resolver().new_places()).filter(|places| !places.is_empty()).map(Work::Name)
            }
            Job::EndSegment(about) => {
                let mut segment = self.resolver().end_segment();
                (segment.profile.run, segment.profile.account) = *about;
                Some(Work::Write(Box::new(segment)))
            }
            Job::Send(work) => Some(work),
        }
    }

    fn accept(&self, record: &Record<'_>) {
        let mut resolver = self.resolver();
        resolver.accept(record);
        *self.steadiness.lock().unwrap_or_else(PoisonError::into_inner) = resolver.steadiness();
    }
}

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    backlog: Sender<Job>,
    scribe: SyncSender<Work>,
    worker: JoinHandle<()>,
    /// Samples that the engine has handed over.
    pub samples: u64,
    /// Those of them that found the backlog full.
    pub dropped: u64,
    /// Set by an engine whose buffers fill faster than they are read. Stacks are then shortened.
    pub overrun: bool,
}

impl Pipeline {
    pub fn start(resolver: Resolver, scribe: SyncSender<Work>) -> std::io::Result<Self> {
        keep_freed_memory();
        let shared = Arc::new(Shared {
            resolver: resolver.into(),
            backlog_bytes: 0.into(),
            steadiness: Mutex::default(),
        });
        let (backlog, jobs) = mpsc::channel();
        let (theirs, their_scribe) = (shared.clone(), scribe.clone());
        let mut effort = Effort::default();
        let mut step = move || {
            let Ok(job) = jobs.recv() else { return Next::Done };
            let (size, start) = (Job::size(&job), now());
            // The scribe is gone if the disk is full, which the session finds out by itself.
            theirs.run(job).map(|work| their_scribe.send(work));
            let waiting = theirs.backlog_bytes.fetch_sub(size, Ordering::Release) - size;
            if waiting > BEHIND { effort.add(now() - start) } else { Next::Again }
        };
        let worker = crate::thread("backlog").spawn(move || relay::run("backlog", &mut step))?;
        Ok(Self { shared, backlog, scribe, worker, samples: 0, dropped: 0, overrun: false })
    }

    /// Takes in the next record.
    pub fn push(&mut self, mut record: Record<'_>) {
        let waiting = self.shared.backlog_bytes.load(Ordering::Acquire);
        if let Record::Sample(sample) = &mut record {
            self.samples += 1;
            if waiting >= FULL {
                self.dropped += 1;
                return;
            } else if (waiting >= CROWDED || self.overrun) && sample.stack.len() > SHORTENED {
                (sample.stack, sample.shortened) = (Cow::Owned(sample.stack[..SHORTENED].to_vec()), true);
            }
        }
        if waiting == 0 && !Resolver::may_block(&record) {
            self.shared.accept(&record);
        } else {
            self.queue(Job::Record(record.into_owned()));
        }
    }

    /// Has the frames that are new named, so that little is left to do when the recording ends.
    pub fn name_new_frames(&self) {
        self.run_or_queue(Job::Name);
    }

    /// Has everything so far written to the file.
    pub fn end_segment(&self, run: Run, account: Account) {
        self.run_or_queue(Job::EndSegment(Box::new((run, account))));
    }

    /// How the stacks have been lately.
    pub fn steadiness(&self) -> Steadiness {
        *self.shared.steadiness.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works off the backlog.
    pub fn finish(self) -> Option<Resolver> {
        drop(self.backlog);
        crate::joined(self.worker.join());
        Arc::into_inner(self.shared)?.resolver.into_inner().ok()
    }

    fn run_or_queue(&self, job: Job) {
        if self.shared.backlog_bytes.load(Ordering::Acquire) > 0 {
            self.queue(job);
        } else if let Some(Err(TrySendError::Full(work))) =
            self.shared.run(job).map(|work| self.scribe.try_send(work))
        {
            self.queue(Job::Send(work));
        }
    }

    fn queue(&self, job: Job) {
        self.shared.backlog_bytes.fetch_add(job.size(), Ordering::Relaxed);
        self.backlog.send(job).ok();
    }
}

/// glibc gives memory back as soon as the backlog shrinks, and faulting it in again costs several times
/// what the copies do.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a parameter of the allocator.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, CROWDED as i32);
    }
}
