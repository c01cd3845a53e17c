//! The processes under a command. A shell that is told to end leaves them running.

use calor_target::ProcessIdentity;
use nix::unistd::Pid;
use procfs::process::all_processes;

/// The children of a process, and theirs.
pub fn descendants(root: Pid) -> Vec<ProcessIdentity> {
    let Ok(processes) = all_processes() else { return Vec::new() };
    let mut others: Vec<_> = processes.filter_map(|process| process.ok()?.stat().ok()).collect();
    let (mut found, mut parents) = (Vec::new(), vec![root.as_raw()]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |stat| stat.ppid == parent) {
            parents.push(child.pid);
            found.push(ProcessIdentity::from(&child));
        }
    }
    found
}
