//! The machine's CPUs, and how many threads want them.

use super::file::ProcFile;
use calor_perf_event::parse_cpus;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::{fs, io};

/// The CPUs that are online, in ascending order.
///
/// In a container, lxcfs renumbers the kernel's list from 0, while perf events go by the true numbers. So the list
/// is completed with the CPUs that the scheduler lets this process have.
pub fn online_cpus() -> io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let mut cpus =
        parse_cpus(&list).ok_or_else(|| io::Error::other("the list of online CPUs cannot be read"))?;
    cpus.extend(allowed_cpus().unwrap_or_default());
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

/// The CPUs of this thread's cpuset. Its affinity may be narrower than that of the program to be recorded, so it
/// asks for every CPU, reads what the kernel has granted, and puts its affinity back.
fn allowed_cpus() -> nix::Result<Vec<u32>> {
    let this_thread = Pid::from_raw(0);
    let own = sched_getaffinity(this_thread)?;
    let mut every = CpuSet::new();
    for cpu in 0..CpuSet::count() {
        every.set(cpu)?;
    }
    let granted = sched_setaffinity(this_thread, &every).and_then(|()| sched_getaffinity(this_thread));
    sched_setaffinity(this_thread, &own).ok();
    let granted = granted.unwrap_or(own);
    Ok((0..CpuSet::count()).filter(|&cpu| granted.is_set(cpu) == Ok(true)).map(|cpu| cpu as u32).collect())
}

/// Counts the threads of the whole machine that want a CPU.
#[derive(Debug)]
pub struct RunnableThreads(Option<ProcFile>);

impl RunnableThreads {
    /// Opens `/proc/loadavg`.
    pub fn open() -> Self {
        Self(ProcFile::open("/proc/loadavg"))
    }

    /// Their number at this instant.
    pub fn count(&self) -> Option<u64> {
        self.0.as_ref()?.read(|line| line.split(' ').nth(3)?.split_once('/')?.0.parse().ok())
    }
}
