//! What a recording is to do, apart from what its engine samples.

use crate::SamplingConfig;
use calor_binary::Locator;
use calor_output::Output;
use calor_target::Control;
use std::time::Duration;

/// What to record, and when.
pub struct Recording {
    /// What the engine samples.
    pub sampling: SamplingConfig,
    /// When it does.
    pub schedule: Schedule,
    /// Where to find debug files.
    pub locator: Locator,
    /// How JavaScript gets its names.
    pub node: NodeConfig,
    /// A perf.data file that gets each sample's registers and stack bytes, to be unwound later. The segments then
    /// have no callers. Such a recording is one profile, and its sink is a [`RawSink`](crate::sink::RawSink).
    pub raw_output: Option<Output>,
    /// A variable of Calor's environment that the command is not to see.
    pub withheld_variable: Option<&'static str>,
}

impl Recording {
    /// One that samples from the start until the target ends.
    pub fn new(sampling: SamplingConfig) -> Self {
        Self {
            sampling,
            schedule: Schedule::default(),
            locator: Locator::default(),
            node: NodeConfig { agent: NodeAgent::BehindLaunchers, inspector: false },
            raw_output: None,
            withheld_variable: None,
        }
    }
}

/// When profiles begin and end.
#[derive(Debug, Default)]
pub struct Schedule {
    /// How long to wait before sampling begins.
    pub delay: Duration,
    /// How long a profile lasts at most. The recording ends with it, unless a trigger can begin another.
    pub duration: Option<Duration>,
    /// The size in bytes at which a profile's file ends, in the same way.
    pub size_limit: Option<u64>,
    /// Whether to record until the last of the target's descendants has ended. The engine must follow those.
    pub wait_all: bool,
    /// A segment ends at each multiple of this, beside the usual ones, and holds all the time up to there.
    pub interval: Option<Duration>,
    /// Whether a stopping signal ends the recording at once, and is not left to the command.
    pub stops_at_once: bool,
    /// The orders that pause, resume and stop the recording.
    pub control: Option<Control>,
    /// A signal to Calor that calls for a profile.
    pub trigger: Option<Trigger>,
}

impl Schedule {
    /// Whether each profile waits for the trigger signal.
    pub fn is_toggled(&self) -> bool {
        self.trigger.is_some_and(|trigger| trigger.action == TriggerAction::Toggle)
    }

    pub(crate) fn starts_paused(&self) -> bool {
        self.is_toggled()
            || !self.delay.is_zero()
            || self.control.as_ref().is_some_and(|control| control.paused)
    }

    pub(crate) fn may_pause(&self) -> bool {
        self.starts_paused() || self.control.is_some()
    }
}

/// A signal to Calor that calls for a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger {
    /// The signal's number. It may be a real-time signal.
    pub signal: i32,
    /// What it does.
    pub action: TriggerAction,
}

/// What a trigger signal does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerAction {
    /// Begins a profile, or ends the one that is open.
    Toggle,
    /// Has the sink [save its window](crate::sink::SegmentSink::save).
    SaveWindow,
}

/// How JavaScript gets its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    /// Which of the Nodes that the command starts get Calor's agent.
    pub agent: NodeAgent,
    /// Whether a Node that is running already may be sent SIGUSR1, to load the agent through its inspector.
    pub inspector: bool,
}

impl NodeConfig {
    pub(crate) const DISABLED: Self = Self { agent: NodeAgent::Never, inspector: false };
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
