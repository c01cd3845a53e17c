//! What the resource profiler can be asked for.

use crate::Error;
use crate::context::Depths;
use crate::recorder::Settings;
use crate::setting::{Resource, Setting};
use std::time::Duration;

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
