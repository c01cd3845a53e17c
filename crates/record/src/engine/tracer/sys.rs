//! The requests of `ptrace(2)` that nix lacks or restricts, with raw signal numbers.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use std::os::fd::{AsRawFd, OwnedFd};

/// What a syscall-stop reports in the place of a signal.
pub(super) const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

const POLL_IN: i32 = 1;

fn pid(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

fn options(traces_new_threads: bool) -> Options {
    let mut options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACEEXEC;
    options.set(Options::PTRACE_O_TRACECLONE, traces_new_threads);
    options
}

/// Begins to trace a thread, without stopping it. The processes that it starts are not traced.
pub(super) fn seize(tid: u32, traces_new_threads: bool) -> nix::Result<()> {
    ptrace::seize(pid(tid), options(traces_new_threads))
}

/// Has the threads that a stopped thread starts from now on traced too.
pub(super) fn trace_new_threads(tid: u32) -> nix::Result<()> {
    ptrace::setoptions(pid(tid), options(true))
}

/// Asks a traced thread to stop.
pub(super) fn interrupt(tid: u32) -> nix::Result<()> {
    ptrace::interrupt(pid(tid))
}

/// The ways to end a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resume {
    /// It runs on, traced.
    Continue,
    /// It runs until it enters or leaves a system call.
    ToSystemCall,
    /// It stays stopped by job control, until SIGCONT.
    Listen,
    /// It is traced no more.
    Detach,
}

/// Ends a stop, delivering `signal` unless it is 0. A thread that has been killed meanwhile refuses.
pub(super) fn resume(tid: u32, how: Resume, signal: i32) -> nix::Result<()> {
    let request = match how {
        Resume::Continue => libc::PTRACE_CONT,
        Resume::ToSystemCall => libc::PTRACE_SYSCALL,
        Resume::Listen => libc::PTRACE_LISTEN,
        Resume::Detach => libc::PTRACE_DETACH,
    };
    // SAFETY: these requests read and write no memory of ours.
    Errno::result(unsafe { libc::ptrace(request, tid as libc::pid_t, 0usize, signal as usize) }).map(drop)
}

/// What a traced thread has to report.
#[derive(Clone, Copy, Debug)]
pub(super) enum Report {
    /// `event` is a `PTRACE_EVENT_*`, or 0 at a signal or a system call.
    Stopped {
        signal: i32,
        event: i32,
    },
    Ended,
}

/// Waits for the next report of a thread that the calling thread traces. It is left in place: if Calor dies now, a signal
/// that the thread has stopped for is still delivered. `ECHILD` says that nothing is traced.
pub(super) fn next_report() -> nix::Result<Option<(u32, Report)>> {
    wait(libc::P_ALL, 0, libc::WNOWAIT | libc::__WNOTHREAD)
}

/// The same, without waiting.
pub(super) fn waiting_report() -> Option<(u32, Report)> {
    wait(libc::P_ALL, 0, libc::WNOWAIT | libc::__WNOTHREAD | libc::WNOHANG).ok()?
}

/// The same, of one thread and without waiting.
pub(super) fn report_of(tid: u32) -> Option<(u32, Report)> {
    wait(libc::P_PID, tid, libc::WNOWAIT | libc::WNOHANG).ok()?
}

/// Uses up the report of an `execve`. If the call has changed the thread's id, the kernel refuses every request
/// until then.
pub(super) fn acknowledge_exec(pid: u32) {
    // SAFETY: a zeroed `siginfo_t` is valid. Without `WEXITED`, the call cannot reap.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, pid, &raw mut info, libc::WSTOPPED | libc::WNOHANG | libc::__WALL);
    }
}

/// Releases a thread or a process if it has ended. Any thread of Calor's may do that.
pub(super) fn reap_if_ended(tid: u32) -> bool {
    matches!(report_of(tid), Some((_, Report::Ended))) && wait(libc::P_PID, tid, libc::WNOHANG).is_ok()
}

fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> nix::Result<Option<(u32, Report)>> {
    // SAFETY: a zeroed `siginfo_t` is valid, and `waitid` leaves it so or fills in a child's fields.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(kind, id, &raw mut info, flags | libc::WEXITED | libc::__WALL))?;
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let report = match code {
        libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED => Report::Ended,
        _ => Report::Stopped { signal: status & 0xff, event: status >> 8 },
    };
    Ok((tid != 0).then_some((tid, report)))
}

/// Whether the signal that a thread has stopped for says that a descriptor is readable, as an event's does.
pub(super) fn is_from_descriptor(tid: u32) -> bool {
    ptrace::getsiginfo(pid(tid)).is_ok_and(|info| info.si_code == POLL_IN)
}

/// Whether a syscall-stop is at the start of the call, and not at its end.
pub(super) fn is_entering_call(tid: u32) -> bool {
    const PTRACE_EVENTMSG_SYSCALL_ENTRY: libc::c_long = 1;
    ptrace::getevent(pid(tid)) == Ok(PTRACE_EVENTMSG_SYSCALL_ENTRY)
}

/// Whether a signal is queued for the process of a stopped thread.
pub(super) fn has_shared_signal(tid: u32) -> bool {
    const PEEK_SHARED: u32 = 1;
    queued_signal(tid, PEEK_SHARED, 0).is_some()
}

/// Whether `signal` is queued for a stopped thread because a descriptor is readable.
pub(super) fn is_queued_from_descriptor(tid: u32, signal: i32) -> bool {
    const MAX_LOOKED_AT: u64 = 64;
    let mut queue = (0..MAX_LOOKED_AT).map_while(|offset| queued_signal(tid, 0, offset));
    queue.any(|info| info.si_signo == signal && info.si_code == POLL_IN)
}

fn queued_signal(tid: u32, flags: u32, offset: u64) -> Option<libc::siginfo_t> {
    /// The kernel's `ptrace_peeksiginfo_args`.
    #[repr(C)]
    struct Peek {
        offset: u64,
        flags: u32,
        count: i32,
    }
    let peek = Peek { offset, flags, count: 1 };
    // SAFETY: a zeroed `siginfo_t` is valid. The kernel reads `peek`, and writes the one that it asks for.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let count =
            libc::ptrace(libc::PTRACE_PEEKSIGINFO, tid as libc::pid_t, &raw const peek, &raw mut info);
        (count > 0).then_some(info)
    }
}

/// The signals that a stopped thread blocks, a bit for each.
pub(super) fn signal_mask(tid: u32) -> Option<u64> {
    const PTRACE_GETSIGMASK: libc::c_long = 0x420a;
    let mut mask = 0u64;
    // SAFETY: the kernel writes the 8 bytes that it is told of.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, PTRACE_GETSIGMASK, tid as usize, 8usize, &raw mut mask) };
    (result == 0).then_some(mask)
}

pub(super) fn set_signal_mask(tid: u32, mask: u64) {
    const PTRACE_SETSIGMASK: libc::c_long = 0x420b;
    // SAFETY: the kernel reads the 8 bytes that it is told of.
    unsafe { libc::syscall(libc::SYS_ptrace, PTRACE_SETSIGMASK, tid as usize, 8usize, &raw const mask) };
}

/// Reads or writes a set of a stopped thread's registers. False unless the set has the size of `words`, which
/// it has not in a 32-bit thread.
pub(super) fn transfer_registers<T: Copy + Into<u64>>(
    tid: u32,
    set: usize,
    words: &mut [T],
    write: bool,
) -> bool {
    let request = if write { libc::PTRACE_SETREGSET } else { libc::PTRACE_GETREGSET };
    let mut room = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    // SAFETY: the kernel touches no more than `room` describes, and any bytes are valid unsigned integers.
    let result = unsafe { libc::ptrace(request, tid as libc::pid_t, set, &raw mut room) };
    result == 0 && room.iov_len == size_of_val(words)
}

/// The socket's `SO_RCVLOWAT`.
pub(super) fn low_water_mark(socket: &OwnedFd) -> Option<u64> {
    socket_option(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT).map(|bytes| u32::from_ne_bytes(bytes).into())
}

/// The socket's `SO_PEEK_OFF`, if that is set.
pub(super) fn peek_offset(socket: &OwnedFd) -> Option<u32> {
    i32::from_ne_bytes(socket_option(socket, libc::SOL_SOCKET, libc::SO_PEEK_OFF)?).try_into().ok()
}

/// The socket's `SO_PASSCRED`.
pub(super) fn passes_credentials(socket: &OwnedFd) -> bool {
    socket_option(socket, libc::SOL_SOCKET, libc::SO_PASSCRED)
        .is_some_and(|bytes| i32::from_ne_bytes(bytes) != 0)
}

/// Whether the next byte of a socket is the urgent one, as `sockatmark` says.
pub(super) fn is_at_mark(socket: &OwnedFd) -> bool {
    const SIOCATMARK: libc::Ioctl = 0x8905;
    let mut answer = 0i32;
    // SAFETY: the kernel writes one `int`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), SIOCATMARK, &raw mut answer) };
    result == 0 && answer != 0
}

/// How many bytes a TCP socket has taken to send, or has received, whichever is more.
pub(super) fn tcp_bytes(socket: &OwnedFd) -> Option<u64> {
    // Offsets in the kernel's `tcp_info`, of which libc's has only the start.
    const RECEIVED: usize = 128;
    const NOT_SENT: usize = 144;
    const SENT: usize = 200;
    let info: [u8; SENT + 8] = socket_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO)?;
    let count = |offset: usize| info[offset..].first_chunk().copied().map(u64::from_ne_bytes);
    let not_sent = u32::from_ne_bytes(*info[NOT_SENT..].first_chunk()?);
    Some(count(RECEIVED)?.max(count(SENT)? + u64::from(not_sent)))
}

/// `None` if the kernel has fewer bytes of it.
fn socket_option<const N: usize>(socket: &OwnedFd, level: i32, name: i32) -> Option<[u8; N]> {
    let (mut bytes, mut len) = ([0; N], N as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, bytes.as_mut_ptr().cast(), &raw mut len) };
    (result == 0 && len as usize == N).then_some(bytes)
}

/// The value of a file's extended attribute, if it is a short one.
pub(super) fn attribute(path: &str, name: &std::ffi::CStr) -> Option<Vec<u8>> {
    let path = std::ffi::CString::new(path).ok()?;
    let mut value = vec![0u8; 64];
    // SAFETY: both strings end in NUL, and the kernel writes at most `value.len()` bytes.
    let len = unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len()) };
    value.truncate(usize::try_from(len).ok()?);
    Some(value)
}
