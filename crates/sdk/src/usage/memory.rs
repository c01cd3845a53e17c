//! Memory of the machine and of this process.

use super::{Cache, cgroup};
use crate::Error;
use crate::sys::{self, parse_proc};
use nix::sys::resource::Resource;
use procfs::process::{SmapsRollup, StatM};
use std::io;
use std::time::Duration;

/// Memory is under pressure once this much of a limit is in use.
const PRESSURE: f64 = 0.85;

/// The machine's memory, in KB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemMemory {
    /// All of it.
    pub total: u64,
    /// What holds nothing at all.
    pub free: u64,
    /// What programs could have without swapping.
    pub available: u64,
}

/// This process's memory, in KB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessMemory {
    /// Resident memory, with each page divided among the processes that share it.
    pub pss: u64,
    /// Address space.
    pub vss: u64,
    /// Resident memory, which the next four add up to.
    pub rss: u64,
    /// Shared with other processes, and written to.
    pub shared_dirty: u64,
    /// Its own, and written to.
    pub private_dirty: u64,
    /// Shared with other processes, and as on the disk.
    pub shared_clean: u64,
    /// Its own, and as on the disk.
    pub private_clean: u64,
}

/// How much this process may use, in KB. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimits {
    /// The least of `RLIMIT_RSS` and the limits of its control group and of those above it.
    pub rss: Option<u64>,
    /// `RLIMIT_AS`.
    pub vss: Option<u64>,
}

/// The machine's memory now.
pub fn system_memory() -> Result<SystemMemory, Error> {
    // `procfs::Meminfo` insists on lines that sandboxes such as gVisor leave out.
    let text = std::fs::read_to_string("/proc/meminfo")?;
    let size = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        value
            .and_then(|value| value.trim().strip_suffix(" kB")?.parse().ok())
            .ok_or_else(|| io::Error::other(format!("/proc/meminfo has no {key}")))
    };
    Ok(SystemMemory { total: size("MemTotal:")?, free: size("MemFree:")?, available: size("MemAvailable:")? })
}

/// This process's address space and its resident part, in KB.
struct OwnSize {
    mapped: u64,
    resident: u64,
}

/// The process's own files are empty once its first thread has ended, so the calling thread's are read.
fn own_size() -> io::Result<OwnSize> {
    let StatM { size, resident, .. } = parse_proc("/proc/thread-self/statm")?;
    let page_kb = procfs::page_size() / 1024;
    Ok(OwnSize { mapped: size * page_kb, resident: resident * page_kb })
}

/// This process's memory. The kernel walks every page for that, so a reading under `max_age` old is reused.
pub fn process_memory(max_age: Duration) -> Result<ProcessMemory, Error> {
    static CACHE: Cache<ProcessMemory> = Cache::new();
    CACHE.get(max_age, || {
        let rollup = parse_proc::<SmapsRollup>("/proc/thread-self/smaps_rollup")?.memory_map_rollup;
        let size = |key: &str| rollup.iter().filter_map(|all| all.extension.map.get(key)).sum::<u64>() / 1024;
        Ok(ProcessMemory {
            pss: size("Pss"),
            vss: own_size()?.mapped,
            rss: size("Rss"),
            shared_dirty: size("Shared_Dirty"),
            private_dirty: size("Private_Dirty"),
            shared_clean: size("Shared_Clean"),
            private_clean: size("Private_Clean"),
        })
    })
}

fn limit_kb(resource: Resource) -> Option<u64> {
    sys::limit(resource).map(|bytes| bytes / 1024)
}

/// This process's limits now.
pub fn memory_limits() -> MemoryLimits {
    let groups = cgroup::limited().into_iter().map(|group| group.limit / 1024);
    MemoryLimits {
        rss: groups.chain(limit_kb(Resource::RLIMIT_RSS)).min(),
        vss: limit_kb(Resource::RLIMIT_AS),
    }
}

/// What is running short, if anything is.
pub(crate) fn pressure() -> Option<&'static str> {
    let is_short = |used: u64, limit: u64| used as f64 > PRESSURE * limit as f64;
    let own = own_size().unwrap_or(OwnSize { mapped: 0, resident: 0 });
    let is_near = |used: u64, resource| limit_kb(resource).is_some_and(|limit| is_short(used, limit));
    if is_near(own.resident, Resource::RLIMIT_RSS) {
        Some("RLIMIT_RSS")
    } else if is_near(own.mapped, Resource::RLIMIT_AS) {
        Some("RLIMIT_AS")
    } else if cgroup::limited().iter().any(|group| is_short(group.used, group.limit)) {
        Some("cgroup")
    } else if system_memory().is_ok_and(|it| is_short(it.total.saturating_sub(it.available), it.total)) {
        Some("system")
    } else {
        None
    }
}
