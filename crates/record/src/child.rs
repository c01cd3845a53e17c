//! Starts the command in two steps, so that an engine can take hold of it before its first instruction.
#![allow(unsafe_code)]

use crate::inherited::Inherited;
use crate::signals::{Received, Signals};
use crate::{Error, proc};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::time::TimeValLike;
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp};
use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// How long a command gets to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// `timeout` and its like signal a process and then its group. Two signals this close are one request.
const ECHO: Duration = Duration::from_millis(500);

static FIRST_USAGE: OnceLock<CommandUsage> = OnceLock::new();

/// What a command used, with the descendants that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct CommandUsage {
    /// From its exec to its exit. A recording lasts longer, by the time that its engine takes to start and stop.
    pub wall: Duration,
    /// User and system time.
    pub cpu: Duration,
    /// The most resident memory of any one process.
    pub peak_bytes: u64,
}

impl CommandUsage {
    /// That of the first command that this process has run to its end. `getrusage` would count Calor's helpers too.
    pub fn of_first() -> Option<Self> {
        FIRST_USAGE.get().copied()
    }

    fn new(wall: Duration, counted: &libc::rusage) -> Self {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let cpu = time(counted.ru_utime) + time(counted.ru_stime);
        Self { wall, cpu, peak_bytes: counted.ru_maxrss as u64 * 1024 }
    }
}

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
    /// A signal that comes while the command is being started must wait to be passed on.
    _signals: &'a Signals,
    descriptor_limit: (u64, u64),
    /// One that the command gets in the place of Calor's own.
    pub variable: Option<(OsString, OsString)>,
    /// More of those.
    pub variables: Vec<(OsString, OsString)>,
    /// One of Calor's own that the command does not get.
    pub withheld_variable: Option<&'a str>,
}

impl<'a> Inheritance<'a> {
    /// Takes note of it, and allows Calor itself all the descriptors that it may have until this is dropped.
    pub fn new(signals: &'a Signals) -> nix::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
        Ok(Self {
            _signals: signals,
            descriptor_limit: (soft, hard),
            variable: None,
            variables: Vec::new(),
            withheld_variable: None,
        })
    }

    /// The command's environment, as `NAME=VALUE`, in the order of Calor's own.
    fn environment(&self) -> Vec<OsString> {
        let mut variables: Vec<_> = std::env::vars_os().collect();
        variables.retain(|(name, _)| self.withheld_variable.is_none_or(|withheld| name != withheld));
        for (name, value) in self.variable.iter().chain(&self.variables) {
            match variables.iter_mut().rfind(|(known, _)| known == name) {
                Some((_, old)) => old.clone_from(value),
                None => variables.push((name.clone(), value.clone())),
            }
        }
        variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
    }
}

impl Drop for Inheritance<'_> {
    fn drop(&mut self) {
        setrlimit(Resource::RLIMIT_NOFILE, self.descriptor_limit.0, self.descriptor_limit.1).ok();
    }
}

impl Held {
    pub fn fork(command: &[OsString], inheritance: &Inheritance<'_>) -> Result<Self, Error> {
        let (variables, inherited) = (inheritance.environment(), Inherited::get());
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
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the new process allocates nothing and takes no lock before it execs or exits.
        if let ForkResult::Parent { child: pid } = unsafe { fork() }? {
            let child = Child {
                pid,
                status: None,
                released_at: None,
                interrupted_at: None,
                asked_to_stop_at: None,
                unwanted: false,
            };
            return Ok(Self { child: Some(child), name, go, failure });
        }
        drop(go);
        if wait.read_exact(&mut [0]).is_ok() {
            let (soft, hard) = inheritance.descriptor_limit;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard).ok();
            // SAFETY: this process has one thread, and execs or exits next. `argv` and `envp` are
            // null-terminated lists of strings that outlive the call.
            unsafe {
                inherited.restore();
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
        if let Some(child) = &mut self.child {
            child.released_at = Some(Instant::now());
        }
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
            child.kill();
        }
    }
}

/// The running command. It is terminated if it is dropped, so that no error leaves it running unrecorded.
pub(crate) struct Child {
    pid: Pid,
    status: Option<i32>,
    /// When it was let go to exec.
    released_at: Option<Instant>,
    /// When it was last sent SIGINT, and SIGTERM.
    interrupted_at: Option<Instant>,
    asked_to_stop_at: Option<Instant>,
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

    /// Looks whether it has ended.
    pub fn poll(&mut self) {
        if self.status.is_none()
            && has_ended(self.pid)
            && let Some((raw, counted)) = wait(self.pid.as_raw(), libc::WNOHANG)
        {
            self.note(raw);
            if let Some(start) = self.released_at {
                FIRST_USAGE.get_or_init(|| CommandUsage::new(start.elapsed(), &counted));
            }
        }
    }

    /// Lets the command decide what a signal to Calor means. There are two ways to insist on an end: a second
    /// SIGTERM, and a SIGINT that the command cannot hear because a script has started Calor with `&`.
    pub fn pass_on(&mut self, received: Received) {
        let Received { signal, to_group, sender, .. } = received;
        // Without Calor, a command that makes a group of its own, as `timeout` does, would have led this one.
        let has_had_it = to_group && getpgid(Some(self.pid)) == Ok(getpgrp());
        // A signal from the command is for its parent or its group.
        if has_had_it || sender == self.pid() || self.status.is_some() {
            return;
        } else if signal == Signal::SIGINT && Inherited::get().ignores(signal) && self.ignores(signal) {
            return self.give_up();
        }
        let last = match signal {
            Signal::SIGINT => &mut self.interrupted_at,
            Signal::SIGTERM => &mut self.asked_to_stop_at,
            _ => &mut None,
        };
        if last.is_some_and(|last| last.elapsed() < ECHO) {
            return;
        } else if last.replace(Instant::now()).is_some() && signal == Signal::SIGTERM {
            return self.give_up();
        }
        kill(self.pid, signal).ok();
    }

    fn ignores(&self, signal: Signal) -> bool {
        let mask = proc::status_field(self.pid(), "SigIgn").and_then(|it| u64::from_str_radix(&it, 16).ok());
        mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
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
        // One that is stopped hears nothing until it goes on.
        kill(self.pid, Signal::SIGCONT).ok();
        self.wait_for_end();
        if self.status.is_none() {
            self.kill();
        }
        true
    }

    fn kill(&mut self) {
        kill(self.pid, Signal::SIGKILL).ok();
        // A traced process may stop once more on its way out, and is then left to the kernel.
        self.wait_for_end();
        self.status.get_or_insert(128 + Signal::SIGKILL as i32);
    }

    fn wait_for_end(&mut self) {
        let start = Instant::now();
        while self.status.is_none() && start.elapsed() < GRACE {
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
pub(crate) fn wait(pid: i32, flags: i32) -> Option<(i32, libc::rusage)> {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and it and `status` are valid places for the results.
    unsafe {
        let mut counted: libc::rusage = std::mem::zeroed();
        let found = libc::wait4(pid, &mut status, flags, &mut counted);
        (found > 0).then_some((status, counted))
    }
}
