//! The reasons for weight that no sample saw.

/// Why sampling did not see some weight. The numbers are stored in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unsampled {
    /// The reason is not known, or not to this release.
    Unknown = 0,
    /// A thread ended, or the recording did, before its next sample was due.
    Short = 1,
    /// It was spent in the kernel, which this user may not sample.
    System = 2,
    /// Its samples were lost.
    Lost = 3,
    /// The kernel throttled its samples.
    Throttled = 4,
    /// Samples were due but the interrupt came late or not at all, as under a busy hypervisor.
    Missed = 5,
    /// The kernel had let go of the process: it was exiting, or had run a set-user-id program.
    Unfollowed = 6,
    /// Other events were having their turn on the hardware counter.
    Multiplexed = 7,
    /// A program that profiles itself had no timer on the thread yet, or the thread blocked its signal.
    NoTimer = 8,
    /// The process holds this memory, and no hook in an allocator saw it being allocated.
    Unhooked = 9,
    /// The process holds this memory, and no page fault was seen for it.
    NoFault = 10,
    /// The process held this memory before the recording began.
    BeforeRecording = 11,
    /// It is the sum of stacks that each hold too little to be listed.
    Minor = 12,
}

impl Unsampled {
    pub(crate) const ALL: [Self; 13] = [
        Self::Unknown,
        Self::Short,
        Self::System,
        Self::Lost,
        Self::Throttled,
        Self::Missed,
        Self::Unfollowed,
        Self::Multiplexed,
        Self::NoTimer,
        Self::Unhooked,
        Self::NoFault,
        Self::BeforeRecording,
        Self::Minor,
    ];

    /// The reason that a stored number stands for.
    pub fn from_code(code: u64) -> Self {
        Self::ALL.into_iter().find(|&reason| reason as u64 == code).unwrap_or(Self::Unknown)
    }

    /// The name of the root frame that such weight is shown under, and of that frame's module. ClickHouse and
    /// version 1 of the file store these, so they never change.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Unknown => "[unsampled]",
            Self::Short => "[unsampled: shorter than a period]",
            Self::System => "[unsampled: system time]",
            Self::Lost => "[unsampled: lost samples]",
            Self::Throttled => "[unsampled: throttled]",
            Self::Missed => "[unsampled: missed interrupts]",
            Self::Multiplexed => "[unsampled: counter shared]",
            Self::Unfollowed => "[unsampled: exiting or privileged]",
            Self::NoTimer => "[unsampled: new threads or blocked signals]",
            Self::Unhooked => "[unsampled: memory that no hook saw]",
            Self::NoFault => "[unsampled: no page fault seen]",
            Self::BeforeRecording => "[unsampled: held before the recording]",
            Self::Minor => "[unsampled: smaller stacks]",
        }
    }
}
