//! Which processes to record or count.

use crate::{Cgroup, Error, proc};
use calor_perf_event::Task;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::fd::OwnedFd;

/// A cgroup may have thousands of processes, and the descriptors are needed for their events.
const MAX_PIDFDS: usize = 8;

/// Which processes to record or count.
#[derive(Clone, Debug)]
pub struct Target {
    /// Whose work is seen.
    pub scope: Scope,
    /// A program to start, and its arguments. When it ends, so does the recording, whatever the scope.
    pub command: Vec<OsString>,
    /// Only on these CPUs. Empty for all.
    pub cpus: Vec<u32>,
    /// Whether to follow the processes that they start.
    pub inherit: bool,
}

/// Whose work is seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// That of the command that Calor launches.
    Command,
    /// That of processes and threads that are running already.
    Running(Running),
    /// Everyone's, or that of a control group and those below it.
    System(Option<Cgroup>),
}

/// Processes and threads to attach to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    /// Processes, with all their threads.
    pub pids: Vec<u32>,
    /// Single threads.
    pub tids: Vec<u32>,
    /// Whether the present descendants of the processes belong too.
    pub children: bool,
}

impl Target {
    /// A command and all that it starts.
    pub fn command(command: Vec<OsString>) -> Self {
        Self { scope: Scope::Command, command, cpus: Vec::new(), inherit: true }
    }

    /// The CPUs to look at. It is an error if one of them is not `online`.
    pub fn chosen_cpus(&self, online: &[u32]) -> Result<Vec<u32>, Error> {
        match self.cpus.iter().find(|cpu| !online.contains(cpu)) {
            Some(&cpu) => Err(Error::NoCpu { cpu, last: online.last().copied().unwrap_or(0) }),
            None if self.cpus.is_empty() => Ok(online.to_vec()),
            None => Ok(self.cpus.clone()),
        }
    }
}

impl Running {
    /// The same, once all are known to exist, with a thread's id in `pids` standing for its process.
    pub fn checked(&self) -> Result<Self, Error> {
        let find =
            |id: u32| proc::task(id).filter(|task| proc::is_running(task.pid)).ok_or(Error::NoProcess(id));
        let (mut pids, mut tids) = (BTreeSet::new(), BTreeSet::new());
        for &id in &self.pids {
            pids.insert(find(id)?.pid);
        }
        for &tid in &self.tids {
            if !pids.contains(&find(tid)?.pid) {
                tids.insert(tid);
            }
        }
        Ok(Self { pids: Vec::from_iter(pids), tids: Vec::from_iter(tids), children: self.children })
    }

    /// Its threads as of now, parents first.
    pub fn threads(&self) -> Vec<Task> {
        let mut pids = self.pids.clone();
        if self.children {
            pids.extend(self.descendants());
        }
        let single =
            self.tids.iter().filter_map(|&tid| proc::task(tid)).filter(|task| !pids.contains(&task.pid));
        pids.iter().flat_map(|&pid| proc::threads(pid)).chain(single).collect()
    }

    /// The present descendants of `pids`, parents first.
    fn descendants(&self) -> Vec<u32> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for pid in proc::processes().filter(|pid| *pid != std::process::id() && !self.pids.contains(pid)) {
            if let Some(stat) = proc::Stat::of_process(pid) {
                children.entry(stat.parent).or_default().push(pid);
            }
        }
        let (mut family, mut next) = (self.pids.clone(), 0);
        while let Some(parent) = family.get(next) {
            let its_children = children.remove(parent).unwrap_or_default();
            family.extend(its_children);
            next += 1;
        }
        family.split_off(self.pids.len())
    }

    /// How many descendants the processes have that do not belong. A server's work is often all in those.
    pub fn children_left_out(&self) -> usize {
        if self.children || self.pids.is_empty() {
            return 0;
        }
        self.descendants().iter().filter(|pid| !self.tids.contains(pid)).count()
    }

    /// Starts to watch for the end of those that were named.
    pub fn liveness(&self) -> Liveness {
        let mut liveness = Liveness { pidfds: Vec::new(), pids: Vec::new(), tids: self.tids.clone() };
        for &pid in &self.pids {
            let id = Pid::from_raw(pid as i32).filter(|_| liveness.pidfds.len() < MAX_PIDFDS);
            match id.and_then(|id| pidfd_open(id, PidfdFlags::empty()).ok()) {
                Some(pidfd) => liveness.pidfds.push(pidfd),
                None => liveness.pids.push(pid),
            }
        }
        liveness
    }
}

/// Tells when the processes and threads of an attach have ended.
pub struct Liveness {
    /// A pidfd is not misled by a new process with the same id.
    pidfds: Vec<OwnedFd>,
    /// The processes that have no pidfd, as before Linux 5.3. They are looked up in `/proc`.
    pids: Vec<u32>,
    tids: Vec<u32>,
}

impl Liveness {
    /// Whether any of them still runs.
    pub fn is_alive(&self) -> bool {
        let has_ended = |pidfd: &OwnedFd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        let thread_runs = |&tid: &u32| proc::Stat::of_process(tid).is_some_and(|stat| !stat.has_ended());
        !self.pidfds.iter().all(has_ended)
            || self.pids.iter().any(|&pid| proc::is_running(pid))
            || self.tids.iter().any(thread_runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::{Command, Stdio};

    #[test]
    fn a_process_is_alive_until_it_ends_and_counts_as_a_child_that_is_left_out() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let liveness = Running { pids: vec![child.id()], ..Running::default() }.liveness();
        let parent = Running { pids: vec![std::process::id()], ..Running::default() };
        assert!(liveness.is_alive());
        assert!(parent.descendants().contains(&child.id()) && parent.children_left_out() > 0);
        child.wait().unwrap();
        assert!(!liveness.is_alive());
    }
}
