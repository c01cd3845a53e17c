//! The process's ring, and the socket by which the recorder gets it.

use super::{Timespec, config, now, reported_code, thread_name};
use crate::protocol::{Message, MessageSubject};
use crate::ring::{CAPACITY, Fields, MAPPED_BYTES, Reservation, Ring, State};
use crate::sys::constants::*;
use crate::sys::{self, Call, syscall};
use core::ffi::c_char;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

/// Stacks leave this much of the ring free. A lost release would turn into a leak, so releases have room for longer.
const ROOM_FOR_RELEASES: usize = CAPACITY / 8;
/// A thread waits for room while the recorder makes progress, and otherwise for this long.
const MAX_STALL_NS: u64 = 2_000_000_000;
const SLEEP_NS: u64 = 200_000;
const SLEEPS_BETWEEN_CHECKS: u32 = 50;

const AT_FDCWD: usize = -100isize as usize;
const CLOEXEC: usize = 0o200_0000;
const NONBLOCK: usize = 0o4000;

/// The kernel fills this with zeros in a forked child, which then opens a ring of its own. Unlike `pthread_atfork`
/// that also covers `_Fork` and `clone`.
struct PerProcess {
    ring: AtomicPtr<u8>,
    is_opening: AtomicBool,
    /// One more than the tail at which the recorder was last found to stand still.
    stalled_at: AtomicU64,
}

static PER_PROCESS: AtomicPtr<PerProcess> = AtomicPtr::new(null_mut());
/// Set once there is no recorder to reach.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
static IS_CONFINED: AtomicBool = AtomicBool::new(false);

fn per_process() -> Option<&'static PerProcess> {
    // SAFETY: the page is never unmapped, and zeros are valid.
    unsafe { PER_PROCESS.load(Acquire).as_ref() }
}

pub(super) struct Descriptor(usize);

impl Descriptor {
    /// Opens a file for reading.
    pub fn open(path: *const c_char) -> Option<Self> {
        const O_NOCTTY: usize = 0o400;
        // SAFETY: the kernel checks the path.
        let opened =
            unsafe { syscall(Call::openat, [AT_FDCWD, path as usize, CLOEXEC | NONBLOCK | O_NOCTTY]) };
        opened.ok().map(Self)
    }

    /// Returns the number of bytes, which is 0 at the end and after an error.
    pub fn read(&self, buffer: &mut [u8]) -> usize {
        // SAFETY: the kernel writes no more than it is told.
        unsafe { syscall(Call::read, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }.unwrap_or(0)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall(Call::close, [self.0]).ok() };
    }
}

pub(super) fn may_read(path: *const c_char) -> bool {
    const R_OK: usize = 4;
    // SAFETY: the kernel checks the path.
    unsafe { syscall(Call::faccessat, [AT_FDCWD, path as usize, R_OK]).is_ok() }
}

pub(super) fn process_id() -> u32 {
    // SAFETY: the call has no arguments.
    unsafe { syscall(Call::getpid, []).unwrap_or(0) as u32 }
}

/// Why the recorder could not be reached.
enum Unreachable {
    /// The process has no descriptor to spare, or the recorder is behind.
    ForNow,
    ForGood,
}

fn connect() -> Result<Descriptor, Unreachable> {
    const AF_UNIX: u16 = 1;
    const SOCK_STREAM: usize = 1;
    #[repr(C)]
    struct Address {
        family: u16,
        path: [u8; 108],
    }
    let address = Address { family: AF_UNIX, path: *config().socket.padded() };
    // SAFETY: `Address` is `struct sockaddr_un`.
    unsafe {
        let socket = syscall(Call::socket, [AF_UNIX.into(), SOCK_STREAM | CLOEXEC | NONBLOCK]);
        let socket = Descriptor(socket.map_err(|_| Unreachable::ForNow)?);
        match syscall(Call::connect, [socket.0, &raw const address as usize, size_of::<Address>()]) {
            Ok(_) => Ok(socket),
            Err(EAGAIN) => Err(Unreachable::ForNow),
            Err(_) => Err(Unreachable::ForGood),
        }
    }
}

fn send(socket: &Descriptor, message: &Message, attached: Option<&Descriptor>) -> Option<()> {
    const SOL_SOCKET: i32 = 1;
    const SCM_RIGHTS: i32 = 1;
    const MSG_NOSIGNAL: usize = 0x4000;
    /// `struct cmsghdr` with one descriptor.
    #[repr(C)]
    struct Control {
        len: usize,
        level: i32,
        kind: i32,
        descriptor: i32,
    }
    /// `struct msghdr`.
    #[repr(C)]
    struct Header<'a> {
        name: usize,
        name_len: usize,
        parts: &'a IoVec,
        part_count: usize,
        control: Option<&'a Control>,
        control_len: usize,
        flags: usize,
    }
    let bytes = message.encode();
    let len = core::mem::offset_of!(Control, descriptor) + size_of::<i32>();
    let control =
        attached.map(|it| Control { len, level: SOL_SOCKET, kind: SCM_RIGHTS, descriptor: it.0 as i32 });
    let header = Header {
        name: 0,
        name_len: 0,
        parts: &IoVec { start: bytes.as_ptr() as usize, len: bytes.len() },
        part_count: 1,
        control: control.as_ref(),
        control_len: if control.is_some() { size_of::<Control>() } else { 0 },
        flags: 0,
    };
    // SAFETY: the header and all that it points to outlive the call.
    unsafe { syscall(Call::sendmsg, [socket.0, &raw const header as usize, MSG_NOSIGNAL]) }.ok().map(drop)
}

/// `struct iovec`.
#[repr(C)]
pub(super) struct IoVec {
    pub start: usize,
    pub len: usize,
}

/// Sends a message that needs no ring. It changes no memory, so it may be called in a child of `vfork`.
pub(super) fn tell(message: &Message) {
    if let Ok(socket) = connect() {
        send(&socket, message, None);
    }
}

/// Call it once, before the rest.
pub(super) fn prepare() -> Option<()> {
    let page = sys::map_zeros(size_of::<PerProcess>())?.as_ptr();
    // SAFETY: the page is new.
    unsafe { syscall(Call::madvise, [page as usize, sys::page_size(), MADV_WIPEONFORK]).ok()? };
    PER_PROCESS.store(page.cast(), Release);
    Some(())
}

/// Memory without a file, so that no stack reaches a disk. It cannot shrink under the recorder.
fn new_shared_memory() -> Option<(Descriptor, NonNull<u8>)> {
    const RLIMIT_FSIZE: usize = 1;
    const MFD_CLOEXEC: usize = 1;
    const MFD_ALLOW_SEALING: usize = 2;
    const F_ADD_SEALS: usize = 1033;
    const F_SEAL_SHRINK: usize = 2;
    // A file that is larger than the limit would end the program with SIGXFSZ.
    if sys::soft_limit(RLIMIT_FSIZE) < MAPPED_BYTES {
        return None;
    }
    // SAFETY: each call gets what its manual asks for, and the mapping is a new one.
    unsafe {
        let name = c"calor-heap".as_ptr() as usize;
        let file = Descriptor(syscall(Call::memfd_create, [name, MFD_CLOEXEC | MFD_ALLOW_SEALING]).ok()?);
        syscall(Call::ftruncate, [file.0, MAPPED_BYTES]).ok()?;
        syscall(Call::fcntl, [file.0, F_ADD_SEALS, F_SEAL_SHRINK]).ok()?;
        let start =
            syscall(Call::mmap, [0, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file.0, 0]).ok()?;
        for advice in [MADV_DONTFORK, MADV_DONTDUMP] {
            syscall(Call::madvise, [start, MAPPED_BYTES, advice]).ok();
        }
        Some((file, NonNull::new(start as *mut u8)?))
    }
}

/// Makes a ring, and hands it to the recorder. An earlier one stays mapped, since another thread may be in it.
#[cold]
#[inline(never)]
pub(super) fn open(subject: MessageSubject) -> Option<Ring> {
    let process = per_process()?;
    if process.is_opening.swap(true, Acquire) {
        return None;
    }
    let start = match connect() {
        Err(Unreachable::ForNow) => None,
        socket => {
            let message = Message { subject, pid: process_id(), time: now(), name: thread_name() };
            let start = socket.ok().and_then(|socket| {
                let (file, start) = new_shared_memory()?;
                send(&socket, &message, Some(&file))?;
                Some(start)
            });
            HAS_ENDED.store(start.is_none(), Relaxed);
            start
        }
    };
    if let Some(start) = start {
        reported_code::start_anew();
        process.ring.store(start.as_ptr(), Release);
    }
    process.is_opening.store(false, Release);
    // SAFETY: the mapping has that size, and is never unmapped.
    start.map(|start| unsafe { Ring::new(start) })
}

pub(super) fn has_ended() -> bool {
    HAS_ENDED.load(Relaxed)
}

/// Whether the agent must make no system call.
pub(super) fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

/// Makes that so. True unless it was so already.
pub(super) fn confine() -> bool {
    !IS_CONFINED.swap(true, Relaxed)
}

/// Has the agent do nothing more in this process.
pub(super) fn end() {
    HAS_ENDED.store(true, Relaxed);
}

/// The ring, if the process has one that is being read.
pub(super) fn ring() -> Option<Ring> {
    // SAFETY: as in `open`.
    let ring = unsafe { Ring::new(NonNull::new(per_process()?.ring.load(Acquire))?) };
    match ring.state() {
        State::Recording | State::Paused => Some(ring).filter(|_| !has_ended()),
        State::Closed => None,
        State::Dismissed => {
            HAS_ENDED.store(true, Relaxed);
            None
        }
    }
}

/// The same, but a forked child gets its own now. A ring that a child of `vfork` has opened is closed when that
/// child ends, and its parent then gets another too.
pub(super) fn ring_or_open() -> Option<Ring> {
    ring().or_else(|| if has_ended() { None } else { open(MessageSubject::Forked) })
}

/// Reserves an entry, and waits for room if need be. `None` if the recorder has ended or stands still.
pub(super) fn reserve<F: Fields>(ring: Ring, payload_len: usize) -> Option<Reservation<F>> {
    let spare = if payload_len > 0 { ROOM_FOR_RELEASES } else { 0 };
    ring.reserve(payload_len, spare).or_else(|| wait_and_reserve(ring, payload_len, spare))
}

#[cold]
#[inline(never)]
fn wait_and_reserve<F: Fields>(ring: Ring, payload_len: usize, spare: usize) -> Option<Reservation<F>> {
    let stalled_at = &per_process()?.stalled_at;
    let (mut tail, mut moved_ns, mut sleeps) = (ring.tail(), now(), 0);
    while stalled_at.load(Relaxed) != tail + 1 && self::ring().is_some() && !is_confined() {
        let pause = Timespec { seconds: 0, nanoseconds: SLEEP_NS };
        // SAFETY: the kernel only reads `pause`.
        unsafe { syscall(Call::nanosleep, [&raw const pause as usize, 0]).ok() };
        if let Some(reservation) = ring.reserve(payload_len, spare) {
            return Some(reservation);
        }
        sleeps += 1;
        if ring.tail() != tail {
            (tail, moved_ns) = (ring.tail(), now());
        } else if now().abs_diff(moved_ns) > MAX_STALL_NS {
            stalled_at.store(tail + 1, Relaxed);
        } else if sleeps % SLEEPS_BETWEEN_CHECKS == 0
            && may_read(config().socket.as_ptr())
            && matches!(connect(), Err(Unreachable::ForGood))
        {
            // The socket is there and nobody listens, so the recorder was killed.
            HAS_ENDED.store(true, Relaxed);
        }
    }
    None
}
