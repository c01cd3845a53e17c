//! What the reader of one of the library's profiles should know.

use calor_heap_agent::sampling::accurate_from;
use calor_profile::Warning;
use std::fmt;

pub(crate) enum SdkWarning {
    /// There was no memory for some samples.
    LostSamples,
    /// The process's `malloc` is that of this file, and not the C library's.
    OtherAllocator(String),
    /// Not every allocation was kept. This is the longest interval.
    Sampled { interval: u64 },
    /// Blocks of fewer bytes than this were left out.
    SmallBlocksLeftOut(usize),
    /// This loaded file could not be opened.
    FileGone(String),
}

impl Warning for SdkWarning {
    fn unnamed_module(&self) -> Option<&str> {
        if let Self::FileGone(path) = self { Some(path) } else { None }
    }
}

impl fmt::Display for SdkWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LostSamples => {
                out.write_str("Some samples found no room in memory, so the totals are too low.")
            }
            Self::OtherAllocator(path) => write!(
                out,
                "malloc is that of {path}. Its own operator new and delete are not seen, so blocks may be missing or \
                 seem to have leaked. `calor record --heap` sees them."
            ),
            Self::Sampled { interval } => write!(
                out,
                "Allocations were sampled. A figure of {:.1} MB or more is within 10% of the truth, 19 times out of 20.",
                (accurate_from(*interval) as f64 / 1e5).ceil() / 10.0,
            ),
            Self::SmallBlocksLeftOut(bytes) => write!(out, "Blocks of under {bytes} bytes are left out."),
            Self::FileGone(path) => {
                write!(out, "{path} was removed or replaced before its frames were named.")
            }
        }
    }
}
