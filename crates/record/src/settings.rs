//! Kernel settings that a flag asks to have changed for as long as a recording lasts.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// Puts the settings back when it is dropped.
#[derive(Debug, Default)]
pub struct ChangedSettings(Vec<(PathBuf, String)>);

impl ChangedSettings {
    /// Sets the share of CPU time that the kernel lets sampling interrupts take.
    pub fn limit_cpu(&mut self, percent: u8) -> io::Result<()> {
        // The kernel keeps to the limit by lowering this rate, and never raises it again.
        let rate = Path::new("/proc/sys/kernel/perf_event_max_sample_rate");
        let old_rate = fs::read_to_string(rate)?;
        if self.set(Path::new("/proc/sys/kernel/perf_cpu_time_max_percent"), percent.into())? {
            self.0.push((rate.into(), old_rate));
        }
        Ok(())
    }

    /// Sets how many thread names the kernel's tracer remembers. `tracefs` must last as long as `self`.
    pub fn size_cmdlines(&mut self, tracefs: &Path, size: u32) -> io::Result<()> {
        // The kernel rounds a size up, also to more than it accepts. Its largest then gives the same size again.
        const LARGEST: u32 = 32_768;
        if self.set(&tracefs.join("saved_cmdlines_size"), size)?
            && let Some((_, old)) = self.0.last_mut()
            && old.trim().parse().is_ok_and(|old: u32| old > LARGEST)
        {
            *old = LARGEST.to_string();
        }
        Ok(())
    }

    /// False if it has that value already.
    fn set(&mut self, path: &Path, value: u32) -> io::Result<bool> {
        let old = fs::read_to_string(path)?;
        let differs = old.trim() != value.to_string();
        if differs {
            fs::write(path, value.to_string())?;
            log::info!(target: "Record", "{} was {} and is {value}", path.display(), old.trim());
            self.0.push((path.into(), old));
        }
        Ok(differs)
    }
}

impl Drop for ChangedSettings {
    fn drop(&mut self) {
        // The rate goes first, because it cannot be set once the limit is 100 again.
        for (path, old) in self.0.iter().rev() {
            if fs::read_to_string(path).is_ok_and(|now| now != *old) {
                fs::write(path, old).ok();
            }
        }
    }
}
