//! Signals a process that is not Calor's child, and whose id may therefore be given to another at any time.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use procfs::process::{Process, Stat};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};

/// A process, told from a later one with the same id by the time of its start. It holds no descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessIdentity {
    pid: i32,
    start_ticks: u64,
}

impl From<&Stat> for ProcessIdentity {
    fn from(stat: &Stat) -> Self {
        Self { pid: stat.pid, start_ticks: stat.starttime }
    }
}

impl ProcessIdentity {
    /// The process that has this id now, if `/proc` shows one.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = Process::new(pid as i32).and_then(|process| process.stat()).ok()?;
        Some(Self::from(&stat))
    }

    /// The id that it had when it was seen.
    pub fn pid(self) -> u32 {
        self.pid as u32
    }

    /// Sends it a signal. The error is `ESRCH` if it has gone, also if another process has its id by now.
    pub fn signal(self, signal: Signal) -> nix::Result<()> {
        // The pidfd is opened before the check, so that it is known to be of this process.
        let pidfd = Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if Self::of(self.pid()) != Some(self) {
            return Err(Errno::ESRCH);
        }
        if let Some(pidfd) = pidfd
            && let Some(signal) = rustix::process::Signal::from_named_raw(signal as i32)
        {
            match pidfd_send_signal(&pidfd, signal) {
                Ok(()) => return Ok(()),
                Err(rustix::io::Errno::SRCH) => return Err(Errno::ESRCH),
                Err(_) => {}
            }
        }
        // Linux before 5.3 has no pidfd, and a sandbox may refuse its calls.
        kill(nix::unistd::Pid::from_raw(self.pid), signal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    #[test]
    fn a_signal_for_an_earlier_process_with_the_same_id_is_not_sent() {
        let mut child = Command::new("sleep").arg("20").spawn().unwrap();
        let process = ProcessIdentity::of(child.id()).unwrap();
        let earlier = ProcessIdentity { start_ticks: process.start_ticks - 1, ..process };
        let results = [earlier.signal(Signal::SIGKILL), process.signal(Signal::SIGTERM)];
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert_eq!(results, [Err(Errno::ESRCH), Ok(())]);
    }
}
