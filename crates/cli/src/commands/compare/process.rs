//! Runs a process with its output hidden.

use super::descendants::descendants;
use crate::stop_signals::StopSignals;
use calor_profile::printable;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

/// How much of the end of a command's output is kept, to be shown if it fails.
const KEPT_BYTES: usize = 8 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a command may take to end after an interruption, before it is killed.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// A daemon that the command leaves behind holds its output open, and is not waited for longer than this.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(100);

/// While SIGCHLD is ignored, as Calor's caller may have left it, the kernel throws away the status of a child.
pub fn keep_statuses_of_children() -> io::Result<()> {
    signal_hook::flag::register(Signal::SIGCHLD as i32, Arc::default()).map(drop)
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

/// Runs a command with no input until it ends, or until an interruption ends it.
pub fn run(mut command: Command, signals: &StopSignals) -> io::Result<Ended> {
    calor_target::inherit_signals(&mut command);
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

    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        } else if signals.received().is_some() {
            break end(&mut child)?;
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    on_close.recv_timeout(LAST_OUTPUT_TIMEOUT).ok();
    let output = tail.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect();
    Ok(Ended { status, output })
}

/// Ends a command and all that it has started, gently at first.
fn end(child: &mut Child) -> io::Result<ExitStatus> {
    let pid = Pid::from_raw(child.id() as i32);
    let mut started = descendants(pid);
    kill(pid, Signal::SIGTERM)?;
    let deadline = Instant::now() + KILL_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            for process in &started {
                process.signal(Signal::SIGTERM).ok();
            }
            return Ok(status);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    started.extend(descendants(pid));
    child.kill()?;
    for process in &started {
        process.signal(Signal::SIGKILL).ok();
    }
    child.wait()
}
