//! What the resolver takes in. Every engine, and the reader of perf.data, converts to these types.

use calor_process::{Mapping, Switch, Task};
use calor_profile::{StackEnd, WaitKind};
use calor_runtime::{LiveMemory, MemoryRegion, StopReaders};
use calor_unwind::{Arch, Registers, StackCopy};
use std::borrow::Cow;
use std::time::SystemTime;

/// Something that happened to a recorded thread. Records are given in the order of their times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A thread was sampled.
    Sample(UnresolvedSample<'a>),
    /// A thread was stopped to read a stack that may be too deep for the kernel's copy. The sample has no
    /// weight of its own: it shares that of the thread's samples whose copy was too short.
    Stop {
        /// What was read.
        sample: UnresolvedSample<'a>,
        /// How many of the thread's ordinary samples are taken for each stop.
        samples_per_stop: u32,
        /// Whether the thread left its CPU for this. It does not if it is read in a sample's own interrupt.
        held_thread: bool,
    },
    /// The engine has begun or ceased to stop a thread.
    Stopping {
        /// The thread.
        task: Task,
        /// Whether its stops are coming.
        state: Stopping,
    },
    /// A process mapped code.
    Map {
        /// The thread that did it.
        task: Task,
        /// What it mapped.
        mapping: Mapping,
        /// When a recorder learned of it. A file that has been written since is no longer what was mapped.
        seen_at: Option<SystemTime>,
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
    /// A thread came onto a CPU, or left it.
    Switch {
        /// The thread.
        task: Task,
        /// The time of the switch.
        time: u64,
        /// Its direction and cause.
        kind: Switch,
    },
    /// A thread was seen in a system call, during its wait in progress.
    Blocked {
        /// The thread.
        task: Task,
        /// What the call waits for.
        call: BlockingCall,
    },
    /// One thread ended another's wait.
    Wakeup {
        /// The thread that was waiting.
        task: Task,
        /// The other, at that instant. The sample is of the event of waits, and has no weight.
        waker: UnresolvedSample<'a>,
    },
}

/// What a system call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockingCall {
    /// The kind of thing. Every futex but that of a join counts as a lock.
    pub kind: WaitKind,
    /// The address of a futex.
    pub address: Option<u64>,
}

/// Whether a thread is being stopped for its deep stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stopping {
    /// It is not being stopped.
    #[default]
    Off,
    /// It is, wherever it can be sampled.
    On,
    /// It is, but only while it runs its own code, though it is sampled in the kernel too.
    InProgram,
    /// It cannot be, or not without harm.
    Refused,
}

/// A thread at one instant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnresolvedSample<'a> {
    /// The event's position in [`Setup::events`](crate::Setup::events).
    pub event: u16,
    /// The thread.
    pub task: Task,
    /// The instant, in nanoseconds.
    pub time: u64,
    /// The CPU that it was on, or [`NO_CPU`](calor_profile::NO_CPU).
    pub cpu: u32,
    /// How much of the event the sample stands for.
    pub weight: u64,
    /// Where it was in the kernel, if it was there.
    pub kernel: Option<KernelStack>,
    /// Where it was in the program.
    pub user: UserStack<'a>,
    /// The latest jumps, newest first.
    pub jumps: Vec<Jump>,
    /// A tracepoint's fields, as the kernel wrote them.
    pub fields: Vec<u8>,
}

/// The kernel's frames of a sample.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelStack {
    /// The instruction that was interrupted.
    pub ip: u64,
    /// The kernel's own walk, innermost first. It is empty if none was asked for.
    pub chain: Vec<u64>,
}

/// A jump that the processor remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    /// The address of the jump.
    pub from: u64,
    /// Its destination.
    pub to: u64,
    /// The flags of `perf_branch_entry`, which a raw recording keeps.
    pub flags: u64,
}

/// What is known of a thread's user frames.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum UserStack<'a> {
    /// Registers and memory, to be walked.
    Snapshot(Snapshot<'a>),
    /// Frames that someone else has found.
    Walked {
        /// The instruction that was running, and then the return addresses.
        frames: Vec<u64>,
        /// Why there are no more.
        end: StackEnd,
    },
    /// The thread may not be looked at.
    #[default]
    Unreadable,
}

/// A thread's registers, and regions of its memory as they were at the same instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot<'a> {
    /// Of a blocked thread, only the stack pointer and the program counter may be known.
    pub registers: Box<Registers>,
    /// The bytes from the stack pointer upwards.
    pub stack: Cow<'a, [u8]>,
    /// Other stacks of the thread, such as the one that a signal interrupted, and its runtimes' frames.
    pub others: Vec<MemoryRegion>,
    /// The return addresses that the kernel found by following the frame pointer, innermost first, if it was asked to.
    /// They count only where a runtime knows that its code keeps frame pointers.
    pub frame_chain: Vec<u64>,
    /// Whether the recorder had fallen behind, and dropped some of the bytes.
    pub shortened: bool,
}

impl<'a> Snapshot<'a> {
    /// A snapshot of one stack.
    pub fn new(registers: Registers, stack: impl Into<Cow<'a, [u8]>>) -> Self {
        Self {
            registers: Box::new(registers),
            stack: stack.into(),
            others: Vec::new(),
            frame_chain: Vec::new(),
            shortened: false,
        }
    }

    /// Adds the frames that the process's runtimes keep outside the stack. The thread must have stood still since
    /// the registers were read.
    pub fn add_runtime_frames(
        &mut self,
        arch: Arch,
        task: Task,
        readers: &StopReaders,
        memory: &dyn LiveMemory,
    ) {
        let stack = StackCopy { start: self.registers.get(arch.sp()).unwrap_or(0), bytes: &self.stack };
        for reader in readers.of(task.pid) {
            reader.read(task, &self.registers, stack, memory, &mut self.others);
        }
    }

    /// Whether it holds memory apart from the stack that the thread is on, as only a stop can. The red zone, which
    /// ends at the stack pointer, is part of that stack.
    pub(crate) fn reaches_off_stack(&self, arch: Arch) -> bool {
        let sp = self.registers.get(arch.sp());
        self.others.iter().any(|region| region.start.checked_add(region.bytes.len() as u64) != sp)
    }

    /// How many bytes of memory it holds.
    pub fn size(&self) -> usize {
        self.stack.len() + self.others.iter().map(|region| region.bytes.len()).sum::<usize>()
    }
}

impl UnresolvedSample<'_> {
    /// A copy that outlives the buffer that it was read from.
    pub fn into_owned(self) -> UnresolvedSample<'static> {
        let user = match self.user {
            UserStack::Snapshot(snapshot) => {
                UserStack::Snapshot(Snapshot { stack: snapshot.stack.into_owned().into(), ..snapshot })
            }
            UserStack::Walked { frames, end } => UserStack::Walked { frames, end },
            UserStack::Unreadable => UserStack::Unreadable,
        };
        UnresolvedSample { user, ..self }
    }
}

impl Record<'_> {
    /// A copy that outlives the buffer that it was read from.
    pub fn into_owned(self) -> Record<'static> {
        match self {
            Self::Sample(sample) => Record::Sample(sample.into_owned()),
            Self::Stop { sample, samples_per_stop, held_thread } => {
                Record::Stop { sample: sample.into_owned(), samples_per_stop, held_thread }
            }
            Self::Stopping { task, state } => Record::Stopping { task, state },
            Self::Map { task, mapping, seen_at } => Record::Map { task, mapping, seen_at },
            Self::Name { task, name, exec } => Record::Name { task, name, exec },
            Self::Fork { task, parent } => Record::Fork { task, parent },
            Self::Exit(task) => Record::Exit(task),
            Self::Switch { task, time, kind } => Record::Switch { task, time, kind },
            Self::Blocked { task, call } => Record::Blocked { task, call },
            Self::Wakeup { task, waker } => Record::Wakeup { task, waker: waker.into_owned() },
        }
    }
}
