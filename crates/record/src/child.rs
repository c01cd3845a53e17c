//! Starts the command in two steps, so that an engine can take hold of it before its first instruction.
#![allow(unsafe_code)]

use crate::Error;
use crate::signals::{Received, Signals};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::time::TimeValLike;
use nix::unistd::{ForkResult, Pid, fork};
use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

/// How long a command gets to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// `timeout` and its like signal a process and then its group. Two signals this close are one request.
const ECHO: Duration = Duration::from_millis(500);

/// A process that waits to become the command. It is killed if it is dropped.
pub(crate) struct Held {
    child: Option<Child>,
    name: String,
    go: PipeWriter,
    /// Closes on a successful exec, and otherwise carries the error number.
    failure: PipeReader,
}

/// What the command must inherit from Calor's caller, not from Calor.
pub(crate) struct Inheritance<'a> {
    signals: &'a Signals,
    descriptor_limit: (u64, u64),
    /// One that the command gets in the place of Calor's own.
    pub variable: Option<(OsString, OsString)>,
}

impl<'a> Inheritance<'a> {
    /// Takes note of it, and allows Calor itself all the descriptors that it may have until this is dropped.
    pub fn new(signals: &'a Signals) -> nix::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
        Ok(Self { signals, descriptor_limit: (soft, hard), variable: None })
    }
}

impl Drop for Inheritance<'_> {
    fn drop(&mut self) {
        setrlimit(Resource::RLIMIT_NOFILE, self.descriptor_limit.0, self.descriptor_limit.1).ok();
    }
}

impl Held {
    pub fn fork(command: &[OsString], inheritance: &Inheritance<'_>) -> Result<Self, Error> {
        let is_kept =
            |(name, _): &(OsString, _)| inheritance.variable.as_ref().is_none_or(|(other, _)| other != name);
        let variables = std::env::vars_os().filter(is_kept).chain(inheritance.variable.clone());
        let variables: Vec<_> = variables.map(|(name, value)| [name, value].join("=".as_ref())).collect();
        let [words, variables] = [command, &variables].map(|texts| {
            texts
                .iter()
                .map(|text| CString::new(text.as_bytes()).map_err(io::Error::from))
                .collect::<Result<Vec<_>, _>>()
        });
        let (words, variables) = (words?, variables?);
        let name =
            command.first().ok_or(io::Error::other("the command is empty"))?.to_string_lossy().into_owned();
        let [argv, envp] = [&words, &variables]
            .map(|texts| Vec::from_iter(texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()])));
        let ((mut wait, go), (failure, mut report)) = (io::pipe()?, io::pipe()?);

        // SAFETY: setting a default disposition involves no handler. Where SIGCHLD is ignored the kernel
        // would discard the command's status.
        let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the new process allocates nothing and takes no lock before it execs or exits.
        if let ForkResult::Parent { child: pid } = unsafe { fork() }? {
            let child = Some(Child { pid, status: None, asked_to_stop: None, unwanted: false });
            return Ok(Self { child, name, go, failure });
        }
        drop(go);
        if wait.read_exact(&mut [0]).is_ok() {
            let (soft, hard) = inheritance.descriptor_limit;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard).ok();
            // SAFETY: these restore dispositions (Rust's runtime ignores SIGPIPE), and `argv` and `envp` are
            // null-terminated lists of strings that outlive the call.
            unsafe {
                signal(Signal::SIGPIPE, SigHandler::SigDfl).ok();
                signal(Signal::SIGCHLD, on_child).ok();
                inheritance.signals.original_mask.thread_set_mask().ok();
                libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
            }
            report.write_all(&nix::Error::last_raw().to_ne_bytes()).ok();
        }
        // SAFETY: `_exit` runs none of the parent's destructors.
        unsafe { libc::_exit(127) }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().map_or(0, Child::pid)
    }

    /// Lets it exec, and waits to hear that it has.
    pub fn release(mut self) -> Result<Child, Error> {
        self.go.write_all(&[0])?;
        let mut number = [0; 4];
        let failed = self.failure.read_exact(&mut number).is_ok();
        self.child.take_if(|_| !failed).ok_or_else(|| Error::Launch {
            command: self.name.clone(),
            cause: io::Error::from_raw_os_error(i32::from_ne_bytes(number)),
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            kill(child.pid, Signal::SIGKILL).ok();
            // A traced process stops once more on its way out, and is then left to the kernel.
            wait(child.pid.as_raw(), 0);
        }
    }
}

/// The running command.
pub(crate) struct Child {
    pid: Pid,
    status: Option<i32>,
    asked_to_stop: Option<Instant>,
    unwanted: bool,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Its status as a shell gives it, once it is known to have ended.
    pub fn status(&self) -> Option<i32> {
        self.status
    }

    /// Takes note of a status from `waitpid`.
    pub fn note(&mut self, raw: i32) {
        if libc::WIFEXITED(raw) {
            self.status = Some(libc::WEXITSTATUS(raw));
        } else if libc::WIFSIGNALED(raw) {
            self.status = Some(128 + libc::WTERMSIG(raw));
        }
    }

    /// Looks whether it has ended. Not while it is traced: this would swallow its stops.
    pub fn poll(&mut self) {
        if self.status.is_none()
            && let Some((_, raw)) = wait(self.pid.as_raw(), libc::WNOHANG)
        {
            self.note(raw);
        }
    }

    /// Lets the command decide what a signal means, unless it cannot hear it or has been asked before.
    pub fn pass_on(&mut self, received: Received) {
        if received.from_terminal {
            return;
        }
        match self.asked_to_stop.filter(|_| received.stopping) {
            _ if received.stopping && received.ignored => self.give_up(),
            Some(first) if first.elapsed() > ECHO => self.give_up(),
            None if self.status.is_none() => {
                self.asked_to_stop = self.asked_to_stop.or(received.stopping.then(Instant::now));
                kill(self.pid, received.signal).ok();
            }
            _ => {}
        }
    }

    /// Marks it as one that is not to be waited for.
    pub fn give_up(&mut self) {
        self.unwanted = true;
    }

    pub fn is_unwanted(&self) -> bool {
        self.unwanted
    }

    /// Ends it, gently at first. False if it had ended already.
    pub fn terminate(&mut self) -> bool {
        self.poll();
        if self.status.is_some() {
            return false;
        }
        kill(self.pid, Signal::SIGTERM).ok();
        let start = Instant::now();
        while self.status.is_none() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(2));
            self.poll();
        }
        if self.status.is_none() {
            kill(self.pid, Signal::SIGKILL).ok();
            wait(self.pid.as_raw(), 0);
        }
        true
    }
}

/// Waits for a command that is no longer recorded, and returns its status if it ended by itself.
pub(crate) fn wait_out(child: &mut Child, signals: &Signals) -> Option<i32> {
    while child.status().is_none() && !child.is_unwanted() {
        poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], 100u8).ok();
        std::iter::from_fn(|| signals.next()).for_each(|received| child.pass_on(received));
        child.poll();
    }
    child.status()
}

/// The user and system time of the children that have been waited for, and of theirs. It does not start at
/// zero if Calor was exec'd by a shell.
pub(crate) fn reaped_cpu_ns() -> [u64; 2] {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or([0; 2], |usage| {
        [usage.user_time(), usage.system_time()].map(|time| time.num_nanoseconds() as u64)
    })
}

/// `waitpid` with the raw status, which unlike nix's can hold a real-time signal.
pub(crate) fn wait(pid: i32, flags: i32) -> Option<(u32, i32)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    let found = unsafe { libc::waitpid(pid, &mut status, flags) };
    (found > 0).then_some((found as u32, status))
}
