//! The processes under a command. A shell that is told to end leaves them running.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

/// A process, as `/proc` showed it.
pub struct Descendant {
    pid: i32,
    /// Tells it from a later process with the same pid.
    start_ticks: u64,
}

impl Descendant {
    /// Sends it a signal, if it is still there.
    pub fn signal(&self, signal: Signal) {
        let now = Process::new(self.pid).and_then(|process| process.stat());
        if now.is_ok_and(|now| now.starttime == self.start_ticks) {
            kill(Pid::from_raw(self.pid), signal).ok();
        }
    }
}

/// The children of a process, and theirs.
pub fn descendants(root: Pid) -> Vec<Descendant> {
    let Ok(processes) = all_processes() else { return Vec::new() };
    let mut others: Vec<_> = processes.filter_map(|process| process.ok()?.stat().ok()).collect();
    let (mut found, mut parents) = (Vec::new(), vec![root.as_raw()]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |stat| stat.ppid == parent) {
            parents.push(child.pid);
            found.push(Descendant { pid: child.pid, start_ticks: child.starttime });
        }
    }
    found
}
