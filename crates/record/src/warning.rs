//! What the user of a recording should know.

use crate::engine::EngineWarning;
use std::fmt;
use std::net::SocketAddr;

/// A warning names this many processes.
const MAX_NAMED: usize = 3;

/// What the user of a recording should know.
#[derive(Clone, Debug)]
pub enum RecordingWarning {
    /// The engine does not sample as it was asked to.
    Engine(EngineWarning),
    /// An attach has found Node, and may neither read its memory nor load the agent.
    NodeWithoutAgent {
        /// Node's process.
        pid: u32,
    },
    /// The agent has been loaded into a running Node, through its inspector.
    NodeAgentLoaded {
        /// Node's process.
        pid: u32,
        /// Where the inspector was opened for that, unless it was open already.
        opened: Option<SocketAddr>,
    },
    /// The agent could not be loaded into a running Node.
    NodeAgentFailed {
        /// Node's process.
        pid: u32,
        /// Why not, as the end of a sentence.
        cause: String,
    },
    /// A .NET process does not log its code.
    DotnetWithoutLog {
        /// The process.
        pid: u32,
    },
    /// This many descendants of an attach's processes were running already, and are not recorded.
    ChildrenLeftOut(usize),
    /// The command has ended, and the recording waits for its descendants.
    WaitingForDescendants,
    /// The sink has failed, and the command runs on unrecorded.
    WaitingUnrecorded,
    /// The profile is complete, and a thread needs its tracer until it has finished a read or a write.
    WaitingForTransfer,
    /// The recording was over before the command was.
    Terminated,
    /// Processes that the command started were still running at the end.
    Survivors {
        /// Each as `NAME (pid N)`.
        processes: Vec<String>,
        /// Whether the recording had waited for them until something else ended it.
        were_awaited: bool,
    },
    /// The kernel has lowered `kernel.perf_event_max_sample_rate` during the recording.
    RateLimitLowered {
        /// The limit at the start, in Hz.
        before: i64,
        /// The limit at the end.
        after: i64,
    },
}

impl calor_profile::Warning for RecordingWarning {}

impl fmt::Display for RecordingWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(warning) => warning.fmt(out),
            Self::NodeWithoutAgent { pid } => {
                write!(
                    out,
                    "Process {pid} is Node, and Calor may not read its memory, so its JavaScript will have no names."
                )
            }
            Self::NodeAgentLoaded { pid, opened } => {
                write!(out, "Process {pid} is Node. ")?;
                match opened {
                    None => write!(
                        out,
                        "Calor's agent was loaded through its inspector, which was open already."
                    )?,
                    Some(address) => write!(
                        out,
                        "Its inspector was opened on {address} to load Calor's agent, and has been closed again."
                    )?,
                }
                write!(out, " V8 optimises its code anew at the start.")
            }
            Self::NodeAgentFailed { pid, cause } => {
                write!(out, "Process {pid} is Node, but Calor's agent could not be loaded into it: {cause}.")
            }
            Self::DotnetWithoutLog { pid } => write!(
                out,
                "Process {pid} is .NET, and its methods will have no names. Start it with DOTNET_PerfMapEnabled=1 in \
                 its environment, or let Calor start it."
            ),
            Self::ChildrenLeftOut(count) => {
                write!(out, "Child processes that were running already are left out ({count}).")
            }
            Self::WaitingForDescendants => out
                .write_str("The command has ended. Recording until the processes that it started have too."),
            Self::WaitingUnrecorded => {
                out.write_str("The profile cannot be written any more. Waiting for the command to end.")
            }
            Self::WaitingForTransfer => out.write_str(
                "The profile is written. Waiting for the program to finish a read or write that tracing has interrupted. \
                 Ctrl-C ends that call early, and a program that does not expect this can lose data.",
            ),
            Self::Terminated => out.write_str("The command was still running, and has been terminated."),
            Self::Survivors { processes, .. } => {
                match processes.len() {
                    1 => write!(out, "1 process outlived the command, and its")?,
                    count => write!(out, "{count} processes outlived the command, and their")?,
                }
                let named = processes[..processes.len().min(MAX_NAMED)].join(", ");
                let more = if processes.len() > MAX_NAMED { " and others" } else { "" };
                write!(out, " later work is not in the profile: {named}{more}.")
            }
            Self::RateLimitLowered { before, after } => write!(
                out,
                "The counter's interrupts were slow, so the kernel has lowered the highest sampling rate for all users \
                 from {before} to {after} Hz. `sudo sysctl kernel.perf_event_max_sample_rate={before}` restores it. \
                 Sampling cpu-clock has no such effect."
            ),
        }
    }
}
