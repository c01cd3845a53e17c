//! The system calls that a stop can break off, and where those that move bytes keep them.

use super::sys;
use calor_perf_event::Task;
use libc::c_long;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// A system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

/// Whether a call's result says only that it was woken: `EINTR`, or one of the kernel's codes for a restart.
pub(super) fn is_broken_off(result: i64) -> bool {
    result == -i64::from(libc::EINTR) || (-516..=-512).contains(&result)
}

/// Whether this is a call that the kernel may end early and not restart.
pub(super) fn may_need_repair(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_epoll_wait {
        return true;
    }
    const WAITS: [c_long; 14] = [
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_io_getevents,
        libc::SYS_io_uring_enter,
        // As for `tcdrain`.
        libc::SYS_ioctl,
        // Those on sockets fail only where a timeout has been set.
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_connect,
        libc::SYS_recvmmsg,
        libc::SYS_sendmmsg,
        libc::SYS_splice,
    ];
    WAITS.contains(&number) || Form::of(number).is_some()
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
        // libc leaves it out for aarch64.
        const SYS_SENDFILE: c_long = if cfg!(target_arch = "aarch64") { 71 } else { 40 };
        let (buffers, rest, flags) = match number {
            libc::SYS_read | libc::SYS_write | libc::SYS_pread64 => (Buffers::One(1), number, None),
            libc::SYS_sendto | libc::SYS_recvfrom => (Buffers::One(1), number, Some(3)),
            libc::SYS_getrandom => (Buffers::One(0), number, None),
            // Only reads of `/dev/zero` and its like are finished, and those have no position.
            libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => (Buffers::Vector, libc::SYS_read, None),
            libc::SYS_writev | libc::SYS_pwritev2 => (Buffers::Vector, libc::SYS_write, None),
            libc::SYS_sendmsg => (Buffers::Message, libc::SYS_sendto, Some(2)),
            libc::SYS_recvmsg => (Buffers::Message, libc::SYS_recvfrom, Some(2)),
            SYS_SENDFILE => (Buffers::Count(3), number, None),
            libc::SYS_copy_file_range => (Buffers::Count(4), number, None),
            _ => return None,
        };
        Some(Self { buffers, rest, flags })
    }

    pub fn reads_a_device(self) -> bool {
        matches!(self.rest, libc::SYS_read | libc::SYS_pread64 | libc::SYS_getrandom)
    }

    /// Whether nothing but a signal makes this call return part of its bytes. A read from a pipe, for one, is
    /// short by nature, and waiting for more could be for ever.
    pub fn is_all_or_signal(self, task: Task, call: Call) -> bool {
        /// The major number of `/dev/zero` and `/dev/urandom`.
        const MEMORY_DEVICES: u64 = 1;
        // `write` can go on only with one that has neither a position nor flags.
        if call.number == libc::SYS_pwritev2
            && (call.arguments[3] != u64::MAX || call.arguments[5] as u32 != 0)
        {
            return false;
        }
        let folder = format!("/proc/{}/task/{}", task.pid, task.tid);
        let path = format!("{folder}/fd/{}", call.arguments[0] as i32);
        let flags = self.flags.map_or(0, |position| call.arguments[position] as i32);
        let Ok(file) = std::fs::metadata(&path) else { return self.rest == libc::SYS_getrandom };
        let kind = file.file_type();
        let blocks = || {
            let info = std::fs::read_to_string(format!("{folder}/fdinfo/{}", call.arguments[0] as i32));
            let info = info.unwrap_or_default();
            let mode = info
                .lines()
                .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
            flags & libc::MSG_DONTWAIT == 0 && mode.is_some_and(|mode| mode & libc::O_NONBLOCK == 0)
        };
        match self.rest {
            libc::SYS_getrandom | libc::SYS_copy_file_range => true,
            libc::SYS_read | libc::SYS_pread64 => {
                kind.is_char_device() && nix::sys::stat::major(file.rdev()) == MEMORY_DEVICES
            }
            libc::SYS_write | libc::SYS_sendto => {
                (kind.is_fifo() || kind.is_socket() || kind.is_char_device()) && blocks()
            }
            libc::SYS_recvfrom => {
                let protocol = || sys::attribute(&path, c"system.sockprotoname").unwrap_or_default();
                flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                    && [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|name| protocol().starts_with(name))
                    && blocks()
            }
            // What is left is `sendfile`.
            _ => kind.is_file() || kind.is_socket() && blocks(),
        }
    }
}
