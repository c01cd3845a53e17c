//! Tells a signal to Calor's whole process group from one to Calor alone.
//!
//! The command is in that group, so it has had a signal of the first kind already, as from `kill %1`, `timeout`
//! or a closed terminal. Passing it on would deliver it twice, and many services take a second SIGTERM for an
//! order to skip their cleanup. The kernel does not say whom a signal was addressed to. So an idle process stands
//! in the group with the same signals blocked, and those that are pending there were sent to all. The kernel
//! signals the newest member of a group first, so the witness has a signal before Calor does.
//!
//! Nothing simpler tells the two apart. Their `siginfo` is the same. With the command or Calor in a group of its
//! own, one of them would lose the terminal and the shell's job control.
//!
//! The witness is `cat`, and not a fork of Calor, so that `pkill calor` does not reach it. It reads a pipe from
//! Calor, and so ends with it.

use nix::sys::signal::Signal;
use procfs::process::Process;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Without a process, no signal counts as one to the group.
#[derive(Default)]
pub(crate) struct Witness {
    process: Option<Idle>,
    /// The signals that earlier processes got, a bit for each from 1.
    seen: u64,
}

impl Witness {
    /// The calling thread must have the signals blocked, here and in each later call.
    pub fn start() -> Self {
        Self { process: Idle::start(), seen: 0 }
    }

    /// Notes what the group has been sent. Call it before Calor reads its own copy of a signal.
    pub fn look(&mut self) {
        // A pending signal cannot be cleared from outside, so a new process takes over.
        if let Some(old) = self.process.take_if(|process| process.pending() != 0) {
            self.process = Idle::start();
            self.seen |= old.pending();
        }
    }

    /// Whether the `signal` that Calor has just read is the group's. `timeout` and systemd signal one process and
    /// then all, so one that reaches the group within `timeout` counts too. It stays noted, for Calor's copy.
    pub fn take(&mut self, signal: Signal, timeout: Duration) -> bool {
        let (bit, start) = (1 << (signal as i32 - 1), Instant::now());
        if self.seen & bit != 0 {
            self.seen &= !bit;
            return true;
        }
        self.look();
        while self.seen & bit == 0 && self.process.is_some() && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(1));
            self.look();
        }
        self.seen & bit != 0
    }

    /// Call it when Calor has no signal left, so that the next one is judged by itself.
    pub fn forget(&mut self) {
        self.seen = 0;
    }
}

struct Idle(Child);

impl Idle {
    fn start() -> Option<Self> {
        let mut cat = Command::new("/bin/cat");
        cat.env_clear().current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        cat.spawn().ok().map(Self)
    }

    fn pending(&self) -> u64 {
        let status = Process::new(self.0.id() as i32).and_then(|process| process.status());
        status.map_or(0, |status| status.shdpnd)
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
