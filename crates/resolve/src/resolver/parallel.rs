//! Walks the stacks of many samples on several threads.
//!
//! A walk needs only its snapshot and its process's mappings, so it can be made ahead of its turn. The records are then
//! taken in one by one as ever, and give the same profile. Each helper has caches and instances of runtimes of its own.

use super::stacks::has_stops;
use super::{Resolver, ShortCopy};
use crate::module::ModuleKey;
use crate::modules::Modules;
use crate::processes::Processes;
use crate::runtimes::ProcessRuntimes;
use crate::space::AddressSpace;
use crate::user_stack::{self, Walk};
use crate::walk::{OuterFrames, UnwoundFrame, Walker};
use crate::{Record, UnresolvedSample, UserStack};
use calor_profile::Note;
use rustc_hash::{FxHashMap, FxHashSet};

/// It takes about as long to start a thread as to walk a tenth of this many stacks.
const MIN_SAMPLES_PER_THREAD: usize = 64;

pub(super) struct WalkedStack {
    pub frames: Vec<UnwoundFrame>,
    pub walk: Walk,
    /// What the runtimes were told. If a record before the sample changes that, the sample is walked again.
    pub has_stops: bool,
    /// What they have said.
    pub notes: Vec<Note>,
    pub thread_name: Option<String>,
}

struct Job<'a> {
    /// Its position among the records.
    position: usize,
    sample: &'a UnresolvedSample<'a>,
    has_stops: bool,
}

/// What one helper has of each process, by its id.
type LentProcesses = FxHashMap<u32, (AddressSpace, ProcessRuntimes)>;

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

    /// The samples whose processes will have the mappings and the runtimes at their turn that they have now.
    fn independent_samples<'a>(&self, records: &'a [Record<'_>]) -> Vec<Job<'a>> {
        let (mut jobs, mut changed) = (Vec::new(), FxHashSet::default());
        for (position, record) in records.iter().enumerate() {
            match record {
                Record::Map { task, .. } | Record::Name { task, exec: true, .. } => {
                    _ = changed.insert(task.pid)
                }
                Record::Fork { task, parent } if task.pid != parent.pid => _ = changed.insert(task.pid),
                Record::Sample(sample) | Record::Stop { sample, .. } => {
                    let process = self.threads.processes.get(&sample.task.pid);
                    if matches!(sample.user, UserStack::Snapshot(_))
                        && process.is_some_and(|it| it.started && !it.runtimes.is_pending())
                        && !changed.contains(&sample.task.pid)
                        && let Some(thread) = self.threads.states.get(&sample.task)
                    {
                        jobs.push(Job {
                            position,
                            sample,
                            has_stops: has_stops(&self.setup, sample, &thread.deep),
                        });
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
        jobs.sort_by_key(|job| job.sample.task.tid);
        let shares: Vec<_> = jobs.chunks(jobs.len().div_ceil(threads)).collect();
        let mut lent: Vec<_> =
            shares.iter().enumerate().map(|(helper, share)| self.lend(helper, share)).collect();

        let system = &*self.system;
        let walked_by_helper: Vec<_> = std::thread::scope(|scope| {
            let mut running = Vec::new();
            for ((modules, processes), share) in self.helpers.iter_mut().zip(&mut lent).zip(shares) {
                modules.mirror(&self.modules);
                let builder = std::thread::Builder::new().name("unwinder".into());
                running
                    .push(builder.spawn_scoped(scope, move || walk_all(modules, processes, system, share)));
            }
            // The samples of a thread that cannot be started are walked at their turn.
            let results = running.into_iter().map(|thread| thread.map_or(Ok(Vec::new()), |it| it.join()));
            results.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });

        let mut walked = Vec::with_capacity(jobs.len());
        for (helper, (mut stacks, processes)) in walked_by_helper.into_iter().zip(lent).enumerate() {
            self.take_back(helper, processes, &mut stacks);
            walked.append(&mut stacks);
        }
        walked.sort_unstable_by_key(|(position, _)| *position);
        walked
    }

    /// A process whose runtime cannot be lent is left out, and its samples are walked at their turn.
    fn lend(&mut self, helper: usize, share: &[Job<'_>]) -> LentProcesses {
        let (mut lent, mut seen) = (LentProcesses::default(), FxHashSet::default());
        for task in share.iter().map(|job| job.sample.task).filter(|task| seen.insert(task.pid)) {
            if let Some(process) = self.threads.processes.get_mut(&task.pid)
                && let Some(runtimes) = process.runtimes.lend(helper, &*self.system, task)
            {
                lent.insert(task.pid, (process.space.clone(), runtimes));
            }
        }
        lent
    }

    /// Also gives the frames that the helper's runtimes have named the resolver's own numbers.
    fn take_back(&mut self, helper: usize, lent: LentProcesses, stacks: &mut [(usize, WalkedStack)]) {
        for (pid, (_, runtimes)) in lent {
            if let Some(process) = self.threads.processes.get_mut(&pid) {
                process.runtimes.take_back(helper, runtimes);
            }
        }
        let (ours, theirs) = (&mut self.modules.source_frames, &mut self.helpers[helper].source_frames);
        for frame in stacks.iter_mut().flat_map(|(_, stack)| &mut stack.frames) {
            if frame.at.module == ModuleKey::SOURCE {
                frame.at.offset = ours.adopt(theirs, frame.at.offset);
            }
        }
    }
}

fn walk_all(
    modules: &mut Modules,
    processes: &mut LentProcesses,
    system: &dyn Processes,
    jobs: &[Job<'_>],
) -> Vec<(usize, WalkedStack)> {
    // The jobs are in the order of their threads.
    let (mut walked, mut last_frames, outer_frames) = (Vec::new(), Vec::new(), &mut OuterFrames::default());
    for &Job { position, sample, has_stops } in jobs {
        let Some((space, runtimes)) = processes.get_mut(&sample.task.pid) else { continue };
        (runtimes.sample_time, runtimes.has_stops) = (sample.time, has_stops);
        let mut frames = Vec::with_capacity(last_frames.len());
        let mut walker = Walker { modules, space, runtimes, system, task: sample.task, outer_frames };
        let walk = user_stack::unwind(&mut walker, &sample.user, &mut last_frames, &mut frames);
        let (notes, thread_name) = (std::mem::take(&mut runtimes.notes), runtimes.thread_name.take());
        walked.push((position, WalkedStack { frames, walk, has_stops, notes, thread_name }));
    }
    walked
}
