//! A recording's settings.

use crate::{CallStacks, Clock, Control, EngineChoice, FlightPath, Folder, Output, SamplingConfig, Target};
use calor_binary::Locator;
use calor_perf_event::{Group, Modifiers, Rate};
use calor_resolve::Exclusions;
use std::time::Duration;

/// A recording's settings.
pub struct Options {
    /// What to record.
    pub target: Target,
    /// Whom to leave out of that.
    pub excluded: Exclusions,
    /// What to sample. The default is `cpu-clock`.
    pub events: Vec<Group>,
    /// Whether the default is cycles instead, where they can be sampled.
    pub prefers_cycles: bool,
    /// Where the default event counts.
    pub modifiers: Modifiers,
    /// How often. The default is 4000 Hz, 1000 Hz with ptrace, and every hit of a tracepoint.
    pub rate: Option<Rate>,
    /// How to find callers.
    pub call_stacks: CallStacks,
    /// Whether samples in the kernel keep their kernel frames.
    pub kernel_frames: bool,
    /// Which jumps to list with each sample, from [`calor_perf_event::branch_filter`].
    pub branches: Option<u64>,
    /// Whether to record waiting too.
    pub off_cpu: bool,
    /// What samples are timed by.
    pub clock: Clock,
    /// The pages of each CPU's ring of samples, a power of two. The default goes by the rate.
    pub ring_pages: Option<usize>,
    /// When to stop, if the target has not.
    pub duration: Option<Duration>,
    /// Whether to record until the last of the command's descendants has ended, and not only the command.
    pub wait_all: bool,
    /// A segment ends at each multiple of this, beside the usual ones.
    pub interval: Option<Duration>,
    /// Whether costing little matters more than a prompt file, and a prompt look at a stack.
    pub is_unhurried: bool,
    /// Whether a stopping signal ends the recording at once, and is not left to the command.
    pub ends_on_signal: bool,
    /// Whether a thread whose stacks are too deep for the kernel's copy may be traced to read them.
    pub may_trace: bool,
    /// How to sample.
    pub engine: EngineChoice,
    /// Where to find debug files.
    pub locator: Locator,
    /// Who pauses, resumes and stops it.
    pub control: Option<Control>,
    /// A signal to Calor that starts a profile, and then ends it with a finished segment, again and again.
    /// The segments between two profiles have no duration.
    pub toggle_signal: Option<i32>,
    /// Which of the Nodes that the command starts get the agent, which gives JavaScript its names.
    pub node_agent: NodeAgent,
    /// Whether a Node that is running already may be sent SIGUSR1, to load the agent through its inspector.
    pub node_inspector: bool,
    /// A variable of Calor's environment that the command is not to see.
    pub withheld_variable: Option<&'static str>,
}

impl Options {
    /// The defaults.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            excluded: Exclusions::default(),
            events: Vec::new(),
            prefers_cycles: false,
            modifiers: Modifiers::default(),
            rate: None,
            call_stacks: CallStacks::Unwound { bytes: None, expand: true },
            kernel_frames: true,
            branches: None,
            off_cpu: false,
            clock: Clock::MONOTONIC,
            ring_pages: None,
            duration: None,
            wait_all: false,
            interval: None,
            is_unhurried: false,
            ends_on_signal: false,
            may_trace: true,
            engine: EngineChoice::Auto,
            locator: Locator::default(),
            control: None,
            toggle_signal: None,
            node_agent: NodeAgent::BehindLaunchers,
            node_inspector: false,
            withheld_variable: None,
        }
    }

    pub(crate) fn sampling(&self) -> SamplingConfig {
        SamplingConfig {
            target: self.target.clone(),
            excluded: self.excluded.clone(),
            events: self.events.clone(),
            prefers_cycles: self.prefers_cycles,
            modifiers: self.modifiers,
            rate: self.rate,
            call_stacks: self.call_stacks,
            kernel_frames: self.kernel_frames,
            branches: self.branches,
            off_cpu: self.off_cpu,
            clock: self.clock,
            ring_pages: self.ring_pages,
            low_overhead: self.is_unhurried,
            may_trace: self.may_trace,
            engine: self.engine,
            starts_paused: self.starts_paused(),
            may_pause: self.control.is_some() || self.toggle_signal.is_some(),
        }
    }

    pub(crate) fn starts_paused(&self) -> bool {
        self.toggle_signal.is_some() || self.control.as_ref().is_some_and(|control| control.paused)
    }
}

/// How far below the command Calor looks for Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAgent {
    /// Not at all.
    Never,
    /// In the command itself, and behind shells, `env`, `make`, other Nodes and the like.
    BehindLaunchers,
    /// Behind any program that is linked dynamically, which then has a library of Calor's in it.
    Everywhere,
}

/// Where a recording goes.
#[derive(Debug)]
pub enum Destination {
    /// Into a `.calor` file, as it is made.
    Profile {
        /// The file.
        output: Output,
        /// The size at which the recording stops.
        limit: Option<u64>,
    },
    /// Into a perf.data file that only its owner can read, with registers and stack bytes for stacks.
    Raw {
        /// The file.
        output: Output,
        /// The size at which the recording stops.
        limit: Option<u64>,
    },
    /// Only to whoever asked for it, a segment at a time.
    Caller,
    /// Into a new `.calor` file at each [`Options::interval`].
    Folder(Folder),
    /// Nowhere but into memory, until [`Order::Output`](crate::Order::Output).
    Flight {
        /// Where that writes by default.
        path: FlightPath,
        /// See [`write_profile`](crate::write_profile).
        gzip: bool,
        /// How much history it keeps.
        window: Duration,
    },
}
