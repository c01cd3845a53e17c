//! What a signal or a stop would do to the call that a thread is blocked in.

use super::bytes::RemainingBytes;
use super::calls::{Call, Form, is_restarted_exactly};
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

    /// Whether the kernel is known to restart it with nothing lost, unless it [is fragile](Self::is_fragile). A wait for a
    /// terminal or for a file system may lose something.
    pub fn is_sturdy(&self) -> bool {
        let Call { number, arguments: [first, ..] } = self.call;
        let is_no_file = |file: Descriptor| !file.kind().is_char_device() && !file.kind().is_file();
        is_restarted_exactly(number)
            || matches!(number, libc::SYS_accept | libc::SYS_accept4)
            || Form::of(number).is_some() && Descriptor::of(self.task, first).is_some_and(is_no_file)
    }

    /// Whether it is a wait whose timeout, if it has one, a stop would begin anew.
    pub fn has_hidden_timeout(&self) -> bool {
        matches!(self.call.number, libc::SYS_io_uring_enter | libc::SYS_ioctl)
    }
}
