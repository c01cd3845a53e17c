//! Starts the command in two steps, so that an engine can take hold of it before its first instruction.
#![allow(unsafe_code)]

use crate::inherited::Inherited;
use crate::{Child, Error};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, fork};
use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

/// Starts commands with the environment, the signals and the limits that they would have had without Calor.
///
/// Only a [`Supervisor`](crate::Supervisor) has one, so a signal that comes during a launch waits to be passed on.
pub struct Launcher {
    /// The limits on file descriptors that Calor was started with.
    soft_limit: u64,
    hard_limit: u64,
    variables: Vec<(OsString, OsString)>,
    withheld: Vec<OsString>,
    forked_ahead: Mutex<Option<SuspendedChild>>,
}

impl Launcher {
    /// Allows Calor itself all the file descriptors that it may have, until this is dropped.
    pub(crate) fn new() -> nix::Result<Self> {
        let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).ok();
        Ok(Self {
            soft_limit,
            hard_limit,
            variables: Vec::new(),
            withheld: Vec::new(),
            forked_ahead: Mutex::default(),
        })
    }

    /// Gives the command this variable, in the place of Calor's own of that name.
    pub fn set_variable(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// The value that the command would get for a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.variables.iter().rfind(|(known, _)| known == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// Keeps one of Calor's own variables from the command.
    pub fn withhold_variable(&mut self, name: impl Into<OsString>) {
        self.withheld.push(name.into());
    }

    /// The command's environment, as `NAME=VALUE`, in the order of Calor's own.
    fn environment(&self) -> Vec<OsString> {
        let mut variables: Vec<_> = std::env::vars_os().collect();
        variables.retain(|(name, _)| !self.withheld.contains(name));
        for (name, value) in &self.variables {
            match variables.iter_mut().rfind(|(known, _)| known == name) {
                Some((_, old)) => old.clone_from(value),
                None => variables.push((name.clone(), value.clone())),
            }
        }
        variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
    }

    /// Makes now the process that the next [`fork`](Self::fork) returns, so that two engines can take hold of it.
    /// Returns its id.
    pub fn fork_ahead(&mut self, command: &[OsString]) -> Result<u32, Error> {
        let child = self.fork(command)?;
        let pid = child.pid();
        self.forked_ahead = Mutex::new(Some(child));
        Ok(pid)
    }

    /// Makes the process that is to become `command`. It waits for [`SuspendedChild::release`].
    pub fn fork(&self, command: &[OsString]) -> Result<SuspendedChild, Error> {
        if let Some(child) = self.forked_ahead.lock().ok().and_then(|mut ahead| ahead.take()) {
            return Ok(child);
        }
        let program = command.first().ok_or(io::Error::other("the command is empty"))?;
        let program = program.to_string_lossy().into_owned();
        let (words, variables) = (c_strings(command)?, c_strings(&self.environment())?);
        let (argv, envp) = (pointers(&words), pointers(&variables));
        let inherited = Inherited::get();
        let (mut wait_for_release, release) = io::pipe()?;
        let (exec_failure, mut report_failure) = io::pipe()?;

        // SAFETY: setting a default disposition involves no handler. Where SIGCHLD is ignored the kernel
        // would discard the command's status.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the new process allocates nothing and takes no lock before it execs or exits.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(SuspendedChild { child: Some(Child::new(child)), program, release, exec_failure });
        }
        drop(release);
        if wait_for_release.read_exact(&mut [0]).is_ok() {
            setrlimit(Resource::RLIMIT_NOFILE, self.soft_limit, self.hard_limit).ok();
            // SAFETY: this process has one thread, and execs or exits next. `argv` and `envp` are
            // null-terminated lists of strings that outlive the call.
            unsafe {
                inherited.restore();
                libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
            }
            report_failure.write_all(&nix::Error::last_raw().to_ne_bytes()).ok();
        }
        // SAFETY: `_exit` runs none of the parent's destructors.
        unsafe { libc::_exit(127) }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        setrlimit(Resource::RLIMIT_NOFILE, self.soft_limit, self.hard_limit).ok();
    }
}

fn c_strings(texts: &[OsString]) -> io::Result<Vec<CString>> {
    texts.iter().map(|text| Ok(CString::new(text.as_bytes())?)).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// A process that waits to become the command. It is killed if it is dropped.
pub struct SuspendedChild {
    /// `None` once it has been released.
    child: Option<Child>,
    program: String,
    release: PipeWriter,
    /// Closes on a successful exec, and otherwise carries the error number.
    exec_failure: PipeReader,
}

impl SuspendedChild {
    /// The id that the command will have.
    pub fn pid(&self) -> u32 {
        self.child.as_ref().map_or(0, Child::pid)
    }

    /// Lets it exec, and waits to hear that it has.
    pub fn release(mut self) -> Result<Child, Error> {
        if let Some(child) = &mut self.child {
            child.note_release();
        }
        self.release.write_all(&[0])?;
        let mut errno = [0; 4];
        if self.exec_failure.read_exact(&mut errno).is_err()
            && let Some(child) = self.child.take()
        {
            return Ok(child);
        }
        let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        Err(Error::Launch { command: self.program.clone(), cause })
    }
}

impl Drop for SuspendedChild {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill();
        }
    }
}
