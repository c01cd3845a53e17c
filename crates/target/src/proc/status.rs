//! The file `status`.

use super::file::{text, thread_path};
use calor_perf_event::Task;

struct Status(String);

impl Status {
    fn of(task: Task) -> Option<Self> {
        text(thread_path(task, "status")).map(Self)
    }

    /// Any thread can be reached by its own id alone.
    fn of_id(tid: u32) -> Option<Self> {
        text(format!("/proc/{tid}/status")).map(Self)
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.field(name)?.split_ascii_whitespace().next()?, radix).ok()
    }
}

/// One field of a thread's `status`, as text.
pub fn status_field(tid: u32, name: &str) -> Option<String> {
    Status::of_id(tid)?.field(name).map(Into::into)
}

/// The thread with this id.
pub fn task(tid: u32) -> Option<Task> {
    Some(Task { pid: Status::of_id(tid)?.number("Tgid", 10)? as u32, tid })
}

/// The process of a thread, and the parent of that process.
pub fn process_and_parent(tid: u32) -> Option<(u32, u32)> {
    let status = Status::of_id(tid)?;
    Some((status.number("Tgid", 10)? as u32, status.number("PPid", 10)? as u32))
}

/// How often a thread has left a CPU.
pub fn switches(tid: u32) -> Option<u64> {
    let status = Status::of_id(tid)?;
    Some(status.number("voluntary_ctxt_switches", 10)? + status.number("nonvoluntary_ctxt_switches", 10)?)
}

/// How often a thread has gone to sleep or been stopped. Being preempted does not count.
pub fn sleeps(task: Task) -> Option<u64> {
    Status::of(task)?.number("voluntary_ctxt_switches", 10)
}

/// The size of a process's executable mappings.
pub fn code_kb(task: Task) -> Option<u64> {
    let status = Status::of(task)?;
    Some(status.number("VmExe", 10)? + status.number("VmLib", 10)?)
}

/// What a thread does with each signal.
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
    /// The sets as they are now.
    pub fn of(task: Task) -> Option<Self> {
        const IGNORED_BY_DEFAULT: u64 =
            bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
        let status = Status::of(task)?;
        let set = |name| status.number(name, 16);
        Some(Self {
            ignored: set("SigIgn")? | IGNORED_BY_DEFAULT & !set("SigCgt")?,
            blocked: set("SigBlk")?,
            pending_for_process: set("ShdPnd")?,
        })
    }

    /// Whether any signal but this one has no effect.
    pub fn ignores_any_but(&self, signal: i32) -> bool {
        self.ignored & !bit(signal) != 0
    }

    /// Whether the signal has no effect, by the program's choice or by default.
    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored & bit(signal) != 0
    }

    /// Whether the signal is in the thread's mask.
    pub fn blocks(&self, signal: i32) -> bool {
        self.blocked & bit(signal) != 0
    }

    /// Whether a signal that has no effect waits for any thread of the process, and this one could take it.
    pub fn has_ignored_for_process(&self) -> bool {
        self.pending_for_process & self.ignored & !self.blocked != 0
    }
}
