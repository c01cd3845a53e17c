//! The circumstances of a recording.

use crate::{Event, Note, Source};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};

/// What was recorded, where and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The command that was launched. Empty after an attach.
    pub command: Vec<String>,
    /// The processes that were attached to.
    pub pids: Vec<u32>,
    /// The threads that were attached to, without the rest of their processes.
    pub tids: Vec<u32>,
    /// Whether every process was recorded, or every process in `cgroup`.
    pub system_wide: bool,
    /// The control group that was recorded.
    pub cgroup: Option<String>,
    /// The CPUs that were recorded. Empty for all.
    pub cpus: Vec<u32>,
    /// The machine's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// The processor architecture.
    pub arch: String,
    /// How the samples were taken, or the format that they were read from.
    pub engine: Source,
    /// Samples a second of CPU time. 0 if that is unknown, or a period was set instead.
    pub frequency: u64,
    /// How many events lay between two samples, if that was set.
    pub period: Option<u64>,
    /// The clock of the samples, if it is not `monotonic`.
    pub clock: Option<String>,
    /// Whether time in the kernel was sampled.
    pub kernel_frames: bool,
    /// The start, in seconds since the Unix epoch.
    pub started_at: u64,
    /// The start, on the clock of the samples.
    pub start_ns: u64,
    /// How long the recording had run when this was written.
    pub duration_ns: u64,
    /// The command's exit status as a shell gives it, if it ended by itself.
    pub exit_status: Option<i32>,
    /// How many of the command's processes were still running when the recording ended after it.
    #[serde(skip_serializing_if = "is_zero")]
    pub survivors: u32,
    /// Whether the command's children were left out on purpose.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_children: bool,
    /// A random number that the profiles of one recording of memory share, since they tell of the same blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_recording: Option<u32>,
    /// In a sum of such profiles, the start of the latest.
    #[serde(skip)]
    pub latest_start_ns: u64,
    /// False if the recorder never wrote its last segment.
    pub finished: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// What a recording missed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Samples that found the kernel's buffer or the recorder's queue full.
    pub lost_samples: u64,
    /// Lost records of mappings, forks and exits. Names may be missing after one.
    pub lost_records: u64,
    /// Samples that the kernel withheld to keep within its interrupt budget.
    pub throttled_samples: u64,
    /// Whether a part of its file could not be read, so that an unknown number of samples is missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub damaged: bool,
    /// The CPU time that the recorded threads really used, where it was measured.
    pub cpu_time_ns: Option<u64>,
    /// The time under each tag, by its label, as an ArkTS file states it. Its names may not show their tags.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stated_ns: BTreeMap<String, u64>,
    /// Whatever else a reader should know, a sentence each.
    pub notes: Vec<Note>,
    /// The totals of the segments that were skipped because they lie outside a range of time. The filter that
    /// chose the range counts them among what it drops.
    #[serde(skip)]
    pub unread: Vec<Unread>,
}

/// What the skipped segments of a file hold of one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unread {
    /// The event.
    pub event: Event,
    /// The number of its samples.
    pub samples: u64,
    /// Their weight, with that of its gaps.
    pub weight: u64,
}

impl Account {
    /// Adds the account of another part of the recording.
    pub fn add(&mut self, other: &Account) {
        self.lost_samples = self.lost_samples.saturating_add(other.lost_samples);
        self.lost_records = self.lost_records.saturating_add(other.lost_records);
        self.throttled_samples = self.throttled_samples.saturating_add(other.throttled_samples);
        self.damaged |= other.damaged;
        if let Some(time) = other.cpu_time_ns {
            self.cpu_time_ns = Some(self.cpu_time_ns.unwrap_or(0).saturating_add(time));
        }
        for (label, &time) in &other.stated_ns {
            self.state(label, time);
        }
        self.unread.extend_from_slice(&other.unread);
        if !other.notes.is_empty() {
            let mut known: HashSet<&Note> = self.notes.iter().collect();
            let new: Vec<_> = other.notes.iter().filter(|note| known.insert(note)).cloned().collect();
            self.notes.extend(new);
        }
    }

    /// Adds to the time that is stated for a tag.
    pub fn state(&mut self, label: &str, time: u64) {
        let sum = self.stated_ns.entry(label.into()).or_default();
        *sum = sum.saturating_add(time);
    }

    /// Marks the file as damaged, with a note that says how.
    pub fn note_damage(&mut self, note: impl Into<Note>) {
        self.damaged = true;
        self.note(note);
    }

    /// Adds a note, unless it is there already.
    pub fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// A thread, under the name that it had at the time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// The thread's name.
    pub name: String,
    /// The process's name.
    pub process: String,
}

impl Thread {
    /// Whether it has no thread id: its format has none, it stands for several threads, or it is the idle task.
    pub fn is_unknown(&self) -> bool {
        self.tid == 0
    }
}
