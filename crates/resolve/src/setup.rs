//! What a resolver is told before the first record.

use calor_profile::{Event, Thread, Tracepoint};
use calor_runtime::jit::JitLogs;
use calor_runtime::{DETECTORS, Detector, StopReaders};
use calor_unwind::Arch;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The kernel keeps this many bytes of a thread's name.
const NAME_BYTES: usize = 15;

/// How the weight of a sample of the first event comes about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// A timer sets it. It is this many nanoseconds at first, and may change during the recording.
    Fixed(u64),
    /// It is the number of cycles that the kernel expects to take this many nanoseconds.
    Cycles(u64),
    /// It is the CPU time since the thread's last sample.
    Measured,
}

/// What the records will be about, and what to make of them.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The architecture of the samples' registers.
    pub arch: Arch,
    /// The events, no two alike. Samples name theirs by position.
    pub events: Vec<Event>,
    /// Those of them whose samples keep their fields, by position.
    pub tracepoints: BTreeMap<u16, Arc<Tracepoint>>,
    /// Which of them holds waiting time. Its samples weigh nothing, and only give a wait its stack.
    pub waits: Option<usize>,
    /// What a sample of the first event weighs, if each thread's CPU time is to be accounted for.
    pub period: Option<Period>,
    /// Whether time in the kernel gives samples.
    pub sees_kernel: bool,
    /// Whether those keep their kernel frames.
    pub kernel_frames: bool,
    /// Whether to walk snapshots. A raw recording leaves that to its reader.
    pub unwinds: bool,
    /// If the engine stops threads for their deep stacks, the bytes that every full copy has. A sample of the
    /// first event whose walk reaches further is deep.
    pub deep_from: Option<u64>,
    /// Whether the engine reads every snapshot while its thread stands still, with the frames of its runtimes.
    pub stops_at_each_sample: bool,
    /// Whose samples to leave out.
    pub excluded: Exclusions,
    /// Where runtimes tell of their code. `None` if the processes ran on another machine.
    pub jit_logs: Option<JitLogs>,
    /// The language runtimes to look for.
    pub detectors: &'static [Detector],
    /// The resolver keeps this up to date. An engine that stops threads keeps a clone, for
    /// [`Snapshot::add_runtime_frames`](crate::Snapshot::add_runtime_frames).
    pub stop_readers: StopReaders,
}

impl Setup {
    /// Whether the kernel gives a thread's stack as it takes the CPU from it.
    pub(crate) fn samples_preemptions(&self) -> bool {
        self.sees_kernel && !self.stops_at_each_sample
    }

    /// Every sample with all that it holds, and no account by thread.
    pub fn new(arch: Arch, events: Vec<Event>) -> Self {
        Self {
            arch,
            events,
            tracepoints: BTreeMap::new(),
            waits: None,
            period: None,
            sees_kernel: true,
            kernel_frames: true,
            unwinds: true,
            deep_from: None,
            stops_at_each_sample: false,
            excluded: Exclusions::default(),
            jit_logs: None,
            detectors: DETECTORS,
            stop_readers: StopReaders::default(),
        }
    }
}

/// Threads that are not wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exclusions {
    /// By their process's id.
    pub pids: Vec<u32>,
    /// By their own id.
    pub tids: Vec<u32>,
    /// By their process's name, or the path of its program.
    pub processes: Vec<String>,
    /// By their own name.
    pub threads: Vec<String>,
}

impl Exclusions {
    /// Whether everyone is wanted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a thread is one of them.
    pub fn has(&self, thread: &Thread) -> bool {
        let is = |name: &str, given: &str| {
            name == String::from_utf8_lossy(&given.as_bytes()[..given.len().min(NAME_BYTES)])
        };
        let is_process = |given: &String| {
            is(&thread.process, given)
                || given.rsplit_once('/').is_some_and(|(_, name)| is(&thread.process, name))
        };
        self.pids.contains(&thread.pid)
            || self.tids.contains(&thread.tid)
            || self.processes.iter().any(is_process)
            || self.threads.iter().any(|given| is(&thread.name, given))
    }
}
