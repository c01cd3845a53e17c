//! Walks the stacks of many samples on several threads.
//!
//! A walk needs only its snapshot and its process's mappings, so it can be made ahead of its turn. The records are then
//! taken in one by one as ever, and give the same profile. A runtime keeps state from one walk to the next, so the
//! stacks of its process are not walked ahead.

use super::{Resolver, ShortCopy};
use crate::modules::Modules;
use crate::processes::Processes;
use crate::runtimes::ProcessRuntimes;
use crate::space::AddressSpace;
use crate::user_stack::{self, Walk};
use crate::walk::{UnwoundFrame, Walker};
use crate::{Record, UnresolvedSample, UserStack};
use rustc_hash::{FxHashMap, FxHashSet};

/// It takes about as long to start a thread as to walk a tenth of this many stacks.
const MIN_SAMPLES_PER_THREAD: usize = 64;

pub(super) struct WalkedStack {
    pub frames: Vec<UnwoundFrame>,
    pub walk: Walk,
}

/// A sample, and its position among the records.
type Job<'a> = (usize, &'a UnresolvedSample<'a>);

impl Resolver {
    /// The same as [`accept`](Self::accept) for each record, with up to `threads` threads. Returns what the snapshots
    /// lacked.
    pub fn accept_all(&mut self, records: &[Record<'_>], threads: usize) -> Vec<ShortCopy> {
        let mut walked = self.walk_ahead(records, threads).into_iter().peekable();
        let mut short_copies = Vec::new();
        for (position, record) in records.iter().enumerate() {
            self.walked_ahead = walked.next_if(|(of, _)| *of == position).map(|(_, stack)| stack);
            self.accept(record);
            short_copies.extend(self.take_short_copy());
        }
        self.walked_ahead = None;
        short_copies
    }

    /// The samples whose processes will have the mappings at their turn that they have now.
    fn independent_samples<'a>(&self, records: &'a [Record<'_>]) -> Vec<Job<'a>> {
        let (mut jobs, mut changed) = (Vec::new(), FxHashSet::default());
        for (position, record) in records.iter().enumerate() {
            match record {
                Record::Map { task, .. } | Record::Name { task, exec: true, .. } => {
                    _ = changed.insert(task.pid)
                }
                Record::Fork { task, parent } if task.pid != parent.pid => _ = changed.insert(task.pid),
                Record::Sample(sample) if matches!(sample.user, UserStack::Snapshot(_)) => {
                    let process = self.threads.processes.get(&sample.task.pid);
                    if process.is_some_and(|it| it.started && it.runtimes.is_empty())
                        && !changed.contains(&sample.task.pid)
                    {
                        jobs.push((position, sample));
                    }
                }
                _ => {}
            }
        }
        jobs
    }

    /// The stacks, in the order of their samples' positions.
    fn walk_ahead(&mut self, records: &[Record<'_>], threads: usize) -> Vec<(usize, WalkedStack)> {
        let mut jobs = self.independent_samples(records);
        let threads = threads.min(jobs.len() / MIN_SAMPLES_PER_THREAD);
        if threads < 2 || !self.setup.unwinds {
            return Vec::new();
        }
        if self.helpers.len() < threads {
            self.helpers.resize_with(threads, || Modules::new(self.setup.arch, &[]));
        }
        // A thread's stacks are alike, so they go to one helper.
        jobs.sort_by_key(|(_, sample)| sample.task.tid);
        let (system, mut walked) = (&*self.system, Vec::with_capacity(jobs.len()));
        std::thread::scope(|scope| {
            let mut running = Vec::new();
            for (helper, share) in self.helpers.iter_mut().zip(jobs.chunks(jobs.len().div_ceil(threads))) {
                helper.mirror(&self.modules);
                let mut spaces = FxHashMap::default();
                for pid in share.iter().map(|(_, sample)| sample.task.pid) {
                    spaces.entry(pid).or_insert_with(|| self.threads.processes[&pid].space.clone());
                }
                // The samples of a thread that cannot be started are walked at their turn.
                let builder = std::thread::Builder::new().name("unwinder".into());
                running.extend(builder.spawn_scoped(scope, move || walk_all(helper, &spaces, system, share)));
            }
            for thread in running {
                walked.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
        });
        walked.sort_unstable_by_key(|(position, _)| *position);
        walked
    }
}

fn walk_all(
    modules: &mut Modules,
    spaces: &FxHashMap<u32, AddressSpace>,
    system: &dyn Processes,
    jobs: &[Job<'_>],
) -> Vec<(usize, WalkedStack)> {
    let (mut walked, mut last_frames, mut runtimes) = (Vec::new(), Vec::new(), ProcessRuntimes::default());
    for &(position, sample) in jobs {
        let (task, mut frames) = (sample.task, Vec::with_capacity(last_frames.len()));
        let mut walker = Walker { modules, space: &spaces[&task.pid], runtimes: &mut runtimes, system, task };
        let walk = user_stack::unwind(&mut walker, &sample.user, &mut last_frames, &mut frames);
        walked.push((position, WalkedStack { frames, walk }));
    }
    walked
}
