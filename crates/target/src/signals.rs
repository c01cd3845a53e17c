//! Receives, through a signalfd, the signals that are meant for the command or end a recording.

use crate::witness::Witness;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The signals that ask a program to stop.
const STOPPING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
/// The others that are passed on to the command.
const PASSED_ON: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGWINCH];
/// A terminal sends these to all of its foreground group. A hang-up goes to the session's leader alone.
const OF_TERMINAL: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGWINCH];
/// How long after a signal to Calor one to its group counts as the same. No ring is read meanwhile.
const GROUP_DELAY: Duration = Duration::from_millis(10);

/// A signal that was sent to Calor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Received {
    pub signal: Signal,
    /// Whether it was sent to Calor's whole process group.
    pub to_group: bool,
    /// The process that sent it, or 0.
    pub sender: u32,
}

/// Keeps the signals blocked until it is dropped.
pub(crate) struct Signals {
    fd: SignalFd,
    original_mask: SigSet,
    trigger: Option<i32>,
    /// How many trigger signals have been read and not yet acted on.
    pending_triggers: u32,
    witness: Witness,
}

impl Signals {
    /// `trigger` is one more signal to block, which may be a real-time one. It is counted, and never passed on.
    /// Only with `has_command` does it matter which signals were sent to the whole process group.
    pub fn block(trigger: Option<i32>, has_command: bool) -> nix::Result<Self> {
        // With SIGXFSZ blocked, a file size limit is an error from `write` like a full disk.
        let mut set: SigSet =
            STOPPING.into_iter().chain(PASSED_ON).chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        if let Some(number) = trigger {
            set = with_number(set, number)?;
        }
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let original_mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let witness = if has_command { Witness::start() } else { Witness::default() };
        Ok(Self { fd, original_mask, trigger, pending_triggers: 0, witness })
    }

    /// True once for each trigger signal that [`next`](Self::next) has come across.
    pub fn take_trigger(&mut self) -> bool {
        let is_pending = self.pending_triggers > 0;
        self.pending_triggers -= u32::from(is_pending);
        is_pending
    }

    /// The next signal that calls for action. SIGCHLD only ends a wait.
    pub fn next(&mut self) -> Option<Received> {
        loop {
            if is_one_for_the_command_pending() {
                self.witness.look();
            }
            let Ok(Some(info)) = self.fd.read_signal() else {
                self.witness.forget();
                return None;
            };
            if self.trigger == Some(info.ssi_signo as i32) {
                self.pending_triggers += 1;
                continue;
            }
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            if !STOPPING.contains(&signal) && !PASSED_ON.contains(&signal) {
                continue;
            }
            let from_terminal = info.ssi_code == libc::SI_KERNEL && OF_TERMINAL.contains(&signal);
            let timeout = if STOPPING.contains(&signal) { GROUP_DELAY } else { Duration::ZERO };
            let to_group = self.witness.take(signal, timeout) || from_terminal;
            return Some(Received { signal, to_group, sender: info.ssi_pid });
        }
    }
}

/// It spares each SIGCHLD, of which a tracer gets thousands, a look at `/proc`.
#[allow(unsafe_code)]
fn is_one_for_the_command_pending() -> bool {
    let mut raw = *SigSet::empty().as_ref();
    // SAFETY: `raw` is an initialised set, before the call and after it.
    let pending = unsafe {
        libc::sigpending(&raw mut raw);
        SigSet::from_sigset_t_unchecked(raw)
    };
    STOPPING.into_iter().chain(PASSED_ON).any(|signal| pending.contains(signal))
}

/// nix has no names for the real-time signals.
#[allow(unsafe_code)]
fn with_number(set: SigSet, number: i32) -> nix::Result<SigSet> {
    let mut raw = *set.as_ref();
    // SAFETY: `raw` is an initialised set, before the call and after it.
    unsafe {
        nix::Error::result(libc::sigaddset(&raw mut raw, number))
            .map(|_| SigSet::from_sigset_t_unchecked(raw))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.witness = Witness::default();
        while self.next().is_some() {}
        self.original_mask.thread_set_mask().ok();
    }
}
