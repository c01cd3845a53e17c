//! Why a recording could not start. Each message names the cause and, where there is one, the cure.

use std::io;
use std::path::PathBuf;

/// Why a recording could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The target cannot be launched, found or looked at.
    #[error(transparent)]
    Target(#[from] calor_target::Error),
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
    /// The output cannot be written.
    #[error("cannot write {}: {cause}", .path.display())]
    Output {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The kernel does not allow tracing.
    #[error("ptrace is refused ({0}); check kernel.yama.ptrace_scope and the container's seccomp profile")]
    NoPtrace(io::Error),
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
