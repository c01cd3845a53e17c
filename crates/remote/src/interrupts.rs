//! Ctrl-C must stop the far recorder, and leave Calor and its connection alive to fetch the profile.

use crate::failure;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// How often a wait checks whether it is over.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// While this exists, SIGINT and SIGTERM are noted instead of ending the process.
pub struct Interrupts {
    is_pending: Arc<AtomicBool>,
    is_dropped: Arc<AtomicBool>,
}

impl Interrupts {
    /// Starts to note them.
    pub fn catch() -> io::Result<Self> {
        let interrupts = Self { is_pending: Arc::default(), is_dropped: Arc::default() };
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, interrupts.is_dropped.clone())?;
            flag::register(signal, interrupts.is_pending.clone())?;
        }
        Ok(interrupts)
    }

    /// Whether one has come since the last call.
    pub fn take(&self) -> bool {
        self.is_pending.swap(false, Ordering::Relaxed)
    }

    /// Waits for one, but no longer than `limit`. True if it came.
    pub fn wait(&self, limit: Option<Duration>) -> bool {
        let start = Instant::now();
        while limit.is_none_or(|limit| start.elapsed() < limit) {
            if self.take() {
                return true;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        false
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

/// Asks until there is an answer. Errors count as none, since a device is away while it reboots.
pub(crate) fn wait_for<T>(
    what: &str,
    seconds: u64,
    interrupts: &Interrupts,
    mut ask: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<T> {
    let start = Instant::now();
    loop {
        let cause = match ask() {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => String::new(),
            Err(cause) => format!(" ({cause})"),
        };
        if start.elapsed().as_secs() >= seconds {
            return failure(format!("waited {seconds} s for {what}{cause}"));
        } else if interrupts.wait(Some(Duration::from_millis(400))) {
            return failure(format!("stopped waiting for {what}"));
        }
    }
}

/// Starts a program that Ctrl-C does not reach. It stays in the terminal's process group, where it can still
/// ask for a password.
#[cfg(unix)]
pub(crate) fn spawn_without_sigint(command: &mut Command) -> io::Result<Child> {
    use nix::sys::signal::{SigSet, SigmaskHow, Signal};
    let mask = SigSet::from(Signal::SIGINT).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let child = command.spawn();
    mask.thread_set_mask()?;
    child
}

#[cfg(windows)]
pub(crate) fn spawn_without_sigint(command: &mut Command) -> io::Result<Child> {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    std::os::windows::process::CommandExt::creation_flags(command, CREATE_NEW_PROCESS_GROUP).spawn()
}
