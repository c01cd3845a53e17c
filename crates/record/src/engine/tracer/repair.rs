//! Makes good a system call that tracing has broken off.
//!
//! A request to stop, and a signal that the program ignores, wake a traced thread as a real signal does. The
//! kernel restarts most calls by itself. Two kinds it does not, as `signal(7)` lists them:
//!
//! - Calls such as `epoll_wait` fail with `EINTR`. They have done nothing, and are made again.
//! - A transfer that has moved some bytes returns their number. The thread is made to move the rest, and then
//!   gets the sum.

use super::calls::{Buffers, Call, Form, is_broken_off, may_need_repair};
use super::context::Context;
use crate::system::read_memory;
use calor_perf_event::Task;

/// The kernel moves no more than this in one call: `MAX_RW_COUNT`, for the largest pages.
const MAX_TRANSFER: u64 = 0x7fff_0000;
const MAX_BUFFERS: u64 = 1024;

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
