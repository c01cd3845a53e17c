//! What the scheduler knows of a thread, and where it is blocked.

use super::file::{ProcFile, text, thread_path};
use super::stat::Stat;
use calor_perf_event::Task;
use std::{fs, io};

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
    /// A thread's figures as they are now.
    pub fn of(task: Task) -> Option<Self> {
        ThreadFiles::new(task).schedstat()
    }

    fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_ascii_whitespace().map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self { cpu_ns: next()?, queued_ns: next()?, runs: next()? })
    }
}

/// A thread's CPU time. For one that is on a CPU it may be a scheduler tick old.
pub fn cpu_time_ns(task: Task) -> Option<u64> {
    Some(Schedstat::of(task)?.cpu_ns)
}

/// The files of a thread that is looked at again and again.
#[derive(Debug)]
pub struct ThreadFiles {
    task: Task,
    stat: Option<ProcFile>,
    schedstat: Option<ProcFile>,
    sched: Option<ProcFile>,
}

impl ThreadFiles {
    /// How many descriptors [`keep_open`](Self::keep_open) takes.
    pub const DESCRIPTORS: u64 = 3;

    /// Files that are opened anew for each reading.
    pub fn new(task: Task) -> Self {
        Self { task, stat: None, schedstat: None, sched: None }
    }

    /// Keeps the files open from now on, which makes a reading several times as fast.
    pub fn keep_open(&mut self) {
        let open = |name| ProcFile::open(&thread_path(self.task, name));
        (self.stat, self.schedstat, self.sched) = (open("stat"), open("schedstat"), open("sched"));
    }

    /// The same for `schedstat` alone, which takes one descriptor.
    pub fn keep_schedstat_open(&mut self) {
        self.schedstat = ProcFile::open(&thread_path(self.task, "schedstat"));
    }

    fn read<T>(&self, kept: &Option<ProcFile>, name: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        match kept {
            Some(file) => file.read(parse),
            None => ProcFile::open(&thread_path(self.task, name))?.read(parse),
        }
    }

    /// The thread's `stat`.
    pub fn stat(&self) -> Option<Stat> {
        self.read(&self.stat, "stat", Stat::parse)
    }

    /// The thread's `schedstat`.
    pub fn schedstat(&self) -> Option<Schedstat> {
        self.read(&self.schedstat, "schedstat", Schedstat::parse)
    }

    /// When the scheduler last saw the thread on its CPU, in nanoseconds by that CPU's own clock.
    pub fn last_on_cpu(&self) -> Option<u64> {
        self.read(&self.sched, "sched", |figures| {
            let line = figures.lines().find(|line| line.starts_with("se.exec_start"))?;
            // It is in milliseconds, with six decimals.
            line.rsplit(' ').next()?.replace('.', "").parse().ok()
        })
    }
}

/// The two registers of a blocked thread that `/proc` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedAt {
    /// Its user stack pointer.
    pub sp: u64,
    /// Its user program counter.
    pub pc: u64,
}

/// Where a thread is blocked, or `None` if it is running.
pub fn blocked_at(task: Task) -> io::Result<Option<BlockedAt>> {
    let line = fs::read_to_string(thread_path(task, "syscall"))?;
    let words = line.split_whitespace().rev();
    let mut last = words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Ok(last.next().zip(last.next()).map(|(pc, sp)| BlockedAt { sp, pc }))
}

/// The number and the arguments of the system call that a thread is blocked in.
pub fn blocked_call(task: Task) -> Option<(libc::c_long, [u64; 6])> {
    let line = text(thread_path(task, "syscall"))?;
    let mut words = line.split(' ');
    let number = words.next()?.parse().ok()?;
    let mut arguments = [0; 6];
    for argument in &mut arguments {
        *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    Some((number, arguments))
}

/// The number alone, which is negative if it is blocked outside a call.
pub fn blocked_in(task: Task) -> Option<libc::c_long> {
    text(thread_path(task, "syscall"))?.split(' ').next()?.parse().ok()
}
