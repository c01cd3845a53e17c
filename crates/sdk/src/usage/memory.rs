//! Memory of the machine and of this process.

use super::{Cache, cgroup, unreadable};
use crate::Error;
use crate::sys::{self, field};
use rustix::process::{Resource, getrlimit};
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

fn sizes<const N: usize>(path: &str, keys: [&str; N]) -> Result<[u64; N], Error> {
    let text = sys::read_text(path)?;
    let size = |key: &&str| field(&text, key)?.strip_suffix(" kB")?.parse().ok();
    keys.iter().filter_map(size).collect::<Vec<u64>>().try_into().map_err(|_| unreadable(path))
}

/// The machine's memory now.
pub fn system_memory() -> Result<SystemMemory, Error> {
    let [total, free, available] = sizes("/proc/meminfo", ["MemTotal", "MemFree", "MemAvailable"])?;
    Ok(SystemMemory { total, free, available })
}

/// This process's memory. The kernel walks every page for that, so a reading under `max_age` old is reused.
pub fn process_memory(max_age: Duration) -> Result<ProcessMemory, Error> {
    static CACHE: Cache<ProcessMemory> = Cache::new();
    CACHE.get(max_age, || {
        let keys = ["Pss", "Rss", "Shared_Dirty", "Private_Dirty", "Shared_Clean", "Private_Clean"];
        let [pss, rss, shared_dirty, private_dirty, shared_clean, private_clean] =
            sizes("/proc/thread-self/smaps_rollup", keys)?;
        let [vss] = sizes("/proc/thread-self/status", ["VmSize"])?;
        Ok(ProcessMemory { pss, vss, rss, shared_dirty, private_dirty, shared_clean, private_clean })
    })
}

fn rlimit(resource: Resource) -> Option<u64> {
    getrlimit(resource).current.map(|bytes| bytes / 1024)
}

/// This process's limits now.
pub fn memory_limits() -> MemoryLimits {
    let groups = cgroup::limited().into_iter().map(|group| group.limit / 1024);
    MemoryLimits { rss: groups.chain(rlimit(Resource::Rss)).min(), vss: rlimit(Resource::As) }
}

/// What is running short, if anything is.
pub(crate) fn pressure() -> Option<&'static str> {
    let own = sizes("/proc/thread-self/status", ["VmRSS", "VmSize"]).ok();
    let own = own.into_iter().flatten().zip([(Resource::Rss, "RLIMIT_RSS"), (Resource::As, "RLIMIT_AS")]);
    let own = own.filter_map(|(used, (resource, name))| Some((used, rlimit(resource)?, name)));
    let groups = cgroup::limited().into_iter().map(|group| (group.used, group.limit, "cgroup"));
    let system = system_memory().map(|it| (it.total.saturating_sub(it.available), it.total, "system"));
    let mut all = own.chain(groups).chain(system);
    all.find(|&(used, limit, _)| used as f64 > PRESSURE * limit as f64).map(|(_, _, name)| name)
}
