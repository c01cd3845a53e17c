//! The resources that Calor's children have used.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::sync::OnceLock;
use std::time::Duration;

static FIRST_COMMAND: OnceLock<CommandUsage> = OnceLock::new();

/// CPU time by where it was spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTimes {
    /// In user mode.
    pub user_ns: u64,
    /// In the kernel.
    pub system_ns: u64,
}

impl CpuTimes {
    /// User and system time together.
    pub fn total_ns(self) -> u64 {
        self.user_ns + self.system_ns
    }

    /// What has been added to `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            user_ns: self.user_ns.saturating_sub(earlier.user_ns),
            system_ns: self.system_ns.saturating_sub(earlier.system_ns),
        }
    }
}

/// The CPU time of the children that have been waited for, and of theirs. It does not start at zero if a shell
/// has exec'd Calor.
pub fn reaped_cpu() -> CpuTimes {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return CpuTimes::default() };
    CpuTimes {
        user_ns: usage.user_time().num_nanoseconds() as u64,
        system_ns: usage.system_time().num_nanoseconds() as u64,
    }
}

/// What a command used, with the descendants that it waited for.
#[derive(Clone, Copy, Debug)]
pub struct CommandUsage {
    /// From its exec to its exit. A recording lasts longer, by the time that its engine takes to start and stop.
    pub wall: Duration,
    /// User and system time.
    pub cpu: Duration,
    /// The most resident memory of any one process.
    pub peak_bytes: u64,
}

impl CommandUsage {
    /// That of the first command that this process has run to its end. `getrusage` would count Calor's helpers too.
    pub fn of_first() -> Option<Self> {
        FIRST_COMMAND.get().copied()
    }

    pub(crate) fn note(wall: Duration, counted: &libc::rusage) {
        let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let cpu = time(counted.ru_utime) + time(counted.ru_stime);
        FIRST_COMMAND.get_or_init(|| Self { wall, cpu, peak_bytes: counted.ru_maxrss as u64 * 1024 });
    }
}
