//! Has a thread wait until a socket is ready, before it goes on with a transfer.
//!
//! A socket reports a reset only once. A call that has moved bytes leaves that to the program's next call, but a new one
//! that waits would use it up. The program would then see a clean end of file, or die of SIGPIPE.

use super::calls::{Call, Form};
use super::context::Context;
use super::descriptor::Descriptor;
use super::hazards::is_confined;
use crate::system::{read_memory, write_memory};
use calor_perf_event::Task;
use std::os::unix::fs::FileTypeExt;

const RETURNED_EVENTS_OFFSET: u64 = std::mem::offset_of!(libc::pollfd, revents) as u64;

/// Whether a socket's error is of the kind that only one call gets.
pub(super) fn is_reported_once(result: i64) -> bool {
    use libc::{ECONNABORTED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, ETIMEDOUT};
    [ECONNRESET, ECONNABORTED, ETIMEDOUT, EHOSTUNREACH, ENETUNREACH].map(i64::from).contains(&-result)
}

pub(super) struct Readiness {
    task: Task,
    socket: Descriptor,
    call_number: libc::c_long,
    is_sending: bool,
    /// Where its `pollfd` is put.
    scratch: u64,
}

impl Readiness {
    /// `None` unless the call is on a socket, and `poll` is allowed and would end when the call could go on.
    pub fn of(task: Task, context: &Context, call: Call) -> Option<Self> {
        let is_receiving = match Form::of(call.number).map_or(call.number, |form| form.rest) {
            libc::SYS_read | libc::SYS_recvfrom | libc::SYS_recvmmsg => true,
            libc::SYS_getrandom => return None,
            _ => false,
        };
        let position = if call.number == libc::SYS_splice { 2 } else { 0 };
        let socket = Descriptor::of(task, call.arguments[position]).filter(|it| it.kind().is_socket())?;
        // It would wait for that many bytes, where the call needs only the rest of them.
        if is_receiving && socket.low_water_mark() > Some(1) || is_confined(task) {
            return None;
        }
        Some(Self {
            task,
            socket,
            call_number: call.number,
            is_sending: !is_receiving,
            scratch: context.scratch(),
        })
    }

    /// The call that waits. `None` if the thread's stack has no room for its argument.
    pub fn call(&self) -> Option<Call> {
        // It is the one that libc's `poll` makes, and so that a seccomp filter is the most likely to allow.
        #[cfg(target_arch = "x86_64")]
        let (number, no_timeout) = (libc::SYS_poll, u64::MAX);
        #[cfg(not(target_arch = "x86_64"))]
        let (number, no_timeout) = (libc::SYS_ppoll, 0);
        let events = if self.is_sending { libc::POLLOUT } else { libc::POLLIN };
        let request = [&self.socket.number().to_ne_bytes()[..], &events.to_ne_bytes(), &[0; 2]].concat();
        write_memory(self.task, self.scratch, &request)
            .then_some(Call { number, arguments: [self.scratch, 1, no_timeout, 0, 0, 0] })
    }

    /// Whether that call has found an error that the next one would use up.
    pub fn has_failed(&self) -> bool {
        let mut bytes = [0; 2];
        read_memory(self.task, self.scratch + RETURNED_EVENTS_OFFSET, &mut bytes);
        let has = |event: i16| i16::from_ne_bytes(bytes) & event != 0;
        if self.call_number == libc::SYS_recvmmsg {
            return has(libc::POLLERR);
        }
        // A sound connection has an error too, while notices of MSG_ZEROCOPY are queued.
        has(libc::POLLERR) && has(libc::POLLHUP) && (self.is_sending || self.socket.unread_bytes() <= Some(0))
    }
}
