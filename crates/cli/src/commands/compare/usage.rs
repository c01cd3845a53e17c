//! What the kernel counted for one run's command, on its way from the recorder to `calor compare`.
//!
//! Only the command's parent can learn this, and a peak of memory cannot be taken apart afterwards. Each run
//! therefore has a `calor record` of its own, which writes the figures to a file as it ends.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::Path;

#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// User and system time.
    pub cpu_ns: u64,
    /// The time from exec to exit.
    pub wall_ns: u64,
    /// The most resident memory of any one process.
    pub peak_bytes: u64,
}

impl Usage {
    /// Writes the usage of the children that this process has waited for, and of theirs.
    pub fn write_of_children(path: &Path) -> io::Result<()> {
        let counted = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let usage = Self {
            cpu_ns: (counted.user_time() + counted.system_time()).num_nanoseconds() as u64,
            wall_ns: calor_record::reaped_wall_ns(),
            peak_bytes: counted.max_rss() as u64 * 1024,
        };
        Ok(serde_json::to_writer(std::fs::File::create_new(path)?, &usage)?)
    }

    /// Reads the file, and removes it so that the next run cannot be taken for this one.
    pub fn take(path: &Path) -> io::Result<Self> {
        let usage = serde_json::from_slice(&std::fs::read(path)?)?;
        std::fs::remove_file(path)?;
        Ok(usage)
    }
}
