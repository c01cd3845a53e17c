//! The running command.
#![allow(unsafe_code)]

use crate::inherited::Inherited;
use crate::signals::Received;
use crate::{CommandUsage, proc};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};
use std::time::{Duration, Instant};

/// How long a command gets to obey SIGTERM.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);

/// `timeout` and its like signal a process and then its group. Two signals this close are one request.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(500);

/// The running command. It is terminated if it is dropped, so that no error leaves it running unrecorded.
///
/// It needs no pidfd: its id cannot be reused until Calor has reaped it.
pub struct Child {
    pid: Pid,
    status: Option<i32>,
    released_at: Option<Instant>,
    last_sigint: Option<Instant>,
    last_sigterm: Option<Instant>,
    /// Whether the user has insisted on an end, so that Calor does not wait for the command any longer.
    must_end: bool,
}

impl Child {
    pub(crate) fn new(pid: Pid) -> Self {
        Self { pid, status: None, released_at: None, last_sigint: None, last_sigterm: None, must_end: false }
    }

    pub(crate) fn note_release(&mut self) {
        self.released_at = Some(Instant::now());
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Its status as a shell gives it, once [`poll`](Self::poll) has seen it end.
    pub fn status(&self) -> Option<i32> {
        self.status
    }

    /// Reaps it if it has ended. It leaves `/proc` then.
    pub fn poll(&mut self) {
        if self.status.is_some() || !has_ended(self.pid) {
            return;
        }
        let Some((raw, counted)) = reap(self.pid) else { return };
        if libc::WIFEXITED(raw) {
            self.status = Some(libc::WEXITSTATUS(raw));
        } else if libc::WIFSIGNALED(raw) {
            self.status = Some(128 + libc::WTERMSIG(raw));
        }
        if let Some(start) = self.released_at {
            CommandUsage::note(start.elapsed(), &counted);
        }
    }

    /// Lets the command decide what a signal to Calor means. There are two ways to insist on an end: a second
    /// SIGTERM, and a SIGINT that the command cannot hear because a script has started Calor with `&`.
    pub(crate) fn pass_on(&mut self, received: Received) {
        let Received { signal, to_group, sender } = received;
        // Without Calor, a command that makes a group of its own, as `timeout` does, would have led this one.
        let has_had_it = to_group && getpgid(Some(self.pid)) == Ok(getpgrp());
        // A signal from the command is for its parent or its group.
        if has_had_it || sender == self.pid() || self.status.is_some() {
            return;
        }
        if signal == Signal::SIGINT && Inherited::get().ignores(signal) && self.ignores(signal) {
            self.must_end = true;
            return;
        }
        let last = match signal {
            Signal::SIGINT => &mut self.last_sigint,
            Signal::SIGTERM => &mut self.last_sigterm,
            _ => &mut None,
        };
        if last.is_some_and(|last| last.elapsed() < DUPLICATE_WINDOW) {
            return;
        }
        let is_repeated = last.replace(Instant::now()).is_some();
        if is_repeated && signal == Signal::SIGTERM {
            self.must_end = true;
        } else {
            kill(self.pid, signal).ok();
        }
    }

    fn ignores(&self, signal: Signal) -> bool {
        let task = calor_perf_event::Task { pid: self.pid(), tid: self.pid() };
        proc::SignalSets::of(task).is_some_and(|sets| sets.ignores(signal as i32))
    }

    pub(crate) fn must_end(&self) -> bool {
        self.must_end
    }

    /// Sends it SIGTERM, and SIGKILL if that does not end it. False if it had ended already.
    pub(crate) fn terminate(&mut self) -> bool {
        self.poll();
        if self.status.is_some() {
            return false;
        }
        kill(self.pid, Signal::SIGTERM).ok();
        // One that is stopped hears nothing until it goes on.
        kill(self.pid, Signal::SIGCONT).ok();
        self.wait_for_end();
        if self.status.is_none() {
            self.kill();
        }
        true
    }

    pub(crate) fn kill(&mut self) {
        kill(self.pid, Signal::SIGKILL).ok();
        // A traced process may stop once more on its way out, and is then left to the kernel.
        self.wait_for_end();
        self.status.get_or_insert(128 + Signal::SIGKILL as i32);
    }

    fn wait_for_end(&mut self) {
        let start = Instant::now();
        while self.status.is_none() && start.elapsed() < TERMINATION_TIMEOUT {
            std::thread::sleep(Duration::from_millis(2));
            self.poll();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// Takes nothing from the kernel. A wait also reports the stops of a process that any thread of Calor's traces,
/// and those must be left for that thread.
fn has_ended(pid: Pid) -> bool {
    // SAFETY: zeros are a valid `siginfo_t`, which the call fills in if there is something to report.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        libc::waitid(libc::P_PID, pid.as_raw() as libc::id_t, &mut info, flags) == 0
            && [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&info.si_code)
    }
}

/// `wait4`: the raw status, which unlike nix's can hold a real-time signal, and what the process used.
fn reap(pid: Pid) -> Option<(i32, libc::rusage)> {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and it and `status` are valid places for the results.
    unsafe {
        let mut counted: libc::rusage = std::mem::zeroed();
        let found = libc::wait4(pid.as_raw(), &mut status, libc::WNOHANG, &mut counted);
        (found > 0).then_some((status, counted))
    }
}
