//! Why a target cannot be launched, found or looked at.

use std::time::Duration;
use std::{fmt, io};

/// Why a target cannot be launched, found or looked at.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not be run.
    #[error("cannot run {command}: {}", launch_failure(.cause))]
    Launch {
        /// The command's first word.
        command: String,
        /// The error of `execvp`.
        cause: io::Error,
    },
    /// No process or thread has this id.
    #[error("there is no process with the id {0}")]
    NoProcess(u32),
    /// No process of that name started in time.
    #[error("no process named {name} that this user may profile started within {} s", .waited.as_secs())]
    NoApp {
        /// The name that was looked for.
        name: String,
        /// How long Calor waited.
        waited: Duration,
    },
    /// The kernel keeps no perf events for this control group.
    #[error(
        "the cgroup {0} has no perf_event controller; enabling any controller at the hierarchy's root gives it one, as `echo +pids >cgroup.subtree_control` does"
    )]
    NoController(String),
    /// No control group has this name.
    #[error("there is no cgroup {name} in {hierarchy}")]
    NoCgroup {
        /// The name that was looked for.
        name: String,
        /// Where it was looked for.
        hierarchy: String,
    },
    /// One of the target's CPUs is not online.
    #[error("there is no CPU {cpu} online")]
    NoCpu {
        /// The missing CPU.
        cpu: u32,
        /// The highest CPU that is online.
        last: u32,
    },
    /// This user may not look at other users' processes.
    #[error(
        "looking at the whole system or a cgroup needs perf events, and root or kernel.perf_event_paranoid of 0 or less"
    )]
    SystemWide,
    /// This user may not look at the process.
    #[error("not allowed to attach to process {0}; run as its user or as root, or launch it under Calor")]
    Forbidden(u32),
    /// The kernel gives this user no perf events.
    #[error("{0}")]
    Refused(PerfRefusal),
    /// Not even the smallest ring buffers fit.
    #[error(
        "no room for the sample buffers within the limit on locked memory; raise `ulimit -l` or \
         kernel.perf_event_mlock_kb, or stop this user's other profilers"
    )]
    LockedMemory,
    /// The target has too many threads for the file descriptors that are allowed.
    #[error(
        "this needs {needed} file descriptors, and the hard limit is {limit}; raise it with `ulimit -Hn`"
    )]
    Descriptors {
        /// About how many it takes.
        needed: usize,
        /// The hard limit.
        limit: u64,
    },
    /// A system call failed unexpectedly.
    #[error(transparent)]
    System(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(cause: nix::Error) -> Self {
        Self::System(cause.into())
    }
}

impl From<PerfRefusal> for Error {
    fn from(refusal: PerfRefusal) -> Self {
        Self::Refused(refusal)
    }
}

fn launch_failure(cause: &io::Error) -> String {
    if cause.kind() == io::ErrorKind::NotFound { "command not found".into() } else { cause.to_string() }
}

/// The kernel gives this user no perf events at all.
#[derive(Debug, thiserror::Error)]
#[error("perf events are refused ({cause}); {reason}")]
pub struct PerfRefusal {
    /// The error of `perf_event_open`.
    pub cause: io::Error,
    /// What most likely stands in the way.
    pub reason: RefusalReason,
}

/// What keeps a user from perf events. It is displayed as the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    /// `kernel.perf_event_paranoid` is above 2.
    Paranoid,
    /// A seccomp filter, as in a container.
    Seccomp,
    /// The kernel was built without them.
    NotBuilt,
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Paranoid => "`sysctl kernel.perf_event_paranoid=2` would allow them",
            Self::Seccomp => {
                "a seccomp profile that permits perf_event_open (in Docker, --cap-add PERFMON) would allow them"
            }
            Self::NotBuilt => "a kernel with CONFIG_PERF_EVENTS would have them",
        })
    }
}
