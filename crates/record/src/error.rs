//! Why a recording could not start. Each message names the cause and, where there is one, the remedy.

use crate::system::MIN_ADDRESS_SPACE_MB;
use calor_target::PerfRefusal;
use std::io;

/// Why a recording could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The target cannot be launched, found or looked at.
    #[error(transparent)]
    Target(#[from] calor_target::Error),
    /// The recorder's address space is limited to this many megabytes.
    #[error(
        "`ulimit -v` leaves the recorder {0} MB, and it needs {MIN_ADDRESS_SPACE_MB}. To limit only the command, \
         run it as sh -c 'ulimit -v SIZE; exec COMMAND'"
    )]
    AddressSpace(u64),
    /// An event cannot be sampled.
    #[error("cannot sample {name} ({cause}): {obstacle}")]
    Event {
        /// The event's name.
        name: String,
        /// The error of `perf_event_open`.
        cause: io::Error,
        /// What most likely stands in the way.
        obstacle: EventObstacle,
    },
    /// The ptrace engine cannot do what the config asks for.
    #[error("{0} needs perf events, and cannot be had with ptrace")]
    NeedsPerfEvents(PerfFeature),
    /// Perf events are refused, and this kind of recording traces a program only if the user asks for that.
    #[error("{0}. A recording of a cgroup, or one that is left on, uses ptrace only on request")]
    TracingNotChosen(PerfRefusal),
    /// Perf events are refused, and the ptrace engine cannot stand in.
    #[error("{refusal}. And {cause}")]
    NoEngine {
        /// Why perf events are refused.
        refusal: PerfRefusal,
        /// Why the ptrace engine did not start.
        cause: Box<Error>,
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

/// Why the kernel does not sample an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventObstacle {
    /// This user may not sample it.
    #[error("it needs root, or kernel.perf_event_paranoid of 1 or less")]
    NeedsRoot,
    /// It cannot list the branches that were asked for.
    #[error("listing branches needs a hardware event, and a processor that records branches of those kinds")]
    NoBranches,
    /// It cannot be sampled with the precision that was asked for.
    #[error("this machine lacks the event, or cannot sample it so precisely")]
    NoPrecision,
    /// The machine has no such event.
    #[error(
        "this machine has no such counter; `calor list` shows those that it has, and cpu-clock works everywhere"
    )]
    NoCounter,
    /// The event exists, but gives no samples for this target.
    #[error("it can only be counted, with `calor stat`, or only be sampled for the whole system")]
    CountOnly,
}

/// Something that only the engine on perf events can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PerfFeature {
    /// See [`SamplingConfig::branches`](crate::SamplingConfig::branches).
    #[error("listing branches")]
    Branches,
    /// See [`SamplingConfig::ring_pages`](crate::SamplingConfig::ring_pages).
    #[error("choosing the size of the buffers")]
    RingSize,
    /// See [`SamplingConfig::modifiers`](crate::SamplingConfig::modifiers).
    #[error("sampling only the program or only the kernel")]
    Modifiers,
    /// See [`Target::cpus`](calor_target::Target::cpus).
    #[error("sampling only some CPUs")]
    ChosenCpus,
    /// See [`CallStacks::FramePointers`](crate::CallStacks::FramePointers).
    #[error("following frame pointers")]
    FramePointers,
    /// An event other than a clock, or more than one.
    #[error("sampling anything but cpu-clock or task-clock")]
    OtherEvents,
}
