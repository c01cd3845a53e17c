//! Makes a named profile of a log, with the namers that `calor record` uses.

use super::log::Amount;
use super::{LoggedFrame, SampleLog, Settings};
use crate::setting::Resource;
use crate::stack::{FileIdentity, Symbols};
use crate::sys::{self, unpadded};
use crate::warning::SdkWarning;
use calor_profile::{
    Event, NO_CPU, Profile, Run, Sample, Source, StackId, StackNode, Synthetic, Thread, Unit,
};
use calor_runtime::jit::{JitEvents, JitLogs, JitNamer, generated_frame};
use calor_unwind::{FileOffset, ProcessAddress};
use nix::time::ClockId;
use rustc_hash::FxHashMap;
use std::time::SystemTime;

#[derive(Clone, Copy)]
enum Figure {
    Total,
    Blocks,
    Peak,
    Live,
}

fn figures(resource: Resource) -> &'static [(Figure, &'static str, Unit)] {
    use {Figure::*, Unit::*};
    match resource {
        Resource::Heap => &[
            (Total, "alloc-bytes", Bytes),
            (Blocks, "alloc-count", Count),
            (Peak, "peak-bytes", Bytes),
            (Live, "leaked-bytes", Bytes),
        ],
        Resource::Descriptors => {
            &[(Total, "opened-fds", Count), (Peak, "peak-fds", Count), (Live, "leaked-fds", Count)]
        }
        Resource::Threads => &[
            (Total, "started-threads", Count),
            (Peak, "peak-threads", Count),
            (Live, "leaked-threads", Count),
        ],
        Resource::Cpu => &[(Total, "cpu-clock", Nanoseconds)],
    }
}

/// The profile of a recording that has just ended. `command` is this process's.
pub(crate) fn to_profile(log: &SampleLog, settings: &Settings, command: &[String]) -> Profile {
    let mut profile = Profile { run: run_since(log.start_ns, command), ..Profile::default() };
    let files = log.files();
    let stacks = add_stacks(&mut profile, log, &files);
    add_samples(&mut profile, log, settings.resource, &stacks);
    let logs = Some(JitLogs::live([log.pid], None, 0));
    JitNamer::default().name(&mut profile, JitEvents { logs, ..JitEvents::default() });

    let account = &mut profile.account;
    account.lost_samples = log.lost;
    if log.lost > 0 {
        account.note(SdkWarning::LostSamples);
    }
    if let Some(file) = log.allocator {
        account.note(SdkWarning::OtherAllocator(files[file].path.to_string_lossy().into_owned()));
    }
    if log.longest_interval > 1 {
        account.note(SdkWarning::Sampled { interval: log.longest_interval });
    }
    if settings.resource == Resource::Heap && settings.min_size > 1 {
        account.note(SdkWarning::SmallBlocksLeftOut(settings.min_size));
    }
    profile
}

fn run_since(start_ns: u64, command: &[String]) -> Run {
    let duration_ns = sys::now(ClockId::CLOCK_MONOTONIC).saturating_sub(start_ns);
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
    let system = nix::sys::utsname::uname().map(|it| (text(it.nodename()), text(it.release())));
    let (host, kernel) = system.unwrap_or_default();
    Run {
        command: calor_output::mask_credentials(command),
        host,
        kernel,
        arch: std::env::consts::ARCH.into(),
        engine: Source::Library,
        started_at: now.saturating_sub(duration_ns / 1_000_000_000),
        start_ns,
        duration_ns,
        finished: true,
        ..Run::default()
    }
}

/// Returns the stack of each node.
fn add_stacks(profile: &mut Profile, log: &SampleLog, files: &[FileIdentity]) -> Vec<StackId> {
    let (mut symbols, mut frames) = (Symbols::new(), FxHashMap::default());
    for identity in files {
        for note in &symbols.file(identity).notes {
            profile.account.note(note.clone());
        }
    }
    let mut stacks: Vec<StackId> = Vec::with_capacity(log.nodes.len());
    for node in log.nodes.iter() {
        let frame = *frames.entry(node.frame).or_insert_with(|| match node.frame {
            LoggedFrame::InFile { file, address } => {
                let frame = symbols.file(&files[file]).namer.frame(profile, offset_of(&files[file], address));
                profile.frames.intern(frame)
            }
            LoggedFrame::Anonymous(address) => {
                let frame = generated_frame(profile, ProcessAddress(address));
                profile.frames.intern(frame)
            }
            LoggedFrame::Cut => profile.synthetic_frame(Synthetic::Cut),
            LoggedFrame::Async => profile.synthetic_frame(Synthetic::Async),
        });
        let caller = node.caller.map(|caller| stacks[caller]);
        stacks.push(profile.stacks.intern(StackNode { caller, frame }));
    }
    stacks
}

fn offset_of(file: &FileIdentity, address: u64) -> FileOffset {
    let segment = file.segments.iter().find(|it| (it.address..it.address + it.size).contains(&address));
    FileOffset(segment.map_or(address, |segment| address - segment.address + segment.offset))
}

fn add_samples(profile: &mut Profile, log: &SampleLog, resource: Resource, stacks: &[StackId]) {
    let mut events = Vec::new();
    for &(figure, name, unit) in figures(resource) {
        events.push((figure, profile.events.intern(Event::new(name, unit))));
    }
    let mut threads = Vec::new();
    for thread in log.threads.iter() {
        let (name, process) = (unpadded(&thread.name).into(), unpadded(&log.process).into());
        threads.push(profile.threads.intern(Thread { pid: log.pid, tid: thread.tid, name, process }));
    }

    // What rounding takes from one row goes to the next, or many small rows would bias the count.
    let mut fraction = 0.0;
    for row in log.rows.iter() {
        let blocks = (row.blocks + fraction).round();
        fraction += row.blocks - blocks;
        for &(figure, event) in &events {
            let amount = match figure {
                Figure::Total => row.total,
                Figure::Blocks => Amount { weight: blocks as u64, ..row.total },
                Figure::Peak => log.at_peak(row),
                Figure::Live => row.live,
            };
            if amount.weight > 0 {
                profile.samples.push(Sample {
                    time: row.time - row.time % 1000,
                    weight: amount.weight,
                    event,
                    thread: threads[row.thread],
                    stack: stacks[row.node],
                    cpu: NO_CPU,
                    count: amount.samples.try_into().unwrap_or(u32::MAX),
                    joined: 0,
                    fields: None,
                    end: row.end,
                });
            }
        }
    }
    profile.samples.sort_by_key(|sample| sample.time);
}
