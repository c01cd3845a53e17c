//! Receives, through a descriptor, the signals that are meant for the command or end a recording.

use crate::inherited::Inherited;
use crate::witness::Witness;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const STOPPING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const PASSED_ON: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGWINCH];
/// A terminal sends these to all of its foreground group. A hang-up goes to the session's leader alone.
const OF_TERMINAL: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGWINCH];
/// How long after a signal to Calor one to its group counts as the same. No ring is read meanwhile.
const GROUP_DELAY: Duration = Duration::from_millis(10);

/// A signal that was sent to Calor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Received {
    pub signal: Signal,
    /// Whether it asks for an end.
    pub stopping: bool,
    /// Whether it was sent to Calor's whole process group.
    pub to_group: bool,
    /// The process that sent it, or 0.
    pub sender: u32,
}

pub(crate) struct Signals {
    fd: SignalFd,
    original_mask: SigSet,
    /// Whether SIGHUP asks for an end. To a command it may mean a reload.
    pub hang_up_stops: bool,
    toggle: Option<i32>,
    /// How often that has come and not been seen to.
    toggles: AtomicU32,
    witness: Mutex<Witness>,
}

impl Signals {
    pub fn block() -> nix::Result<Self> {
        Self::block_with(None)
    }

    /// Also one more, which may be a real-time signal, and is only counted.
    pub fn block_with(toggle: Option<i32>) -> nix::Result<Self> {
        // With SIGXFSZ blocked, a file size limit is an error from `write` like a full disk.
        let set: SigSet =
            STOPPING.into_iter().chain(PASSED_ON).chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        let set = toggle.map_or(Ok(set), |number| with_number(set, number))?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            fd,
            original_mask: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            hang_up_stops: true,
            toggle,
            toggles: 0.into(),
            witness: Mutex::default(),
        })
    }

    /// Finds out from now on which signals were sent to the whole process group. It is for running a command.
    pub fn watch_group(&mut self) {
        self.witness = Witness::start().into();
    }

    /// Whether [`next`](Self::next) has come across the toggle more often than this has said so.
    pub fn take_toggle(&self) -> bool {
        self.toggles.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).is_ok()
    }

    /// The next signal that calls for action. SIGCHLD only ends a wait.
    pub fn next(&self) -> Option<Received> {
        let mut witness = self.witness.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if is_one_for_the_command_pending() {
                witness.look();
            }
            let Ok(Some(info)) = self.fd.read_signal() else {
                witness.forget();
                return None;
            };
            if self.toggle == Some(info.ssi_signo as i32) {
                self.toggles.fetch_add(1, Ordering::Relaxed);
                continue;
            }
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            if !STOPPING.contains(&signal) && !PASSED_ON.contains(&signal) {
                continue;
            }
            let stopping = match signal {
                // Under nohup it is ignored.
                Signal::SIGHUP => self.hang_up_stops && !Inherited::get().ignores(signal),
                _ => STOPPING.contains(&signal),
            };
            let from_terminal = info.ssi_code == libc::SI_KERNEL && OF_TERMINAL.contains(&signal);
            let patience = if STOPPING.contains(&signal) { GROUP_DELAY } else { Duration::ZERO };
            let to_group = witness.take(signal, patience) || from_terminal;
            return Some(Received { signal, stopping, to_group, sender: info.ssi_pid });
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
        self.witness = Mutex::default();
        while self.next().is_some() {}
        self.original_mask.thread_set_mask().ok();
    }
}
