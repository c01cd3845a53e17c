//! Opens and controls events.
#![allow(unsafe_code)]

use crate::{Count, Layout, read_format, sample_type};
use perf_event_open_sys::{bindings as abi, ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// What an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Processor cycles.
    Cycles,
    /// Nanoseconds on a CPU, by a timer.
    CpuClock,
    /// Nothing.
    Dummy,
}

/// Parts of the interface that older kernels refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// A count of lost records on `read` (Linux 6.0).
    pub lost_count: bool,
    /// Build ids in mapping records (Linux 5.12).
    pub build_ids: bool,
}

/// How to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The event.
    pub counter: Counter,
    /// Samples a second.
    pub frequency: u64,
    /// Whether to sample the kernel too.
    pub kernel: bool,
    /// The user registers to copy.
    pub registers: u64,
    /// The bytes of user stack to copy: a multiple of 8, below 65,536.
    pub stack_bytes: u32,
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Samples of a thread and its descendants, and each descendant's total when it ends.
    Samples(Sampling),
    /// Their mappings, names, forks and exits.
    Changes,
    /// The total of the thread alone, with no samples.
    OwnTotal(Sampling),
}

/// When an event starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// As it is opened.
    Now,
    /// When its thread calls `execve`.
    AtExec,
    /// When it is enabled.
    Later,
}

/// Everything about an event but its thread and CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// What it is for.
    pub source: Source,
    /// What the kernel supports.
    pub features: Features,
    /// When it starts.
    pub start: Start,
    /// How full its ring is when `poll` reports it.
    pub wake_at_bytes: u32,
}

impl Attributes {
    /// What the event's records look like.
    pub fn layout(&self) -> Layout {
        use sample_type::*;
        let lost = if self.features.lost_count { read_format::LOST } else { 0 };
        let mut layout = Layout {
            sample_type: TID | TIME,
            read_format: read_format::TOTAL_TIME_RUNNING | lost,
            registers: 0,
        };
        if let Source::Samples(sampling) = self.source {
            layout.sample_type |= IP | CPU | PERIOD | REGS_USER | STACK_USER;
            layout.sample_type |= if sampling.kernel { CALLCHAIN } else { 0 };
            layout.registers = sampling.registers;
        }
        layout
    }

    fn raw(&self) -> abi::perf_event_attr {
        let layout = self.layout();
        let mut attr = abi::perf_event_attr {
            size: abi::PERF_ATTR_SIZE_VER5,
            sample_type: layout.sample_type,
            read_format: layout.read_format,
            sample_regs_user: layout.registers,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_exclude_hv(1);
        attr.set_exclude_kernel(1);
        attr.set_disabled((self.start != Start::Now).into());
        attr.set_enable_on_exec((self.start == Start::AtExec).into());
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = self.wake_at_bytes;
        let counter = match self.source {
            Source::Samples(sampling) => {
                attr.set_inherit(1);
                attr.set_inherit_stat(1);
                attr.set_freq(1);
                attr.__bindgen_anon_1.sample_freq = sampling.frequency;
                attr.set_exclude_kernel((!sampling.kernel).into());
                attr.set_exclude_callchain_user(1);
                attr.sample_stack_user = sampling.stack_bytes;
                sampling.counter
            }
            Source::Changes => {
                attr.set_inherit(1);
                attr.set_mmap(1);
                attr.set_mmap2(1);
                attr.set_build_id(self.features.build_ids.into());
                attr.set_comm(1);
                attr.set_comm_exec(1);
                attr.set_task(1);
                Counter::Dummy
            }
            // A clock counts time in the kernel even when it may not sample there.
            Source::OwnTotal(sampling) => {
                attr.set_exclude_kernel((!sampling.kernel).into());
                sampling.counter
            }
        };
        (attr.type_, attr.config) = match counter {
            Counter::Cycles => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES.into()),
            Counter::CpuClock => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into()),
            Counter::Dummy => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into()),
        };
        attr
    }
}

/// An open event.
#[derive(Debug)]
pub struct Event {
    file: File,
    layout: Layout,
}

impl Event {
    /// Opens an event on thread `tid`, or for 0 the calling thread, on one CPU or on all.
    pub fn open(attributes: &Attributes, tid: u32, cpu: Option<u32>) -> io::Result<Self> {
        let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), abi::PERF_FLAG_FD_CLOEXEC.into());
        // SAFETY: the attributes are initialised, and no smaller than the size that they state.
        let fd = checked(unsafe { perf_event_open(&mut attributes.raw(), tid as i32, cpu, -1, flags) })?;
        // SAFETY: the descriptor is new, and no one else has it.
        Ok(Self { file: unsafe { File::from_raw_fd(fd) }, layout: attributes.layout() })
    }

    /// What its records look like.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Sends its records to the ring of `owner`, which must be on the same CPU.
    pub fn share_ring_of(&self, owner: &Event) -> io::Result<()> {
        // SAFETY: both descriptors are open events.
        checked(unsafe { ioctls::SET_OUTPUT(self.file.as_raw_fd(), owner.file.as_raw_fd()) }).map(drop)
    }

    /// Starts it and its inherited copies.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open event.
        checked(unsafe { ioctls::ENABLE(self.file.as_raw_fd(), 0) }).map(drop)
    }

    /// Stops it and its inherited copies.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open event.
        checked(unsafe { ioctls::DISABLE(self.file.as_raw_fd(), 0) }).map(drop)
    }

    /// Its total, with that of its inherited copies, ended or not.
    pub fn count(&self) -> io::Result<Count> {
        let mut bytes = [0; 24];
        let len = (&self.file).read(&mut bytes)?;
        self.layout.count(&bytes[..len]).map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
