//! What the resource profiler can be asked for.

use crate::Error;
use crate::context::Depths;
use crate::recorder::Settings;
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
    /// The number of bytes between heap samples. Larger blocks are all kept. By default it follows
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
pub struct Options {
    max_seconds: Option<u32>,
    min_size: Option<u32>,
    max_depth: Option<u32>,
    period_seconds: Option<u32>,
    interval: Option<u32>,
    max_contexts: Option<u32>,
    max_context_depth: Option<u32>,
}

impl Options {
    /// Changes one setting.
    pub fn with(mut self, setting: Setting, value: u32) -> Result<Self, Error> {
        if !setting.range().contains(&value) {
            return Err(Error::OutOfRange(setting));
        }
        let field = match setting {
            Setting::MaxDuration => &mut self.max_seconds,
            Setting::FilterSize => &mut self.min_size,
            Setting::MaxStackDepth => &mut self.max_depth,
            Setting::StatisticsInterval => &mut self.period_seconds,
            Setting::SampleInterval => &mut self.interval,
            Setting::MaxAsyncNestingDepth => &mut self.max_contexts,
            Setting::MaxAsyncTaskStackDepth => &mut self.max_context_depth,
        };
        // Where 0 is allowed, it asks for the default.
        *field = Some(value).filter(|&value| value > 0);
        Ok(self)
    }

    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.max_seconds.unwrap_or(3600).into())
    }

    pub(super) fn settings(&self, resource: Resource) -> Settings {
        let or = |value: Option<u32>, default| value.map_or(default, |value| value as usize);
        Settings {
            resource,
            max_depth: or(self.max_depth, usize::MAX),
            contexts: Depths {
                contexts: or(self.max_contexts, Depths::ALL.contexts),
                frames: or(self.max_context_depth, Depths::ALL.frames),
            },
            period_ns: self.period_seconds.map(|seconds| u64::from(seconds) * 1_000_000_000),
            interval: self.interval.map(|bytes| bytes as usize),
            min_size: or(self.min_size, 1),
        }
    }
}
