//! What the kernel reports. Large fields borrow from the ring until someone needs to keep them.

use std::borrow::Cow;

/// A thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// Its process's id.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

/// One sample. Fields that were not asked for are zero or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The thread that was running.
    pub task: Task,
    /// When.
    pub time: u64,
    /// The CPU.
    pub cpu: u32,
    /// The instruction that was interrupted.
    pub ip: u64,
    /// Whether that instruction is the kernel's.
    pub in_kernel: bool,
    /// How much of the event the sample stands for.
    pub period: u64,
    /// The kernel's own call chain as 64-bit words, innermost first, with context marks.
    pub callchain: Cow<'a, [u8]>,
    /// The user registers as 64-bit words. Empty unless the thread is a 64-bit user thread.
    pub registers: Cow<'a, [u8]>,
    /// The bytes of the user stack that the kernel could copy.
    pub stack: Cow<'a, [u8]>,
    /// Whether the recorder dropped some of those bytes.
    pub shortened: bool,
}

impl Sample<'_> {
    /// The kernel's part of the call chain, innermost first.
    pub fn kernel_chain(&self) -> impl Iterator<Item = u64> + '_ {
        const KERNEL: u64 = -128i64 as u64;
        const FIRST_MARK: u64 = -4095i64 as u64;
        let words = self.callchain.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        words.skip_while(|&word| word != KERNEL).skip(1).take_while(|&word| word < FIRST_MARK)
    }
}

/// How a mapped file can be told from another of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    /// By its GNU build id.
    BuildId(Vec<u8>),
    /// By its inode number and, where the file system has one, the inode's generation.
    Inode(u64, u64),
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Where `start` is in the file.
    pub offset: u64,
    /// The file as the process sees it, or a name such as `[vdso]` or `//anon`. It need not be UTF-8.
    pub path: Vec<u8>,
    /// Which file it was.
    pub identity: FileIdentity,
}

impl Mapping {
    /// Whether no file, and not the vDSO, is behind it.
    pub fn is_anonymous(&self) -> bool {
        let special = [&b"//"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        let is_file = self.path.starts_with(b"/") && !special.iter().any(|name| self.path.starts_with(name));
        !is_file && self.path != b"[vdso]"
    }

    /// The path without the kernel's remark that the file has been deleted.
    pub fn file_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }
}

/// An event's total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How often it occurred. For a clock, nanoseconds.
    pub value: u64,
    /// How long it was counting, which for a thread's event is CPU time.
    pub running_ns: u64,
    /// How many of its records were lost.
    pub lost: u64,
}

/// A record of a ring.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A sample.
    Sample(Sample<'a>),
    /// A process mapped code.
    Map {
        /// The thread that did it.
        task: Task,
        /// What it mapped.
        mapping: Mapping,
    },
    /// A thread got a name.
    Name {
        /// The thread.
        task: Task,
        /// Its name.
        name: String,
        /// Whether by `execve`, which also empties the address space.
        exec: bool,
    },
    /// A thread or a process began.
    Fork {
        /// The new thread.
        task: Task,
        /// The thread that made it.
        parent: Task,
    },
    /// A thread ended.
    Exit(Task),
    /// A thread's total on one CPU, sent when it ends.
    Total {
        /// The thread.
        task: Task,
        /// Its total.
        count: Count,
    },
    /// The ring had no room for this many records.
    Lost(u64),
    /// The kernel stopped sampling for a while.
    Throttle,
    /// It went on.
    Unthrottle,
    /// A kind of record that has no use here.
    Other,
}

impl Record<'_> {
    /// A copy that outlives the ring.
    pub fn into_owned(self) -> Record<'static> {
        match self {
            Self::Sample(sample) => Record::Sample(Sample {
                callchain: sample.callchain.into_owned().into(),
                registers: sample.registers.into_owned().into(),
                stack: sample.stack.into_owned().into(),
                ..sample
            }),
            Self::Map { task, mapping } => Record::Map { task, mapping },
            Self::Name { task, name, exec } => Record::Name { task, name, exec },
            Self::Fork { task, parent } => Record::Fork { task, parent },
            Self::Exit(task) => Record::Exit(task),
            Self::Total { task, count } => Record::Total { task, count },
            Self::Lost(count) => Record::Lost(count),
            Self::Throttle => Record::Throttle,
            Self::Unthrottle => Record::Unthrottle,
            Self::Other => Record::Other,
        }
    }
}
