//! What the resource profiler can profile, and the settings that it has.

use std::ops::RangeInclusive;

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

/// One of the [`Options`](crate::profiler::Options).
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
