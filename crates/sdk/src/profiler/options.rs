//! What the resource profiler can be asked for.

use crate::Error;
use crate::context::Depths;
use crate::ledger::Settings;
use std::ops::RangeInclusive;
use std::time::Duration;

/// What a profile is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Blocks from `malloc` and its relatives.
    Heap,
    /// File descriptors.
    Descriptors,
    /// Threads.
    Threads,
    /// CPU time.
    Cpu,
}

/// One of the [`Options`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// Seconds after which the profile ends by itself. The default is 3600.
    MaxDuration,
    /// Blocks of fewer bytes are left out. The default is 1.
    FilterSize,
    /// How many frames are kept, from the leaf. 0, the default, is all.
    MaxStackDepth,
    /// Seconds whose samples are added together. With 0, the default, it is a 32nd of the time so far.
    StatisticsInterval,
    /// The mean number of bytes between heap samples. Larger blocks are all kept. By default it follows
    /// how fast the process allocates.
    SampleInterval,
    /// How many async contexts of a chain are shown. The default is 16.
    MaxAsyncNestingDepth,
    /// How many frames of each async context are shown. The default is all.
    MaxAsyncTaskStackDepth,
}

impl Setting {
    /// The values that it takes.
    pub fn range(self) -> RangeInclusive<u32> {
        match self {
            Self::MaxDuration => 1..=3600,
            Self::FilterSize => 1..=u32::MAX,
            Self::MaxStackDepth => 0..=30,
            Self::StatisticsInterval => 0..=3600,
            Self::SampleInterval => 384..=u32::MAX,
            Self::MaxAsyncNestingDepth => 1..=16,
            Self::MaxAsyncTaskStackDepth => 1..=256,
        }
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}")
    }
}

/// How long and how finely to profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options([u32; 7]);

impl Options {
    /// Changes one setting.
    pub fn with(mut self, setting: Setting, value: u32) -> Result<Self, Error> {
        self.0[setting as usize] = value;
        setting.range().contains(&value).then_some(self).ok_or(Error::OutOfRange(setting))
    }

    fn get(&self, setting: Setting) -> Option<usize> {
        Some(self.0[setting as usize] as usize).filter(|&value| value > 0)
    }

    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.get(Setting::MaxDuration).unwrap_or(3600) as u64)
    }

    pub(super) fn settings(&self, resource: Resource) -> Settings {
        Settings {
            resource,
            max_depth: self.get(Setting::MaxStackDepth).unwrap_or(usize::MAX),
            contexts: Depths {
                contexts: self.get(Setting::MaxAsyncNestingDepth).unwrap_or(Depths::ALL.contexts),
                frames: self.get(Setting::MaxAsyncTaskStackDepth).unwrap_or(Depths::ALL.frames),
            },
            period_ns: self.get(Setting::StatisticsInterval).unwrap_or(0) as u64 * 1_000_000_000,
            interval: self.get(Setting::SampleInterval),
            smallest: self.get(Setting::FilterSize).unwrap_or(1),
        }
    }
}
