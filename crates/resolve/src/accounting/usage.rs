//! What an engine knows of the target apart from its samples.

use calor_process::Task;
use calor_profile::{Thread, Unsampled};

/// A fact that the accounting compares with the samples. Times are on the samples' clock.
#[derive(Clone, Debug, PartialEq)]
pub enum Usage {
    /// A thread used this much CPU time since its last report. The samples of that time have come before.
    Ran {
        /// The thread.
        task: Task,
        /// The time of its last report, or of its start.
        from: u64,
        /// The time of this one.
        to: u64,
        /// The time that it spent on a CPU.
        cpu_ns: u64,
    },
    /// A thread has ended, and all its time has been reported.
    Ended {
        /// The thread.
        task: Task,
        /// How much of that time came after the last sample that was due on each CPU, if that is known.
        unfinished_ns: Option<u64>,
    },
    /// A thread called `execve`, and so took the id of its process's first thread.
    Renumbered {
        /// The id that it had.
        former: Task,
        /// The id that it has now.
        task: Task,
    },
    /// A process used CPU time after the kernel had taken its events away.
    Unfollowed {
        /// Its thread, which the records no longer tell of.
        thread: Thread,
        /// The start of the stretch in which it did.
        from: u64,
        /// The end of that stretch.
        to: u64,
        /// The time that it spent on a CPU.
        cpu_ns: u64,
    },
    /// The scheduler charged this much CPU time to a thread while it counted as waiting, during its switches.
    Switching {
        /// The thread.
        task: Task,
        /// The time, which [`Ran`](Self::Ran) has too.
        cpu_ns: u64,
    },
    /// Another timer has stood in for the first event's. Each thread has a period of that one under way too.
    OtherTimer {
        /// Its period.
        period_ns: u64,
    },
    /// How the first event has fared since the recording began, if it is accounted for by thread.
    Shortfall(Shortfall),
    /// How an event that is not accounted for by thread has fared since the recording began.
    Event(EventTotal),
    /// All threads together have used at least this much CPU time. What the reports of single threads leave of it
    /// is a gap of unknown threads.
    Whole {
        /// The start of the recording.
        from: u64,
        /// The time of this report.
        to: u64,
        /// The time that they spent on CPUs.
        cpu_ns: u64,
        /// Why some of it may not have been reported.
        reason: Unsampled,
    },
    /// The profile ends with this segment, so no later sample will stand for the time that is still open.
    Closed,
}

/// What has kept the first event from being sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    /// Samples that were lost.
    pub lost_samples: u64,
    /// Samples that the kernel throttled.
    pub throttled_samples: u64,
    /// For cycles that are not counted in the kernel, the share of the CPU time that was spent outside it.
    pub user_share: f64,
    /// The share of the time for which the event had a counter.
    pub coverage: f64,
}

impl Default for Shortfall {
    fn default() -> Self {
        Self { lost_samples: 0, throttled_samples: 0, user_share: 1.0, coverage: 1.0 }
    }
}

/// What is known of an event apart from its samples, for all threads together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventTotal {
    /// Its position among the events.
    pub event: usize,
    /// The time of the event's last report, or of the start of the recording.
    pub from: u64,
    /// The time of this one. The samples up to then have come before.
    pub to: u64,
    /// How often it occurred, if that can be believed.
    pub counted: Option<u64>,
    /// Its lost samples.
    pub lost_samples: u64,
    /// What else keeps occurrences from being sampled.
    pub reason: Unsampled,
    /// The share of the time for which it had a counter.
    pub coverage: f64,
}
