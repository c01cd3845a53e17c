//! What an engine is asked to sample.

use calor_perf_event::{Group, Modifiers, Rate};
use calor_resolve::Exclusions;
use calor_target::Target;
use nix::time::ClockId;
use std::time::Duration;

/// What an engine is asked to sample.
#[derive(Clone, Debug)]
pub struct SamplingConfig {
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
    /// How often. The default is 4048 Hz, 1000 Hz with ptrace, and every hit of a tracepoint.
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
    /// Whether costing little matters more than a prompt file, and a prompt look at a stack.
    pub low_overhead: bool,
    /// Whether a thread whose stacks are too deep for the kernel's copy may be traced to read them.
    pub may_trace: bool,
    /// How to sample.
    pub engine: EngineChoice,
    /// Whether to record memory, and how.
    pub heap: Option<HeapConfig>,
    /// Whether the engine takes no samples until it is resumed. The session sets it from its schedule.
    pub(crate) starts_paused: bool,
    /// Whether the engine may be paused at any time. The session sets it from its schedule.
    pub(crate) may_pause: bool,
}

impl SamplingConfig {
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
            low_overhead: false,
            may_trace: true,
            engine: EngineChoice::Auto,
            heap: None,
            starts_paused: false,
            may_pause: false,
        }
    }
}

/// How to record memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapConfig {
    /// The bytes between two sampled allocations. By default that follows how fast a process allocates.
    pub interval: Option<u64>,
    /// Whether stacks keep the frames of allocators, such as `operator new`.
    pub shows_allocators: bool,
    /// Whether the events of the [`SamplingConfig`] are sampled too.
    pub samples_cpu: bool,
}

/// How a sample's callers are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallStacks {
    /// In a copy of the stack.
    Unwound {
        /// The size of the copy, a multiple of 8 below 65,536. The default is as much as is needed.
        bytes: Option<u32>,
        /// Whether Calor may read what the kernel's copy leaves out, and stop a thread for that.
        expand: bool,
    },
    /// By the kernel, which follows frame pointers.
    FramePointers,
    /// Not at all.
    None,
}

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineChoice {
    /// Perf events, or ptrace where they are refused.
    Auto,
    /// Perf events or nothing.
    Perf,
    /// Ptrace, even where perf events are allowed.
    Ptrace,
}

/// A clock that the kernel can time samples by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// hiperf's name for it.
    pub name: &'static str,
    pub(crate) id: ClockId,
}

impl Clock {
    /// The default.
    pub const MONOTONIC: Self = Self { name: "monotonic", id: ClockId::CLOCK_MONOTONIC };
    /// The monotonic clock without NTP's corrections of its rate.
    pub const MONOTONIC_RAW: Self = Self { name: "monotonic_raw", id: ClockId::CLOCK_MONOTONIC_RAW };
    /// The monotonic clock, with the time in which the machine was suspended.
    pub const BOOTTIME: Self = Self { name: "boottime", id: ClockId::CLOCK_BOOTTIME };
    /// The time of day.
    pub const REALTIME: Self = Self { name: "realtime", id: ClockId::CLOCK_REALTIME };
    /// The time of day without leap seconds.
    pub const TAI: Self = Self { name: "clock_tai", id: ClockId::CLOCK_TAI };

    pub(crate) fn now(self) -> u64 {
        self.id.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
    }
}
