//! A perf.data file as a profile.
//!
//! Three threads share the work, so that the caller's waits neither for the disk nor for debug information:
//!
//! ```text
//! read, put in order ─batches─▶ decode, find stacks (the caller) ─new frames─▶ read symbols and DWARF, name
//! ```

#[cfg(test)]
mod chain_tests;
mod events;
mod feed;
pub(crate) mod files;
mod kernel;
mod naming;
mod off_cpu;
mod order;
mod rows;
pub(crate) mod stack_table;
pub(crate) mod symbols;
mod warning;

pub use files::LookupContext;

use crate::Error;
use crate::container::Container;
use crate::features::Features;
use crate::format::{KERNEL, feature};
use calor_binary::RunningKernel;
use calor_profile::{Detail, Profile, Role, Run};
use calor_resolve::{JitLogs, Namer, NewFrames, Resolver, Setup, UnnamedSegment};
use calor_unwind::Arch;
use events::FileEvents;
use feed::{Feed, FileFacts, RecordCounts};
use files::{Files, is_this_machine};
use kernel::RecordedKernel;
use std::io::{Read, Seek};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{self, Scope, ScopedJoinHandle};
use warning::PerfDataWarning;

/// They take 5 GB.
const MAX_SAMPLES: u64 = 100_000_000;

/// Reads a file in either mode, unwinds its stack copies, and names its frames. What is missing from it is
/// said in the profile's notes.
pub fn read(
    input: impl Read + Seek + Send,
    context: &LookupContext,
    detail: Detail,
) -> Result<Profile, Error> {
    let mut file = Container::open(input)?;
    let features = std::mem::take(&mut file.features);
    if let Some(profile) = features.get(feature::CALOR_PROFILE) {
        return Ok(calor_store::Reader::new(profile.0)?.read_all(detail)?);
    }
    // A raw recording of Calor's has its run, its account and its gaps in a feature, after one unused byte.
    let own_account = features.get(feature::CALOR_ACCOUNT).map(|own| own.0.get(1..).unwrap_or_default());
    let run = match own_account {
        Some(bytes) => calor_store::read(bytes)?.run,
        None => events::run_of(&file.attrs, &features),
    };
    let recording = Recording { features: &features, run, is_own: own_account.is_some(), context, detail };
    let mut profile = thread::scope(|scope| recording.resolve(file, scope))?;
    match own_account {
        Some(bytes) => _ = calor_store::Reader::new(bytes)?.append_next(&mut profile),
        None => events::drop_unused_events(&mut profile),
    }
    profile.show_gaps(detail);
    let total = profile.samples.iter().try_fold(0u64, |total, sample| total.checked_add(sample.weight));
    total.ok_or(calor_store::Error::Overflow)?;
    Ok(profile)
}

/// What is known of a file before its records are read.
struct Recording<'a> {
    features: &'a Features,
    run: Run,
    /// Whether Calor's recorder wrote it.
    is_own: bool,
    context: &'a LookupContext,
    detail: Detail,
}

impl Recording<'_> {
    fn resolve<'scope>(
        self,
        mut file: Container<impl Read + Seek + Send + 'scope>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Profile, Error> {
        let Self { features, run, is_own, context, detail } = self;
        let (attrs, is_finished) = (file.attrs.clone(), file.is_finished);
        let (batch_sender, batches) = sync_channel(2);
        let read = move || order::read_in_order(&mut file, |batch| batch_sender.send(batch).is_ok());
        let reader = thread::Builder::new().spawn_scoped(scope, read)?;
        let (naming_sender, naming_work) = channel();
        let namer = thread::Builder::new().spawn_scoped(scope, move || name(&naming_work))?;

        let arch = match &*run.arch {
            "" => Arch::HOST,
            "x86_64" => Some(Arch::X86_64),
            "aarch64" | "arm64" => Some(Arch::Aarch64),
            _ => None,
        };
        let FileEvents { events, positions } = events::events_of(&attrs, is_own);
        let is_from_here = is_this_machine(&run.host, &run.kernel);
        let setup = Setup {
            jit_logs: is_from_here.then(|| JitLogs::of_file(context.written_at)),
            waits: events.iter().position(|event| is_own && event.role == Role::Wait),
            sees_kernel: run.kernel_frames,
            kernel_frames: !is_own || run.kernel_frames,
            ..Setup::new(arch.unwrap_or(Arch::X86_64), events)
        };
        let facts = FileFacts {
            attrs,
            events: positions,
            arch,
            own_waits: setup.waits,
            symbols: symbols::tables(features),
            build_ids: features.build_ids().into_iter().collect(),
        };
        let is_running_here = match facts.build_ids.get(KERNEL) {
            Some(id) => Some(id) == RunningKernel::build_id().as_ref(),
            None => is_from_here,
        };
        let files = Files::new(context, is_from_here, facts.symbols.keys().cloned().collect());
        let resolver = Resolver::new(setup, Box::new(files));
        let mut feed = Feed::new(resolver, &facts, features, RecordedKernel::new(is_running_here), detail);

        for batch in batches {
            feed.take_batch(&batch)?;
            if feed.counts.samples > MAX_SAMPLES {
                return Err(Error::Invalid("it has more samples than the limit of 100 million"));
            }
            send(&naming_sender, NamingWork::Frames(feed.resolver.new_frames()));
        }
        let is_whole = join(reader)?;

        let Feed { resolver, rows, counts, mut kernel, off_cpu, .. } = feed;
        let mut unnamed = resolver.finish();
        // Waits that were still going on have become samples just now.
        let mut samples = rows.into_samples();
        samples.append(&mut unnamed.profile.samples);
        unnamed.profile.samples = samples;
        // The times tell whether a perf map can be of this recording.
        let times = counts.times.clone().unwrap_or_default();
        let (start_ns, duration_ns) = (times.start, times.end - times.start);
        unnamed.profile.run = Run { start_ns, duration_ns, ..Run::default() };
        send(&naming_sender, NamingWork::Complete(Box::new(unnamed)));
        let mut profile = join(namer).unwrap_or_default();

        naming::name_frames(&mut profile, &mut kernel, &facts.symbols);
        if (detail == Detail::Samples || off_cpu.is_some()) && !profile.samples.is_sorted_by_key(|it| it.time)
        {
            profile.samples.sort_by_key(|sample| sample.time);
        }
        profile.run = Run { start_ns, duration_ns, finished: is_finished && is_whole, ..run };
        account_for(&mut profile, &counts);
        if let Some(off_cpu) = off_cpu {
            off_cpu.add_waits(&mut profile);
        }
        Ok(profile)
    }
}

enum NamingWork {
    Frames(NewFrames),
    Complete(Box<UnnamedSegment>),
}

/// The naming thread. It gives no profile if reading fails before the end.
fn name(work: &Receiver<NamingWork>) -> Option<Profile> {
    // The kernel's frames are named afterwards, since the recorded kernel need not be the running one.
    let mut namer = Namer::new(RunningKernel::default);
    loop {
        match work.recv().ok()? {
            NamingWork::Frames(frames) => namer.extend(frames),
            NamingWork::Complete(unnamed) => return Some(namer.complete(*unnamed)),
        }
    }
}

/// Sending fails only if the naming thread has panicked, which joining it passes on.
fn send(sender: &Sender<NamingWork>, work: NamingWork) {
    sender.send(work).ok();
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn account_for(profile: &mut Profile, counts: &RecordCounts) {
    let account = &mut profile.account;
    // perf tells of the same losses in two ways: as they happen, and at the end.
    account.lost_samples = counts.lost_on_the_way.max(counts.lost_in_all);
    if !profile.run.finished {
        account.note(PerfDataWarning::NotWhole);
    }
    if counts.unreadable > 0 {
        account.note(PerfDataWarning::UnreadableRecords(counts.unreadable));
    }
    if counts.throttles > 0 {
        account.note(PerfDataWarning::Throttled(counts.throttles));
    }
}
