//! What a tracepoint says about one of its hits.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The fields of one sample of a tracepoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fields {
    /// As the kernel wrote them.
    Raw {
        /// What the bytes mean.
        tracepoint: Arc<Tracepoint>,
        /// `PERF_SAMPLE_RAW`'s data.
        bytes: Box<[u8]>,
    },
    /// As another tool printed them.
    Printed(Box<str>),
}

/// A tracepoint, as the kernel that had it describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    /// The first half of its name, such as `sched`.
    pub system: String,
    /// Its `format` file in tracefs.
    pub format: String,
}

impl Tracepoint {
    /// Its number in that kernel, which is its event's `config`.
    pub fn id(&self) -> Option<u64> {
        self.format.lines().find_map(|line| line.strip_prefix("ID:"))?.trim().parse().ok()
    }
}

/// Every hit is hashed, and a format takes kilobytes.
impl Hash for Tracepoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.system, self.format.len()).hash(state);
    }
}
