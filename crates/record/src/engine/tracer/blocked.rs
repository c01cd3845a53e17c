//! What a signal or a stop would do to the call that a thread is blocked in.

use super::bytes::RemainingBytes;
use super::calls::{Call, Form, SYS_IO_PGETEVENTS, is_epoll_wait, is_poll, is_restarted_exactly};
use super::descriptor::Descriptor;
use super::timeout::Timeout;
use calor_perf_event::Task;
use calor_target::proc;
use std::os::unix::fs::FileTypeExt;

/// It is read once, since the thread may wake between two questions.
pub(super) struct BlockedCall {
    task: Task,
    call: Call,
    pub timeout: Timeout,
}

impl BlockedCall {
    /// `None` unless the thread is blocked or stopped in a call.
    pub fn of(task: Task) -> Option<Self> {
        let call = proc::blocked_call(task).map(|(number, arguments)| Call { number, arguments })?;
        Some(Self { task, call, timeout: Timeout::of(task, call) })
    }

    fn rest(&self) -> Option<RemainingBytes> {
        RemainingBytes::of(self.task, self.call, 1, 0)
    }

    /// Whether it would return early after a part of its bytes.
    pub fn is_transfer(&self) -> bool {
        self.rest().is_some()
    }

    /// The same for a call that sends them. One that is blocked has as a rule moved some, and a blocked read none.
    pub fn is_write(&self) -> bool {
        self.call.number == libc::SYS_sendmmsg || self.rest().is_some_and(|rest| !rest.is_read())
    }

    /// Whether a signal would spoil it, and the tracer can take it up again.
    pub fn is_fragile(&self) -> bool {
        matches!(self.call.number, libc::SYS_sendmmsg | libc::SYS_recvmmsg)
            || self.timeout != Timeout::Unknown
            || self.is_transfer()
    }

    /// What it can lose if it is broken off and made again.
    pub fn loss(&self) -> Loss {
        let Call { number, arguments: [first, ..] } = self.call;
        let kind = || Descriptor::of(self.task, first).map(|file| file.kind());
        match number {
            _ if is_restarted_exactly(number) => Loss::Nothing,
            libc::SYS_rt_sigtimedwait | libc::SYS_semop | libc::SYS_semtimedop => Loss::Nothing,
            libc::SYS_io_getevents | SYS_IO_PGETEVENTS => Loss::Nothing,
            _ if is_epoll_wait(number) && self.names_an_epoll(first) => Loss::Nothing,
            _ if is_poll(number) || number == libc::SYS_restart_syscall => Loss::ItsFile,
            libc::SYS_accept | libc::SYS_accept4 | libc::SYS_connect => Loss::ItsFile,
            libc::SYS_sendmmsg | libc::SYS_recvmmsg => Loss::ItsFile,
            _ if Form::of(number).is_some()
                && (self.is_write() || kind().is_some_and(|it| !it.is_char_device() && !it.is_file())) =>
            {
                Loss::ItsFile
            }
            _ => Loss::Unknown,
        }
    }

    fn names_an_epoll(&self, descriptor: u64) -> bool {
        let Task { pid, tid } = self.task;
        std::fs::read_link(format!("/proc/{pid}/task/{tid}/fd/{}", descriptor as i32))
            .is_ok_and(|name| name.as_os_str() == "anon_inode:[eventpoll]")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    Nothing,
    /// Another thread may have closed its descriptor, whose number may by now be another file's. A socket's timeout would
    /// also begin anew if Calor let go of the thread.
    ItsFile,
    /// As a wait for a terminal, a file system or io_uring may.
    Unknown,
}
