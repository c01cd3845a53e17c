//! What the kernel reports. Large fields borrow from the ring until someone needs to keep them.

pub use calor_process::{FileIdentity, Mapping, Switch, Task};
use std::borrow::Cow;

/// `PERF_RECORD_SAMPLE`. Fields that were not asked for are zero or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerfSample<'a> {
    /// `PERF_SAMPLE_IDENTIFIER` or `PERF_SAMPLE_ID`: the kernel's id of the event.
    pub id: u64,
    /// The event's position among those being recorded. Whoever knows the ids fills it in.
    pub event: u16,
    /// `PERF_SAMPLE_TID`: the thread that was running.
    pub task: Task,
    /// `PERF_SAMPLE_TIME`, in nanoseconds of the event's clock.
    pub time: u64,
    /// `PERF_SAMPLE_CPU`: the CPU that the thread was on.
    pub cpu: u32,
    /// `PERF_SAMPLE_IP`: the instruction that was interrupted.
    pub ip: u64,
    /// `PERF_RECORD_MISC_KERNEL`: whether that instruction is the kernel's.
    pub in_kernel: bool,
    /// The address of the data that it was accessing, as in a page fault.
    pub address: u64,
    /// The size of the page at that address.
    pub page_size: u64,
    /// `PERF_SAMPLE_PERIOD`: how much of the event the sample stands for.
    pub period: u64,
    /// `PERF_SAMPLE_CALLCHAIN`: the kernel's own call chain as 64-bit words, innermost first, with context marks.
    pub callchain: Cow<'a, [u8]>,
    /// `PERF_SAMPLE_READ`: the counters that were read with it, for [`Layout::counts`](crate::Layout::counts).
    pub counts: Cow<'a, [u8]>,
    /// `PERF_SAMPLE_RAW`: a tracepoint's fields, without their size.
    pub fields: Cow<'a, [u8]>,
    /// `PERF_SAMPLE_BRANCH_STACK`: the latest jumps, a `perf_branch_entry` of 24 bytes each.
    pub branches: Cow<'a, [u8]>,
    /// Whether the thread has no user side at all, as the kernel's own have not.
    pub kernel_only: bool,
    /// `sample_regs_user`: which user registers were asked for.
    pub register_mask: u64,
    /// `PERF_SAMPLE_REGS_USER`: the user registers as 64-bit words. Empty unless the thread is a 64-bit user thread.
    pub registers: Cow<'a, [u8]>,
    /// `PERF_SAMPLE_STACK_USER`: the bytes of the user stack that the kernel could copy.
    pub stack: Cow<'a, [u8]>,
}

/// `PERF_CONTEXT_*`: the words of a call chain that say whose addresses follow.
#[allow(missing_docs, reason = "they are the kernel's names")]
pub mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    pub const MAX: u64 = -4095i64 as u64;
}

impl PerfSample<'_> {
    /// The words of the call chain, marks included.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = u64> + '_ {
        self.callchain.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    /// The kernel's part of the call chain, innermost first.
    pub fn kernel_chain(&self) -> impl Iterator<Item = u64> + '_ {
        self.chain_in(context::KERNEL)
    }

    /// The program's part of the call chain, innermost first.
    pub fn user_chain(&self) -> impl Iterator<Item = u64> + '_ {
        self.chain_in(context::USER)
    }

    fn chain_in(&self, wanted: u64) -> impl Iterator<Item = u64> + '_ {
        let mut present = if self.in_kernel { context::KERNEL } else { context::USER };
        self.chain().filter(move |&word| {
            present = if word >= context::MAX { word } else { present };
            word < context::MAX && present == wanted
        })
    }

    /// The source, the destination and the flags of each jump, newest first.
    pub fn jumps(&self) -> impl Iterator<Item = [u64; 3]> + '_ {
        let entries = self.branches.as_chunks::<8>().0.as_chunks::<3>().0.iter();
        entries.map(|entry| entry.map(u64::from_le_bytes)).filter(|&[from, to, _]| from != 0 || to != 0)
    }
}

/// An event's total, as in `struct read_format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How often it occurred. For a clock, nanoseconds.
    pub value: u64,
    /// `time_enabled`: how long it was meant to count. That exceeds `running_ns` if a hardware counter had to be shared.
    pub enabled_ns: u64,
    /// `time_running`: how long it was counting, which for a thread's event is CPU time.
    pub running_ns: u64,
    /// `PERF_FORMAT_LOST`: how many of its records were lost.
    pub lost: u64,
    /// The kernel's id of the event.
    pub id: u64,
}

impl Count {
    /// The count of a clock that ran for this long.
    pub fn of_time(ns: u64) -> Self {
        Self { value: ns, enabled_ns: ns, running_ns: ns, ..Self::default() }
    }

    /// What was counted after `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled_ns: self.enabled_ns.saturating_sub(earlier.enabled_ns),
            running_ns: self.running_ns.saturating_sub(earlier.running_ns),
            lost: self.lost.saturating_sub(earlier.lost),
            id: self.id,
        }
    }
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| Self {
            value: sum.value.saturating_add(count.value),
            enabled_ns: sum.enabled_ns + count.enabled_ns,
            running_ns: sum.running_ns + count.running_ns,
            lost: sum.lost + count.lost,
            id: 0,
        })
    }
}

/// A record of a ring.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PerfRecord<'a> {
    /// `PERF_RECORD_SAMPLE`.
    Sample(PerfSample<'a>),
    /// `PERF_RECORD_MMAP` or `PERF_RECORD_MMAP2`: a process mapped code.
    Map {
        /// The thread that did it.
        task: Task,
        /// What it mapped.
        mapping: Mapping,
    },
    /// `PERF_RECORD_COMM`: a thread got a name.
    Name {
        /// The thread.
        task: Task,
        /// Its name.
        name: String,
        /// `PERF_RECORD_MISC_COMM_EXEC`: whether it was by `execve`, which also empties the address space.
        exec: bool,
    },
    /// `PERF_RECORD_FORK`: a thread or a process began.
    Fork {
        /// The new thread.
        task: Task,
        /// The thread that made it.
        parent: Task,
    },
    /// `PERF_RECORD_EXIT`: a thread ended.
    Exit(Task),
    /// `PERF_RECORD_READ`: a thread's total on one CPU, which `inherit_stat` has it send as it ends.
    Total {
        /// The thread.
        task: Task,
        /// Its total.
        count: Count,
    },
    /// `PERF_RECORD_SWITCH` or `PERF_RECORD_SWITCH_CPU_WIDE`: a thread came onto a CPU, or left it.
    Switch {
        /// The thread.
        task: Task,
        /// The time of the switch.
        time: u64,
        /// Its direction and cause.
        kind: Switch,
    },
    /// `PERF_RECORD_LOST`: the ring had no room for this many records.
    Lost(u64),
    /// `PERF_RECORD_THROTTLE`: the kernel stopped sampling for a while.
    Throttle,
    /// `PERF_RECORD_UNTHROTTLE`: the kernel went on sampling.
    Unthrottle,
    /// A kind of record that has no use here.
    Other,
}

impl PerfRecord<'_> {
    /// A copy that outlives the ring.
    pub fn into_owned(self) -> PerfRecord<'static> {
        match self {
            Self::Sample(sample) => PerfRecord::Sample(PerfSample {
                callchain: sample.callchain.into_owned().into(),
                counts: sample.counts.into_owned().into(),
                fields: sample.fields.into_owned().into(),
                branches: sample.branches.into_owned().into(),
                registers: sample.registers.into_owned().into(),
                stack: sample.stack.into_owned().into(),
                ..sample
            }),
            Self::Map { task, mapping } => PerfRecord::Map { task, mapping },
            Self::Name { task, name, exec } => PerfRecord::Name { task, name, exec },
            Self::Fork { task, parent } => PerfRecord::Fork { task, parent },
            Self::Exit(task) => PerfRecord::Exit(task),
            Self::Total { task, count } => PerfRecord::Total { task, count },
            Self::Switch { task, time, kind } => PerfRecord::Switch { task, time, kind },
            Self::Lost(count) => PerfRecord::Lost(count),
            Self::Throttle => PerfRecord::Throttle,
            Self::Unthrottle => PerfRecord::Unthrottle,
            Self::Other => PerfRecord::Other,
        }
    }
}
