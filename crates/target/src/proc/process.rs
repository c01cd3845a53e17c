//! Which processes and threads there are.

use super::file::{text, thread_path};
use super::stat::Stat;
use calor_perf_event::Task;
use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use procfs::process::{LimitValue, Process};
use std::fs;
use std::os::unix::fs::MetadataExt;

/// The value of the setting `kernel.NAME`. A dot in `name` is written as a slash.
pub fn sysctl(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

fn ids_in(folder: String) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The ids of all processes.
pub fn processes() -> impl Iterator<Item = u32> {
    ids_in("/proc".into())
}

/// The threads of a process.
pub fn threads(pid: u32) -> Vec<Task> {
    ids_in(format!("/proc/{pid}/task")).map(|tid| Task { pid, tid }).collect()
}

/// How many there are, which is much quicker to find out. It is 0 if the process is gone.
pub fn thread_count(pid: u32) -> usize {
    // Each has a folder, and so adds a link to the two that any folder has.
    fs::metadata(format!("/proc/{pid}/task")).map_or(0, |folder| folder.nlink().saturating_sub(2) as usize)
}

/// The processes that this very thread has started.
pub fn children(task: Task) -> Vec<u32> {
    // It is read during stops, and `procfs` would open three files for it.
    let list = text(thread_path(task, "children")).unwrap_or_default();
    list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// The first word of a process's command line. The kernel's own threads and zombies have none.
pub fn program(pid: u32) -> Option<String> {
    text(format!("/proc/{pid}/cmdline"))?.split('\0').next().filter(|word| !word.is_empty()).map(Into::into)
}

/// A process's soft `RLIMIT_LOCKS`, unless it is unlimited.
pub fn lock_limit(pid: u32) -> Option<u64> {
    match Process::new(pid as i32).ok()?.limits().ok()?.max_file_locks.soft_limit {
        LimitValue::Value(limit) => Some(limit),
        LimitValue::Unlimited => None,
    }
}

/// Whether any thread of a process runs on. A process whose first thread has ended shows as a zombie meanwhile.
pub fn is_running(pid: u32) -> bool {
    Stat::of_process(pid).is_some_and(|stat| !stat.has_ended() || stat.threads > 1)
}

/// Whether the kernel knows of no such thread. Unlike a look into `/proc`, this needs no right to the thread.
pub fn is_gone(tid: u32) -> bool {
    sched_getaffinity(Pid::from_raw(tid as i32)) == Err(nix::Error::ESRCH)
}
