//! Opens and controls events.
#![allow(unsafe_code)]

use crate::{Attributes, Count, Layout};
use perf_event_open_sys::{bindings as abi, ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

/// Whose work an event sees.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A thread, or for 0 the calling one.
    Thread(u32),
    /// Whatever runs on the event's CPU.
    Everyone,
    /// Of that, the members of the control group whose folder this is.
    Cgroup(BorrowedFd<'a>),
}

/// An open event.
#[derive(Debug)]
pub struct PerfEvent {
    file: File,
    layout: Layout,
}

impl PerfEvent {
    /// Opens an event on one CPU or on all, alone or in the group of `leader`.
    pub fn open(
        attributes: &Attributes,
        subject: Subject<'_>,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<Self> {
        let (pid, flags) = match subject {
            Subject::Thread(tid) => (tid as i32, 0),
            Subject::Everyone => (-1, 0),
            Subject::Cgroup(folder) => (folder.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
        };
        let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), (flags | abi::PERF_FLAG_FD_CLOEXEC).into());
        let leader = leader.map_or(-1, |leader| leader.file.as_raw_fd());
        let open = |attributes: &Attributes| {
            // SAFETY: the attributes are initialised, and no smaller than the size that they state.
            checked(unsafe { perf_event_open(&mut attributes.raw(), pid, cpu, leader, flags) })
        };
        // Arm takes a PMU's number in a generic event only from Linux 6.6, but finds the PMU by the CPU.
        let plain = Attributes { code: attributes.code.on_any_core(), ..*attributes };
        let result = open(attributes)
            .or_else(|cause| if cpu >= 0 && plain != *attributes { open(&plain) } else { Err(cause) });
        log::trace!(target: "Events", "open for {subject:?} on CPU {cpu}, leader {leader}: {result:?}: {attributes:?}");
        // SAFETY: the descriptor is new, and no one else has it.
        Ok(Self { file: unsafe { File::from_raw_fd(result?) }, layout: attributes.layout() })
    }

    /// The id that its records carry, and those of its inherited copies.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is an open event, and the request writes one word.
        checked(unsafe { ioctls::ID(self.file.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// What its records look like.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Sends its records to the ring of `owner`, which must be on the same CPU.
    pub fn share_ring_of(&self, owner: &PerfEvent) -> io::Result<()> {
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

    /// Changes how often it is sampled. Inherited copies keep their own period.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the descriptor is an open event, and the request reads one word.
        checked(unsafe { libc::ioctl(self.file.as_raw_fd(), abi::PERIOD as _, &raw const period) }).map(drop)
    }

    /// Has the kernel send `signal` to the thread `tid` at each sample, until the event is closed.
    pub fn signal_at_each_sample(&self, tid: u32, signal: i32) -> io::Result<()> {
        // From `asm-generic/fcntl.h`.
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let (fd, owner) = (self.file.as_raw_fd(), [F_OWNER_TID, tid as i32]);
        // SAFETY: the descriptor is open, and `owner` is laid out as `struct f_owner_ex`.
        unsafe {
            checked(libc::fcntl(fd, F_SETOWN_EX, &raw const owner))?;
            checked(libc::fcntl(fd, F_SETSIG, signal))?;
            checked(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    /// Has a BPF program run in the interrupt of each sample. Copies that have been inherited already do not get it.
    pub fn run_at_each_sample(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open.
        checked(unsafe { ioctls::SET_BPF(self.file.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// Its total, with that of its inherited copies, ended or not.
    pub fn count(&self) -> io::Result<Count> {
        let mut bytes = [0; 40];
        let len = (&self.file).read(&mut bytes)?;
        self.layout.count(&bytes[..len]).map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
