//! The file `stat`.

use super::file::{text, thread_path};
use calor_perf_event::Task;

/// The fields of `stat` that Calor uses.
#[derive(Clone, Debug)]
pub struct Stat {
    /// The thread's name, or that of a process's first thread.
    pub name: String,
    /// The letter for its state, such as `R` for running or runnable.
    pub state: char,
    /// The id of its parent process.
    pub parent: u32,
    /// Its page faults so far.
    pub faults: Faults,
    /// Its user time in clock ticks, with that of the children that were waited for.
    pub user_ticks: u64,
    /// Its system time, in the same way.
    pub system_ticks: u64,
    /// The number of threads in its process.
    pub threads: u64,
    /// The CPU that it is on, or was last on.
    pub cpu: u32,
    /// Whether it has forked, and not called `execve` since.
    pub is_fresh_fork: bool,
    /// Whether it only does the kernel's work for its process, as io_uring's threads do. A stop would break that work off.
    pub is_kernel_worker: bool,
    /// The size of its address space.
    pub virtual_bytes: u64,
    /// Where its program lies in memory.
    pub image: ExecAddresses,
    /// The signal that its parent gets when it ends. A thread other than the first has -1.
    pub exit_signal: i32,
}

/// Counts of page faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// The faults that needed no disk.
    pub minor: u64,
    /// The faults that had to read from a disk.
    pub major: u64,
}

/// Addresses that `execve` chooses anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecAddresses {
    /// `startcode`, which is 0 once the process has given up its memory.
    pub code: u64,
    /// `startstack`.
    pub stack: u64,
    /// `arg_start`.
    pub arguments: u64,
}

impl Stat {
    /// The figures of one thread.
    pub fn of_thread(task: Task) -> Option<Self> {
        Self::parse(&text(thread_path(task, "stat"))?)
    }

    /// The figures of a whole process.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&text(format!("/proc/{pid}/stat"))?)
    }

    /// Whether it is on a CPU, or waits for one.
    pub fn is_runnable(&self) -> bool {
        self.state == 'R'
    }

    /// Whether it waits for something other than a CPU or its tracer.
    pub fn is_blocked(&self) -> bool {
        matches!(self.state, 'S' | 'D' | 'T' | 'I')
    }

    /// Whether it is a zombie, or past that.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
        const PF_IO_WORKER: u64 = 0x10;
        const PF_FORKNOEXEC: u64 = 0x40;
        const PF_USER_WORKER: u64 = 0x4000;
        let (name, rest) = line.split_once(" (")?.1.rsplit_once(") ")?;
        // The manual counts from 1, and the state is its third.
        let mut fields = [""; 49];
        for (field, word) in fields[3..].iter_mut().zip(rest.split_ascii_whitespace()) {
            *field = word;
        }
        let number = |position: usize| fields[position].parse::<u64>().ok();
        Some(Self {
            name: name.into(),
            state: rest.chars().next()?,
            parent: number(4)? as u32,
            faults: Faults { minor: number(10)?, major: number(12)? },
            user_ticks: number(14)? + number(16)?,
            system_ticks: number(15)? + number(17)?,
            threads: number(20)?,
            cpu: number(39)? as u32,
            is_fresh_fork: number(9)? & PF_FORKNOEXEC != 0,
            // Old kernels have other uses for the flags, so the name has to agree.
            is_kernel_worker: number(9)? & PF_IO_WORKER != 0 && name.starts_with("iou-")
                || number(9)? & PF_USER_WORKER != 0 && name.starts_with("vhost-"),
            virtual_bytes: number(23)?,
            image: ExecAddresses { code: number(26)?, stack: number(28)?, arguments: number(48)? },
            exit_signal: fields[38].parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let numbers: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let stat = Stat::parse(&format!("7 (a) S (b) R {}\n", numbers.join(" "))).unwrap();
        assert_eq!((&*stat.name, stat.state), ("a) S (b", 'R'));
        assert_eq!(
            [stat.user_ticks, stat.system_ticks, stat.threads, stat.image.arguments],
            [30, 32, 20, 48]
        );
        assert_eq!(stat.cpu, 39);
    }
}
