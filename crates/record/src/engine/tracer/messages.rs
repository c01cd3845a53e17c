//! What is left to do of a `sendmmsg` or a `recvmmsg` that has returned after a part of its messages.

use super::bytes::RemainingBytes;
use super::calls::Call;
use super::descriptor::Descriptor;
use super::hazards::is_confined;
use crate::system::{read_memory, write_memory};
use calor_perf_event::Task;

const HEADER_BYTES: u64 = size_of::<libc::mmsghdr>() as u64;
const LENGTH_OFFSET: u64 = std::mem::offset_of!(libc::mmsghdr, msg_len) as u64;
/// The positions of the arguments after the descriptor.
const HEADERS: usize = 1;
const COUNT: usize = 2;
const FLAGS: usize = 3;
const TIMEOUT: usize = 4;

pub(super) struct RemainingMessages {
    task: Task,
    call: Call,
    scratch: u64,
    /// How many have been moved. On a stream, the last of them may have been moved only in part.
    pub done: u64,
    rest_of_last: Option<RemainingBytes>,
}

impl RemainingMessages {
    /// `None` unless a call that has moved `done` messages would have moved more, had nothing woken it.
    pub fn of(task: Task, call: Call, done: u64, scratch: u64) -> Option<Self> {
        let flags = call.arguments[FLAGS] as i32;
        let may_end_early = call.number == libc::SYS_recvmmsg && flags & libc::MSG_WAITFORONE != 0;
        if may_end_early || !Descriptor::of(task, call.arguments[0])?.blocks(flags) {
            return None;
        }
        let mut rest = Self { task, call, scratch, done: 0, rest_of_last: None };
        rest.advance(done);
        rest.next_call().map(|_| rest)
    }

    fn is_sending(&self) -> bool {
        self.call.number == libc::SYS_sendmmsg
    }

    fn header(&self, index: u64) -> u64 {
        self.call.arguments[HEADERS] + index * HEADER_BYTES
    }

    /// Takes in the result of the last call.
    pub fn advance(&mut self, moved: u64) {
        let Some(mut last) = self.rest_of_last.take() else {
            self.done += moved;
            self.rest_of_last = self.unfinished_message();
            return;
        };
        last.done += moved;
        write_memory(
            self.task,
            self.header(self.done - 1) + LENGTH_OFFSET,
            &(last.done as u32).to_ne_bytes(),
        );
        self.rest_of_last = last.next_call().map(|_| last);
    }

    fn unfinished_message(&self) -> Option<RemainingBytes> {
        let (header, mut length) = (self.header(self.done - 1), [0; 4]);
        if read_memory(self.task, header + LENGTH_OFFSET, &mut length) != length.len() {
            return None;
        }
        let number = if self.is_sending() { libc::SYS_sendmsg } else { libc::SYS_recvmsg };
        let arguments = [self.call.arguments[0], header, self.call.arguments[FLAGS], 0, 0, 0];
        RemainingBytes::of(
            self.task,
            Call { number, arguments },
            u32::from_ne_bytes(length).into(),
            self.scratch,
        )
        .filter(|rest| !rest.is_peek())
    }

    /// `recvmmsg` writes what is left of its timeout back.
    fn has_timed_out(&self) -> bool {
        let (address, mut left) = (self.call.arguments[TIMEOUT], [0; size_of::<libc::timespec>()]);
        if self.is_sending() || address == 0 {
            return false;
        }
        read_memory(self.task, address, &mut left);
        left.iter().all(|&byte| byte == 0)
    }

    /// The call that moves the next bytes or messages, if there are any.
    pub fn next_call(&self) -> Option<Call> {
        if let Some(last) = &self.rest_of_last {
            return last.next_call().filter(|_| !is_confined(self.task));
        }
        let mut arguments = self.call.arguments;
        let mut count = u64::from(arguments[COUNT] as u32);
        if self.is_sending() {
            count = count.min(libc::UIO_MAXIOV as u64);
            arguments[FLAGS] |= libc::MSG_NOSIGNAL as u64;
        }
        if self.done >= count || self.has_timed_out() {
            return None;
        }
        (arguments[HEADERS], arguments[COUNT]) = (self.header(self.done), count - self.done);
        Some(Call { number: self.call.number, arguments })
    }
}
