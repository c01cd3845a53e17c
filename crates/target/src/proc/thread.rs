//! What the tracer needs to know of a thread: its figures in the scheduler, its signals and its relatives.

use super::text;
use calor_perf_event::Task;

/// The fields of `schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    /// Its time on a CPU. For a thread that is on one, this may be a scheduler tick old.
    pub cpu_ns: u64,
    /// Its time in a run queue, up to when it last got a CPU.
    pub queued_ns: u64,
    /// How often it has got a CPU.
    pub runs: u64,
}

impl Schedstat {
    pub fn of(Task { pid, tid }: Task) -> Option<Self> {
        let line = text(format!("/proc/{pid}/task/{tid}/schedstat"))?;
        let mut numbers = line.split_ascii_whitespace().map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self { cpu_ns: next()?, queued_ns: next()?, runs: next()? })
    }
}

/// A thread's `status`.
struct Status(String);

impl Status {
    fn of(Task { pid, tid }: Task) -> Option<Self> {
        text(format!("/proc/{pid}/task/{tid}/status")).map(Self)
    }

    fn number(&self, field: &str, radix: u32) -> Option<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        u64::from_str_radix(value.split_ascii_whitespace().next()?, radix).ok()
    }
}

/// What a thread does with signals, a bit for each.
pub struct SignalSets {
    /// Those that have no effect: by the program's choice, or by default.
    ignored: u64,
    blocked: u64,
    pending_for_process: u64,
}

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

impl SignalSets {
    pub fn of(task: Task) -> Option<Self> {
        const IGNORED_BY_DEFAULT: u64 =
            bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
        let status = Status::of(task)?;
        let set = |field| status.number(field, 16);
        Some(Self {
            ignored: set("SigIgn")? | IGNORED_BY_DEFAULT & !set("SigCgt")?,
            blocked: set("SigBlk")?,
            pending_for_process: set("ShdPnd")?,
        })
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored & bit(signal) != 0
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.blocked & bit(signal) != 0
    }

    /// Whether a signal that has no effect waits for any thread of the process, and this one could take it.
    pub fn has_ignored_for_process(&self) -> bool {
        self.pending_for_process & self.ignored & !self.blocked != 0
    }
}

/// The process of a thread, and the parent of that process.
pub fn process_and_parent(tid: u32) -> Option<(u32, u32)> {
    let status = Status::of(Task { pid: tid, tid })?;
    Some((status.number("Tgid", 10)? as u32, status.number("PPid", 10)? as u32))
}

/// The size of a process's executable mappings.
pub fn code_kb(task: Task) -> Option<u64> {
    let status = Status::of(task)?;
    Some(status.number("VmExe", 10)? + status.number("VmLib", 10)?)
}

/// The processes that this very thread has started.
pub fn children(Task { pid, tid }: Task) -> Vec<u32> {
    let list = text(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// How many threads of the whole machine want a CPU now.
pub fn runnable_threads() -> Option<u64> {
    text("/proc/loadavg".into())?.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}

/// When the scheduler last saw a thread on its CPU, in nanoseconds by that CPU's own clock.
pub fn last_on_cpu(Task { pid, tid }: Task) -> Option<u64> {
    let figures = text(format!("/proc/{pid}/task/{tid}/sched"))?;
    let line = figures.lines().find(|line| line.starts_with("se.exec_start"))?;
    // It is in milliseconds, with six decimals.
    line.rsplit(' ').next()?.replace('.', "").parse().ok()
}

/// The number of the system call that a thread is blocked in.
pub fn blocked_in(Task { pid, tid }: Task) -> Option<libc::c_long> {
    text(format!("/proc/{pid}/task/{tid}/syscall"))?.split(' ').next()?.parse().ok()
}
