//! Makes good a system call that tracing has broken off.
//!
//! A request to stop, and a signal that the program ignores, wake a traced thread as a real signal does. The
//! kernel restarts most calls by itself. Two kinds it does not, as `signal(7)` lists them:
//!
//! - Calls such as `epoll_wait` fail with `EINTR`. They have done nothing, and are made again.
//! - A transfer that has moved some bytes returns their number. The thread is made to move the rest, and then
//!   gets the sum.

use super::context::{Call, Context};
use super::sys;
use crate::system::read_memory;
use calor_perf_event::Task;
use libc::c_long;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// The kernel moves no more than this in one call: `MAX_RW_COUNT`, for the largest pages.
const MAX_TRANSFER: u64 = 0x7fff_0000;
const MAX_BUFFERS: u64 = 1024;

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
    const WAITS: [c_long; 13] = [
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_io_getevents,
        libc::SYS_io_uring_enter,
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

/// What a stopped thread needs before it runs on.
pub(super) enum Repair {
    /// Nothing.
    None,
    /// To make this call again.
    Restart(Call),
    /// To finish a transfer.
    Finish(Box<Transfer>),
}

impl Repair {
    /// What is needed if tracing alone has woken the thread.
    pub fn of(task: Task, context: &Context) -> Self {
        let result = context.result();
        if result <= 0 && result != -i64::from(libc::EINTR) {
            return Self::None;
        }
        match context.finished_call(task).filter(|call| may_need_repair(call.number)) {
            Some(call) if result < 0 => Self::Restart(call),
            Some(call) => Transfer::new(task, context, call).map_or(Self::None, |it| Self::Finish(it.into())),
            None => Self::None,
        }
    }
}

/// How a call says where its bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Buffers {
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
struct Form {
    buffers: Buffers,
    /// The call that moves one buffer of the rest.
    rest: c_long,
    /// The argument that has a socket's flags.
    flags: Option<usize>,
}

impl Form {
    fn of(number: c_long) -> Option<Self> {
        // libc leaves it out for aarch64.
        const SYS_SENDFILE: c_long = if cfg!(target_arch = "aarch64") { 71 } else { 40 };
        let (buffers, rest, flags) = match number {
            libc::SYS_read | libc::SYS_write | libc::SYS_pread64 => (Buffers::One(1), number, None),
            libc::SYS_sendto | libc::SYS_recvfrom => (Buffers::One(1), number, Some(3)),
            libc::SYS_getrandom => (Buffers::One(0), number, None),
            libc::SYS_readv => (Buffers::Vector, libc::SYS_read, None),
            libc::SYS_writev => (Buffers::Vector, libc::SYS_write, None),
            libc::SYS_sendmsg => (Buffers::Message, libc::SYS_sendto, Some(2)),
            libc::SYS_recvmsg => (Buffers::Message, libc::SYS_recvfrom, Some(2)),
            SYS_SENDFILE => (Buffers::Count(3), number, None),
            libc::SYS_copy_file_range => (Buffers::Count(4), number, None),
            _ => return None,
        };
        Some(Self { buffers, rest, flags })
    }

    fn reads_a_device(self) -> bool {
        matches!(self.rest, libc::SYS_read | libc::SYS_pread64 | libc::SYS_getrandom)
    }

    /// Whether nothing but a signal makes this call return part of its bytes. A read from a pipe, for one, is
    /// short by nature, and waiting for more could be for ever.
    fn is_all_or_signal(self, task: Task, call: Call) -> bool {
        /// The major number of `/dev/zero` and `/dev/urandom`.
        const MEMORY_DEVICES: u64 = 1;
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

/// One buffer of a transfer, as in `struct iovec`.
#[derive(Clone, Copy)]
struct IoVec {
    address: u64,
    len: u64,
}

/// A transfer that was cut short, while the thread moves the rest.
pub(super) struct Transfer {
    /// The registers as the program's own call left them.
    original: Context,
    call: Call,
    form: Form,
    buffers: Vec<IoVec>,
    done: u64,
    /// Whether the thread is inside a call of ours, and not on its way to one.
    is_in_call: bool,
}

impl Transfer {
    fn new(task: Task, context: &Context, call: Call) -> Option<Self> {
        let form = Form::of(call.number)?;
        let arguments = call.arguments;
        let buffers = match form.buffers {
            Buffers::One(position) => {
                vec![IoVec { address: arguments[position], len: arguments[position + 1] }]
            }
            Buffers::Count(position) => vec![IoVec { address: 0, len: arguments[position] }],
            Buffers::Vector => read_vector(task, arguments[1], arguments[2])?,
            Buffers::Message => {
                // A `msghdr` begins with two pairs of an address and a length: its name, and its vector.
                let IoVec { address, len: count } = *read_vector(task, arguments[1], 2)?.last()?;
                read_vector(task, address, count)?
            }
        };
        let done = context.result() as u64;
        let transfer = Self { original: context.clone(), call, form, buffers, done, is_in_call: false };
        (transfer.next_call().is_some() && form.is_all_or_signal(task, call)).then_some(transfer)
    }

    /// Whether the program would be told a wrong count if Calor were killed now. A shorter count from a device
    /// would still be true.
    pub fn is_write(&self) -> bool {
        !self.form.reads_a_device()
    }

    /// What is left of the first buffer that has not been moved whole.
    fn next_buffer(&self) -> Option<IoVec> {
        let mut done = self.done;
        for buffer in &self.buffers {
            if done < buffer.len {
                return Some(IoVec { address: buffer.address.wrapping_add(done), len: buffer.len - done });
            }
            done -= buffer.len;
        }
        None
    }

    /// The call that moves the next bytes, if there are any.
    fn next_call(&self) -> Option<Call> {
        let IoVec { address, len } = self.next_buffer()?;
        let len = len.min(MAX_TRANSFER.checked_sub(self.done).filter(|&room| room > 0)?);
        let mut arguments = self.call.arguments;
        match self.form.buffers {
            Buffers::One(position) => (arguments[position], arguments[position + 1]) = (address, len),
            Buffers::Count(position) => arguments[position] = len,
            Buffers::Vector | Buffers::Message => {
                let flags = self.form.flags.map_or(0, |position| arguments[position]);
                arguments = [arguments[0], address, len, flags, 0, 0];
            }
        }
        if self.form.rest == libc::SYS_sendto {
            // Where part has been sent, a broken connection gives that count and no signal.
            arguments[3] |= libc::MSG_NOSIGNAL as u64;
        }
        Some(Call { number: self.form.rest, arguments })
    }

    /// Sets the thread on its way to move the next bytes. False if none are left.
    pub fn go_on(&mut self, tid: u32) -> bool {
        self.is_in_call = false;
        let Some(call) = self.next_call() else { return false };
        self.original.calling_again(call).write(tid);
        true
    }

    /// Deals with a syscall-stop. False once there is no more to do but [`end`](Self::end). With `is_last`,
    /// no further call is begun.
    pub fn at_system_call(&mut self, tid: u32, is_last: bool) -> bool {
        if !self.is_in_call {
            self.is_in_call = true;
            return true;
        }
        match Context::read(tid).map_or(0, |context| context.result()) {
            moved @ 1.. => self.done += moved as u64,
            result if is_broken_off(result) => {}
            _ => return false,
        }
        // If a real signal has woken it, the thread stops for that before it makes the next call.
        !is_last && self.go_on(tid)
    }

    /// Gives the program its own registers back, with the sum as the result of its call.
    pub fn end(self, tid: u32) -> Context {
        let context = self.original.with_result(self.done as i64);
        context.write(tid);
        context
    }
}

/// Reads an array of `count` buffers.
fn read_vector(task: Task, address: u64, count: u64) -> Option<Vec<IoVec>> {
    let mut bytes = vec![0; 16 * count.min(MAX_BUFFERS) as usize];
    if read_memory(task, address, &mut bytes) != bytes.len() {
        return None;
    }
    let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0;
    Some(
        pairs
            .iter()
            .map(|pair| pair.map(u64::from_ne_bytes))
            .map(|[address, len]| IoVec { address, len })
            .collect(),
    )
}
