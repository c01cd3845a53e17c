//! The system calls that a stop can break off, and where those that move bytes keep them.

use libc::c_long;

/// libc leaves it out.
pub(super) const SYS_IO_PGETEVENTS: c_long = if cfg!(target_arch = "aarch64") { 292 } else { 333 };
/// libc leaves it out for aarch64.
pub(super) const SYS_SENDFILE: c_long = if cfg!(target_arch = "aarch64") { 71 } else { 40 };

/// A system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

impl Call {
    /// The descriptors that a call which moves bytes or messages names.
    pub fn descriptors(self) -> impl Iterator<Item = u64> {
        let positions: &[usize] = match self.number {
            libc::SYS_getrandom => &[],
            SYS_SENDFILE => &[0, 1],
            libc::SYS_copy_file_range | libc::SYS_splice => &[0, 2],
            _ => &[0],
        };
        positions.iter().map(move |&position| self.arguments[position])
    }
}

/// Whether a call's result says only that it was woken: `EINTR`, or one of the kernel's codes for a restart.
pub(super) fn is_broken_off(result: i64) -> bool {
    result == -i64::from(libc::EINTR) || (-516..=-512).contains(&result)
}

/// Whether this is a call that the kernel may end early and not restart.
pub(super) fn may_need_repair(number: c_long) -> bool {
    const WAITS: [c_long; 12] = [
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_io_getevents,
        SYS_IO_PGETEVENTS,
        libc::SYS_io_uring_enter,
        // As for `tcdrain`.
        libc::SYS_ioctl,
        // Those on sockets fail only where a timeout has been set.
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_connect,
        libc::SYS_recvmmsg,
        libc::SYS_sendmmsg,
    ];
    is_epoll_wait(number) || WAITS.contains(&number) || Form::of(number).is_some()
}

/// Whether this is a wait that names no descriptor, and that the kernel takes up again for the time that it had left.
pub(super) fn is_restarted_exactly(number: c_long) -> bool {
    use libc::{SYS_clock_nanosleep, SYS_futex, SYS_nanosleep, SYS_rt_sigsuspend, SYS_wait4};
    [SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_rt_sigsuspend, SYS_wait4].contains(&number)
}

/// Whether this is a wait for some of several descriptors.
pub(super) fn is_poll(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if matches!(number, libc::SYS_poll | libc::SYS_select) {
        return true;
    }
    matches!(number, libc::SYS_ppoll | libc::SYS_pselect6)
}

pub(super) fn is_epoll_wait(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_epoll_wait {
        return true;
    }
    matches!(number, libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2)
}

/// How a call says where its bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Buffers {
    /// By an address at this argument, and a length at the next.
    One(usize),
    /// By an array of `iovec` at its second argument, and their number at the third.
    Vector,
    /// By a `msghdr` at its second argument.
    Message,
    /// They go from file to file, and this argument says how many.
    Count(usize),
}

/// A call that moves bytes.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub buffers: Buffers,
    /// The call that moves one buffer of the rest.
    pub rest: c_long,
    /// The argument that has a socket's flags.
    pub flags: Option<usize>,
}

impl Form {
    pub fn of(number: c_long) -> Option<Self> {
        let (buffers, rest, flags) = match number {
            libc::SYS_read | libc::SYS_write | libc::SYS_pread64 => (Buffers::One(1), number, None),
            libc::SYS_sendto | libc::SYS_recvfrom => (Buffers::One(1), number, Some(3)),
            libc::SYS_getrandom => (Buffers::One(0), number, None),
            // Only reads of sockets, of terminals, and of `/dev/zero` and its like, are finished. Those have no position.
            libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => (Buffers::Vector, libc::SYS_read, None),
            libc::SYS_writev | libc::SYS_pwritev2 => (Buffers::Vector, libc::SYS_write, None),
            libc::SYS_sendmsg => (Buffers::Message, libc::SYS_sendto, Some(2)),
            libc::SYS_recvmsg => (Buffers::Message, libc::SYS_recvfrom, Some(2)),
            SYS_SENDFILE => (Buffers::Count(3), number, None),
            libc::SYS_copy_file_range | libc::SYS_splice => (Buffers::Count(4), number, None),
            _ => return None,
        };
        Some(Self { buffers, rest, flags })
    }
}
