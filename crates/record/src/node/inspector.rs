//! Opens the inspector of a running Node with SIGUSR1, evaluates one expression, and closes it again.
//!
//! The inspector has no login, so it must not stay open. But Node opens it only once its main thread is back
//! from a synchronous call, which may be long after Calor has gone. So the work is done by a process of its
//! own, which stays until the port is closed, whatever becomes of Calor.

use crate::proc::{self, Stat};
use calor_inspector::{Endpoint, evaluate};
use calor_target::ProcessIdentity;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, fork, setsid};
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, PipeWriter, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

/// How long the recording waits to hear that the inspector has been closed again.
const TIMEOUT_MS: u16 = 8000;
/// A Node that has been idle for this long is not going to open its inspector.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
const CLOSE: &str = "process._debugEnd()";

/// Evaluates `expression`, which gives true for success, in an inspector that is open, and leaves it open.
pub(super) fn run(address: SocketAddr, expression: &str) -> Result<(), String> {
    outcome_of(evaluate(&address.to_string().parse()?, expression, None))
}

fn outcome_of(answer: Result<serde_json::Value, calor_inspector::Error>) -> Result<(), String> {
    match answer {
        Ok(value) if value == true => Ok(()),
        Ok(_) => Err("the agent could not start there".into()),
        Err(cause) => Err(cause.to_string()),
    }
}

/// Opens the inspector, which is expected at `wanted`, for `expression` alone. Returns where it was.
pub(super) fn open_for(
    process: ProcessIdentity,
    wanted: SocketAddr,
    expression: &str,
) -> Result<SocketAddr, String> {
    let failed = |cause: io::Error| format!("Calor cannot start a process to open its inspector ({cause})");
    let (mut reader, writer) = io::pipe().map_err(failed)?;
    detach(writer, || {
        open_and_evaluate(process, wanted, expression).map_or_else(|cause| cause, |it| it.to_string())
    })
    .map_err(failed)?;
    if poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], TIMEOUT_MS) != Ok(1) {
        return Err(
            "it has not answered SIGUSR1, as during a synchronous call. If its inspector opens later, a \
                    process that Calor leaves for that purpose closes it at once"
                .into(),
        );
    }
    let mut answer = String::new();
    reader.read_to_string(&mut answer).ok();
    answer.parse().map_err(|_| answer)
}

/// Runs `work` in a process that is no child of Calor's, is in a session of its own, and has none of Calor's
/// descriptors but `answer`, to which it writes the result.
#[allow(unsafe_code)]
fn detach(mut answer: PipeWriter, work: impl FnOnce() -> String) -> io::Result<()> {
    let inherited = fs::read_dir("/proc/self/fd")?.flatten();
    let inherited: Vec<i32> = inherited.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the recording has not started its threads yet, and the others only wait for it, so none holds a
    // lock. The new processes never return, so nothing uses or drops the descriptors that they close.
    unsafe {
        if let ForkResult::Parent { child } = fork()? {
            nix::sys::wait::waitpid(child, None).ok();
            return Ok(());
        }
        setsid().ok();
        if let Ok(ForkResult::Child) = fork() {
            for fd in inherited.into_iter().filter(|&fd| fd != answer.as_raw_fd()) {
                libc::close(fd);
            }
            SigSet::empty().thread_set_mask().ok();
            if let Ok(result) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
                answer.write_all(result.as_bytes()).ok();
            }
        }
        libc::_exit(0)
    }
}

fn open_and_evaluate(
    process: ProcessIdentity,
    wanted: SocketAddr,
    expression: &str,
) -> Result<SocketAddr, String> {
    let pid = process.pid();
    let mut others = listeners(pid);
    process.signal(Signal::SIGUSR1).map_err(|cause| format!("it cannot be signalled ({cause})"))?;
    let (start, mut last_busy) = (Instant::now(), Instant::now());
    while proc::is_running(pid) && last_busy.elapsed() < IDLE_LIMIT {
        // A program can change the address, and its title can hide the options.
        let opened = listeners(pid).difference(&others).copied().min_by_key(|&it| it != wanted);
        if let Some(address) = opened {
            match use_and_close(pid, address, expression) {
                Some(outcome) => return outcome.map(|()| address),
                None => others.insert(address),
            };
        }
        if !is_idle(pid) {
            last_busy = Instant::now();
        }
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
    Err(format!(
        "its inspector did not open; {wanted} may be taken, or the program has its own use for SIGUSR1"
    ))
}

/// `None` if what listens there is no inspector, but a server that the program has just started.
fn use_and_close(pid: u32, address: SocketAddr, expression: &str) -> Option<Result<(), String>> {
    let endpoint: Endpoint = address.to_string().parse().ok()?;
    let is_safe = address.ip().is_loopback();
    let outcome = match evaluate(&endpoint, if is_safe { expression } else { "false" }, Some(CLOSE)) {
        Err(calor_inspector::Error::Connect(_)) => return None,
        _ if !is_safe => {
            Err(format!("its inspector opened on {address}, which is not loopback, and was closed at once"))
        }
        answer => outcome_of(answer),
    };
    // The request is lost if the main thread enters a long synchronous call before it is served.
    let mut asked = Instant::now();
    while listeners(pid).contains(&address) {
        std::thread::sleep(Duration::from_millis(5));
        if asked.elapsed() > Duration::from_secs(1) {
            evaluate(&endpoint, CLOSE, None).ok();
            asked = Instant::now();
        }
    }
    Some(outcome)
}

/// Whether the main thread waits in its event loop, and so has served every signal. `execSync` waits in a loop
/// too, of its own, so a process with children does not count.
fn is_idle(pid: u32) -> bool {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/task/{pid}/{name}"));
    let is_polling = read("wchan").is_ok_and(|function| function.contains("poll"));
    let has_children = || proc::processes().any(|it| Stat::of_process(it).is_some_and(|it| it.parent == pid));
    is_polling && read("children").map_or_else(|_| !has_children(), |children| children.is_empty())
}

/// The TCP addresses that a process listens on.
pub(super) fn listeners(pid: u32) -> BTreeSet<SocketAddr> {
    let Ok(process) = Process::new(pid as i32) else { return BTreeSet::new() };
    let descriptors = process.fd().into_iter().flatten().flatten();
    let own: BTreeSet<_> = descriptors
        .filter_map(|descriptor| match descriptor.target {
            FDTarget::Socket(inode) => Some(inode),
            _ => None,
        })
        .collect();
    let sockets = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
    sockets
        .filter(|socket| socket.state == TcpState::Listen && own.contains(&socket.inode))
        .map(|socket| socket.local_address)
        .collect()
}
