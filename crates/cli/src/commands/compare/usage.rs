//! What the kernel counted for one run's command, on its way from the recorder to `calor compare`.
//!
//! Only the command's parent can learn this. Each run has a `calor record` of its own as that parent,
//! which writes the figures to a file as it ends.

use calor_target::CommandUsage;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::Path;

#[derive(Serialize, Deserialize)]
pub struct RunUsage {
    /// User and system time.
    pub cpu_ns: u64,
    /// The time from exec to exit.
    pub wall_ns: u64,
    /// The most resident memory of any one process.
    pub peak_bytes: u64,
}

impl RunUsage {
    /// Writes the usage of the command that this process has recorded.
    pub fn write(path: &Path) -> io::Result<()> {
        let used = CommandUsage::of_first().ok_or(io::Error::other("the command did not run to its end"))?;
        let usage = Self {
            cpu_ns: used.cpu.as_nanos() as u64,
            wall_ns: used.wall.as_nanos() as u64,
            peak_bytes: used.peak_bytes,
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
