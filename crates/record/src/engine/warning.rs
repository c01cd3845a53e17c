//! What the engines have to tell the user.

use calor_profile::Warning;
use calor_target::perf_access::NewThreadsLeftOut;
use std::fmt;

/// A way in which an engine does less than it was asked to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineWarning {
    /// Perf events are refused, so the ptrace engine stands in.
    FellBackToPtrace {
        /// Why they are refused, and what would allow them.
        refusal: String,
    },
    /// Without root, a cgroup is recorded by attaching to its members.
    PresentMembersOnly,
    /// The kernel is too old to follow new threads but not new processes.
    NewThreadsLeftOut,
    /// The frequency is above `kernel.perf_event_max_sample_rate`.
    FrequencyCapped {
        /// The frequency that was asked for.
        wanted: u64,
        /// The one that is used.
        allowed: u64,
    },
    /// A clock's period is shorter than the kernel's timer allows.
    PeriodRaised {
        /// The nanoseconds that were asked for.
        wanted: u64,
        /// Those that are used.
        allowed: u64,
    },
    /// The frequency is above what stopping threads can reach.
    PtraceFrequencyCapped {
        /// The frequency that is used.
        allowed: u64,
    },
    /// A precise event is sampled without precision, since its stacks are unwound.
    PrecisionDropped {
        /// The event's name.
        event: String,
    },
    /// This user may sample tracepoints, but not read their fields.
    NoTracepointFields,
    /// Rings of the size that was asked for do not fit the limit on locked memory.
    SmallerRings {
        /// The pages that were asked for.
        wanted: usize,
        /// Those that fit.
        pages: usize,
    },
    /// The rings are too small for full stack copies at the chosen rate.
    ShorterCopies {
        /// The size of each copy.
        bytes: u32,
        /// Whether the user chose the rings' size. Otherwise the limit on locked memory did.
        is_size_chosen: bool,
    },
    /// The rings are too small for full stack copies at the default rate.
    LowerDefaultRate {
        /// The frequency that is used.
        frequency: u64,
        /// Whether the user chose the rings' size. Otherwise the limit on locked memory did.
        is_size_chosen: bool,
    },
    /// The engine lowered its rate for a while, to keep up.
    RateLowered {
        /// The lowest frequency that it used.
        frequency: u64,
    },
    /// The engine lowered its rate while the program left it no CPU.
    MachineFull {
        /// The frequency that it used.
        frequency: u64,
    },
    /// The ring for context switches overflowed.
    LostSwitches,
    /// The ptrace engine may not stop some of the threads.
    UntraceableThreads,
    /// The ptrace engine got too little of a CPU to stop the threads.
    SamplerStarved,
    /// The ptrace engine cannot see the kernel wake a thread, which was done very often.
    HiddenWakings,
    /// The ptrace engine did not stop a thread, since a signal could then have cut another's write short.
    StalledWrite,
    /// The ptrace engine often got a CPU too late to stop a thread that had just woken.
    StartsOfTurnsMissed,
}

impl Warning for EngineWarning {}

impl fmt::Display for EngineWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more_room =
            |is_size_chosen| if is_size_chosen { "Larger buffers" } else { "A higher `ulimit -l`" };
        match self {
            Self::FellBackToPtrace { refusal } => {
                write!(out, "Sampling with ptrace, which slows the program more: {refusal}.")
            }
            Self::PresentMembersOnly => out.write_str(
                "Recording the cgroup's present processes and what they start. Only root sees those that join later.",
            ),
            Self::NewThreadsLeftOut => NewThreadsLeftOut.fmt(out),
            Self::FrequencyCapped { wanted, allowed } => {
                write!(out, "Sampling at {allowed} Hz, not {wanted}: that is kernel.perf_event_max_sample_rate.")
            }
            Self::PeriodRaised { wanted, allowed } => {
                write!(out, "Sampling the clock every {allowed} ns, not {wanted}: the kernel does no more.")
            }
            Self::PtraceFrequencyCapped { allowed } => {
                write!(out, "Sampling at {allowed} Hz, the most that ptrace can do.")
            }
            Self::PrecisionDropped { event } => write!(
                out,
                "{event} is sampled without precision, because a precise sample's registers and stack are of \
                 different instants, and would give false callers. Stacks by frame pointers, or none, keep the \
                 precision."
            ),
            Self::NoTracepointFields => out.write_str(
                "Tracepoints are sampled without their fields, which need root, or kernel.perf_event_paranoid of -1.",
            ),
            Self::SmallerRings { wanted, pages } => {
                write!(out, "The buffers have {pages} pages, not {wanted}: no more fit within `ulimit -l`.")
            }
            Self::ShorterCopies { bytes, is_size_chosen } => write!(
                out,
                "The buffers leave room to copy only {} KB of each stack, so more stacks may be cut. {} or a lower \
                 frequency would give more.",
                bytes >> 10,
                more_room(*is_size_chosen)
            ),
            Self::LowerDefaultRate { frequency, is_size_chosen } => write!(
                out,
                "Sampling at {frequency} Hz, so that whole stacks fit the buffers. {} would allow more.",
                more_room(*is_size_chosen)
            ),
            Self::RateLowered { frequency } => write!(
                out,
                "For a while Calor sampled at {frequency} Hz, so as not to lose samples. Each of those weighs more."
            ),
            Self::MachineFull { frequency } => write!(
                out,
                "While the program kept every CPU busy, Calor sampled at {frequency} Hz, to slow it less. Each of \
                 those samples weighs more."
            ),
            Self::LostSwitches => {
                out.write_str("Records of context switches were lost, so the waiting time is too low.")
            }
            Self::UntraceableThreads => out.write_str(
                "Some threads could not be sampled without perf events, because they are privileged or have a \
                 debugger. Their time is shown as unsampled.",
            ),
            Self::StartsOfTurnsMissed => out.write_str(
                "The CPUs were crowded, so Calor often came too late to threads that run briefly. What they do in the first \
                 0.1 ms after waking can have too small a share. Allow perf events, or record on a quieter machine.",
            ),
            Self::HiddenWakings => out.write_str(
                "Some threads run for under 0.15 ms at a time. The kernel's time for waking them can be a tenth of theirs or \
                 much more, and what is not shown as unsampled is spread over their functions. Perf events show it apart.",
            ),
            Self::StalledWrite => out.write_str(
                "A thread was not sampled while another was stuck in a large write, which a stop could have cut short. \
                 Its time is shown as unsampled. Allow perf events, or have the reader take the data.",
            ),
            Self::SamplerStarved => out.write_str(
                "The machine was so busy that Calor had to wait for a CPU to stop the threads, so some of their time is \
                 unsampled. Allow perf events, which sample in the kernel, or run fewer threads.",
            ),
        }
    }
}
