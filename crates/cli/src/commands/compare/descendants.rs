//! The processes under a command. A shell that is told to end leaves them running.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process, as `/proc` showed it.
pub struct Process {
    pid: i32,
    parent: i32,
    /// Tells it from a later process with the same pid.
    start_ticks: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may hold anything. The fields after it start with the third.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        Some(Self { pid, parent: fields.get(1)?.parse().ok()?, start_ticks: fields.get(19)?.parse().ok()? })
    }

    /// Sends it a signal, if it is still there.
    pub fn signal(&self, signal: Signal) {
        if Self::read(self.pid).is_some_and(|now| now.start_ticks == self.start_ticks) {
            kill(Pid::from_raw(self.pid), signal).ok();
        }
    }
}

/// The children of a process, and theirs.
pub fn descendants(root: Pid) -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others: Vec<_> =
        entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect();
    let (mut found, mut parents) = (Vec::new(), vec![root.as_raw()]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
