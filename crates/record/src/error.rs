//! Why a recording could not start. Each message names the cause and, where there is one, the cure.

use std::io;
use std::path::PathBuf;

/// Why a recording could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not be run.
    #[error("cannot run {command}: {}", if .cause.kind() == io::ErrorKind::NotFound { "command not found".into() } else { .cause.to_string() })]
    Launch {
        /// Its name.
        command: String,
        /// What `execvp` said.
        cause: io::Error,
    },
    /// There is no such process.
    #[error("there is no process with the id {0}")]
    NoProcess(u32),
    /// No process of that name came.
    #[error("no process named {name} that this user may profile started within {} s", .waited.as_secs())]
    NoApp {
        /// The name.
        name: String,
        /// How long Calor waited.
        waited: std::time::Duration,
    },
    /// The kernel keeps no perf events for this control group.
    #[error(
        "the cgroup {0} has no perf_event controller; enabling any controller at the hierarchy's root gives it one, as `echo +pids >cgroup.subtree_control` does"
    )]
    NoController(String),
    /// There is no such control group.
    #[error("there is no cgroup {name} in {place}")]
    NoCgroup {
        /// Its name.
        name: String,
        /// Where it was looked for.
        place: String,
    },
    /// There is no such CPU.
    #[error("there is no CPU {cpu} online; -c takes a list of CPUs from 0 to {last}")]
    NoCpu {
        /// Its number.
        cpu: u32,
        /// The highest that would do.
        last: u32,
    },
    /// Other users' work may not be looked at.
    #[error(
        "looking at the whole system or a cgroup (-a, -C, -G) needs perf events, and root or kernel.perf_event_paranoid of 0 or less"
    )]
    SystemWide,
    /// An event cannot be sampled.
    #[error("cannot sample {name} ({cause}): {cure}")]
    Event {
        /// Its name.
        name: String,
        /// What the system said.
        cause: io::Error,
        /// What that most likely means.
        cure: &'static str,
    },
    /// An option is beyond ptrace.
    #[error("{0} needs perf events, and cannot go with --engine ptrace")]
    NeedsPerfEvents(&'static str),
    /// The process may not be looked at.
    #[error("not allowed to attach to process {0}; run as its user or as root, or launch it under Calor")]
    Forbidden(u32),
    /// The output cannot be written.
    #[error("cannot write {}: {cause}", .path.display())]
    Output {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The kernel gives this user no perf events.
    #[error("perf events are refused ({cause}); {cure}")]
    Refused {
        /// What the system said.
        cause: io::Error,
        /// What would allow them.
        cure: String,
    },
    /// The kernel does not allow tracing.
    #[error("ptrace is refused ({0}); check kernel.yama.ptrace_scope and the container's seccomp profile")]
    NoPtrace(io::Error),
    /// Not even the smallest rings fit.
    #[error(
        "no room for the sample buffers within the limit on locked memory; raise `ulimit -l` or \
         kernel.perf_event_mlock_kb, or stop this user's other profilers"
    )]
    LockedMemory,
    /// There are too many threads for the descriptors allowed.
    #[error(
        "this needs {needed} file descriptors, and the hard limit is {limit}; raise it with `ulimit -Hn`, \
         choose fewer events with -e, or record with --engine ptrace"
    )]
    Descriptors {
        /// About how many it takes.
        needed: usize,
        /// The limit.
        limit: u64,
    },
    /// Calor cannot unwind on this processor.
    #[error("recording needs an x86-64 or aarch64 processor")]
    Architecture,
    /// A system call failed unexpectedly.
    #[error(transparent)]
    System(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(cause: nix::Error) -> Self {
        Self::System(cause.into())
    }
}
