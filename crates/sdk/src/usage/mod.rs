//! What the machine and this process use. CPU use is a share of all CPUs from 0 to 1, and sizes are in KB
//! of 1024 bytes.

mod cgroup;
mod cpu;
mod graphics;
mod memory;
mod nvml;

pub use cpu::{ThreadCpu, process_cpu, system_cpu, thread_cpu};
pub use graphics::{GraphicsMemory, graphics_memory};
pub(crate) use memory::pressure;
pub use memory::{MemoryLimits, ProcessMemory, SystemMemory, memory_limits, process_memory, system_memory};

use crate::Error;
use crate::sys::PerProcess;
use std::time::{Duration, Instant};

/// A reading, and when it was made.
struct Cache<T>(PerProcess<Option<(Instant, T)>>);

impl<T: Copy + 'static> Cache<T> {
    const fn new() -> Self {
        Self(PerProcess::new())
    }

    /// The lock is not held while reading, which may take the loader's.
    fn get(&self, max_age: Duration, read: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        if let Some((_, known)) = self.0.lock()?.filter(|(time, _)| time.elapsed() < max_age) {
            return Ok(known);
        }
        let fresh = read()?;
        *self.0.lock()? = Some((Instant::now(), fresh));
        Ok(fresh)
    }
}
