//! Tells a signal to Calor's whole process group from one to Calor alone.
//!
//! The command is in that group, so it has had a signal of the first kind already, as from `kill %1`, `timeout`
//! or a closed terminal. Passing it on would deliver it twice, and many services take a second SIGTERM for an
//! order to skip their cleanup. The kernel does not say whom a signal was addressed to. So an idle process stands
//! in the group with the same signals blocked, and those that are pending there were sent to all. The kernel
//! signals the newest member of a group first, so the witness has a signal before Calor does.
//!
//! The witness is `cat`, and not a fork of Calor, so that `pkill calor` does not reach it. It reads a pipe from
//! Calor, and so ends with it.

use crate::proc;
use nix::sys::signal::Signal;
use std::process::{Child, Command, Stdio};

/// Without a process, no signal counts as one to the group.
#[derive(Default)]
pub(crate) struct Witness {
    process: Option<Idle>,
    /// The signals that earlier processes got and that have not been asked about, a bit for each from 1.
    seen: u64,
}

impl Witness {
    /// The calling thread must have the signals blocked, here and in [`take`](Self::take).
    pub fn start() -> Self {
        Self { process: Idle::start(), seen: 0 }
    }

    /// Whether the group was sent `signal`, which Calor has just received.
    pub fn take(&mut self, signal: Signal) -> bool {
        // A pending signal cannot be cleared from outside, so a new process takes over.
        if let Some(old) = self.process.take_if(|process| process.pending() != 0) {
            self.process = Idle::start();
            self.seen |= old.pending();
        }
        let bit = 1 << (signal as i32 - 1);
        let was_seen = self.seen & bit != 0;
        self.seen &= !bit;
        was_seen
    }

    /// Call it when Calor has no signal left. What remains was sent to the witness, and not to the group.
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
        let mask = proc::status_field(self.0.id(), "ShdPnd");
        mask.and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0)
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
