//! The far end of a link over ssh. It runs a job, and ends it when the near end says so or falls silent.
//!
//! Without a terminal, sshd neither passes on Ctrl-C nor ends a command whose connection is gone. So standard
//! input carries the job as a line of JSON, and then a byte for each heartbeat and each interrupt.

use crate::interrupts::POLL_INTERVAL;
use crate::ssh::{INTERRUPT, STATUS_FILE};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The first signal is passed on to the command, and the second terminates it. Then the recorder has time to
/// finish its file.
const SHUTDOWN_STEPS: [(Signal, Duration); 2] =
    [(Signal::SIGTERM, Duration::from_secs(3)), (Signal::SIGTERM, Duration::from_secs(300))];
/// `timeout` and its like signal a process and then its group. Two interrupts this close are one.
const SAME_INTERRUPT: Duration = Duration::from_millis(500);
/// The most that a pipe holds, unless root has allowed more.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// Runs the job on standard input with this very program, and returns its status.
pub fn serve() -> io::Result<u8> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let (arguments, folder, timeout_ms): (Vec<String>, PathBuf, u64) = serde_json::from_str(&line)?;
    let status_file = folder.join(STATUS_FILE);
    std::fs::write(&status_file, "lost")?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(arguments)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let has_ended = Arc::new(AtomicBool::new(false));
    let relays = [
        child.stdout.take().map(|pipe| relay(pipe.into(), io::stdout(), has_ended.clone())),
        child.stderr.take().map(|pipe| relay(pipe.into(), io::stderr(), has_ended.clone())),
    ];
    let (sender, received) = mpsc::channel();
    thread::spawn(move || {
        for byte in io::stdin().lock().bytes().map_while(Result::ok) {
            if sender.send(byte).is_err() {
                break;
            }
        }
    });

    let (mut last_heartbeat, mut interrupted_at) = (Instant::now(), None::<Instant>);
    while last_heartbeat.elapsed() < Duration::from_millis(timeout_ms) {
        let status = child.try_wait()?;
        has_ended.store(status.is_some(), Ordering::Relaxed);
        if let Some(status) = status.filter(|_| relays.iter().flatten().all(JoinHandle::is_finished)) {
            // The near end reads this only if ssh's own status is in doubt.
            std::fs::write(&status_file, shell_status(status).to_string()).ok();
            return Ok(shell_status(status));
        }
        match received.recv_timeout(POLL_INTERVAL) {
            Ok(INTERRUPT) if status.is_none() => match interrupted_at.replace(Instant::now()) {
                None => kill(pid(&child), Signal::SIGINT)?,
                // The user has no other way to reach a command that goes on after SIGINT.
                Some(last) if last.elapsed() > SAME_INTERRUPT => kill(pid(&child), Signal::SIGTERM)?,
                Some(_) => {}
            },
            Ok(_) => last_heartbeat = Instant::now(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    shut_down(&mut child).map(|()| u8::MAX)
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Ends the recorder and all that it has started.
fn shut_down(child: &mut Child) -> io::Result<()> {
    if child.try_wait()?.is_some() {
        return Ok(());
    }
    for (signal, time) in SHUTDOWN_STEPS {
        let start = Instant::now();
        if child.try_wait()?.is_none() {
            kill(pid(child), signal)?;
        }
        while child.try_wait()?.is_none() && start.elapsed() < time {
            thread::sleep(POLL_INTERVAL);
        }
    }
    killpg(pid(child), Signal::SIGKILL).ok();
    Ok(())
}

/// Copies a pipe until the job has ended and what it wrote is out. Had the job our own output, a daemon that it
/// leaves behind would keep ssh waiting.
fn relay(pipe: OwnedFd, mut out: impl Write + Send + 'static, has_ended: Arc<AtomicBool>) -> JoinHandle<()> {
    thread::spawn(move || {
        let (mut pipe, mut buffer) = (File::from(pipe), vec![0; MAX_PIPE_BYTES]);
        loop {
            let is_last = has_ended.load(Ordering::Relaxed);
            let timeout = if is_last { PollTimeout::ZERO } else { PollTimeout::from(20u8) };
            if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1) {
                let Ok(length @ 1..) = pipe.read(&mut buffer) else { return };
                // With the link gone, the job must still be able to write.
                out.write_all(&buffer[..length]).and_then(|()| out.flush()).ok();
            }
            if is_last {
                return;
            }
        }
    })
}
