//! Where a profile's samples came from.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The engine that took the samples, or the format of the other tool's file that held them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Source {
    /// The profile does not say.
    #[default]
    Unknown,
    /// Calor's engine on perf events.
    Perf,
    /// Calor's engine without perf events.
    Ptrace,
    /// Calor's heap agent, with no engine for the CPU beside it.
    Heap,
    /// The library, in a program that measures itself.
    Library,
    /// A perf.data file.
    PerfData,
    /// A V8 or ArkTS CPU profile.
    CpuProfile,
    /// A V8 heap profile.
    HeapProfile,
    /// Profiles from several sources.
    Merged,
    /// Any other format, or an engine of a later release, by its name.
    Other(String),
}

impl Source {
    /// Its stable name, which files, ClickHouse and `calor info` call the engine.
    pub fn name(&self) -> &str {
        match self {
            Self::Unknown => "",
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
            Self::Heap => "heap",
            Self::Library => "library",
            Self::PerfData => "perf.data",
            Self::CpuProfile => "cpuprofile",
            Self::HeapProfile => "heapprofile",
            Self::Merged => "merged",
            Self::Other(name) => name,
        }
    }

    /// Whether Calor's recorder took the samples. It counts every lost sample, and notes the command's status.
    pub fn is_recorder(&self) -> bool {
        match self {
            Self::Perf | Self::Ptrace | Self::Heap => true,
            Self::Unknown | Self::Library | Self::Merged | Self::Other(_) => false,
            Self::PerfData | Self::CpuProfile | Self::HeapProfile => false,
        }
    }

    /// Whether samples are timed by their machine's own clock, so that a host and a first sample identify the run.
    pub fn has_system_clock(&self) -> bool {
        self.is_recorder() || *self == Self::PerfData
    }

    /// Whether every sample is taken by stopping a thread. Time in the kernel then stands under the function
    /// that made the call, and a wait for a CPU is not seen.
    pub fn stops_threads(&self) -> bool {
        *self == Self::Ptrace
    }

    /// Whether a file holds one thread, and does not say which.
    pub fn has_file_for_each_thread(&self) -> bool {
        matches!(self, Self::CpuProfile | Self::HeapProfile)
    }
}

impl From<&str> for Source {
    fn from(name: &str) -> Self {
        use Source::*;
        let known = [Unknown, Perf, Ptrace, Heap, Library, PerfData, CpuProfile, HeapProfile, Merged];
        known.into_iter().find(|source| source.name() == name).unwrap_or_else(|| Other(name.into()))
    }
}

impl From<String> for Source {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        source.name().into()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
