//! Runs a process with its output hidden, and notices the signals that ask `calor compare` to stop.

use calor_profile::printable;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

/// How much of the end of a command's output is kept, to be shown if it fails.
const KEPT_BYTES: usize = 8 << 10;
const POLL_EVERY: Duration = Duration::from_millis(10);
/// A daemon that the command leaves behind holds its output open, and is not waited for longer than this.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(100);

/// The signal that has asked for an end, if any.
pub struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    /// A signal that Calor was started with ignored stays so, for the commands too.
    pub fn watch() -> io::Result<Self> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
        let received = Arc::new(AtomicUsize::new(0));
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
            if ignored & 1 << (signal as i32 - 1) == 0 {
                signal_hook::flag::register_usize(signal as i32, received.clone(), signal as usize)?;
            }
        }
        Ok(Self(received))
    }

    pub fn signal(&self) -> Option<Signal> {
        Signal::try_from(self.0.load(Ordering::Relaxed) as i32).ok()
    }
}

/// A process that has ended.
pub struct Ended {
    pub status: ExitStatus,
    /// The end of what it wrote to standard output and standard error.
    output: Vec<u8>,
}

impl Ended {
    /// Shows its output on standard error.
    pub fn show_output(&self) {
        for line in String::from_utf8_lossy(&self.output).lines() {
            writeln!(io::stderr(), "{}", printable(&line.replace('\t', "    "))).ok();
        }
    }
}

/// Runs a command with no input until it ends. An interruption is passed on to it as SIGTERM.
pub fn run(mut command: Command, interruption: &Interruption) -> io::Result<Ended> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // It holds this process's copies of the pipe's writing end.
    drop(command);

    let tail = Arc::new(Mutex::new(VecDeque::new()));
    let (closed, on_close) = mpsc::channel::<()>();
    let kept = tail.clone();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
            kept.extend(&buffer[length.saturating_sub(KEPT_BYTES)..length]);
            let excess = kept.len().saturating_sub(KEPT_BYTES);
            kept.drain(..excess);
        }
        drop(closed);
    });

    let mut is_told = false;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if !is_told && interruption.signal().is_some() {
            kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM)?;
            is_told = true;
        }
        std::thread::sleep(POLL_EVERY);
    };
    on_close.recv_timeout(LAST_OUTPUT_TIMEOUT).ok();
    let output = tail.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect();
    Ok(Ended { status, output })
}
