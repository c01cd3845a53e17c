//! What is left to do of a read or a write that has returned after a part of its bytes.

use super::calls::{Buffers, Call, Form, SYS_SENDFILE};
use super::descriptor::Descriptor;
use super::hazards::is_confined;
use crate::system::{read_memory, write_memory};
use calor_perf_event::Task;
use std::os::unix::fs::FileTypeExt;

/// The kernel moves no more than this in one call: `MAX_RW_COUNT`, for the largest pages.
const MAX_TRANSFER: u64 = 0x7fff_0000;
const MAX_BUFFERS: u64 = 1024;
const NO_SIGNAL: u64 = libc::MSG_NOSIGNAL as u64;

/// One buffer of a transfer, as in `struct iovec`.
#[derive(Clone, Copy)]
struct IoVec {
    address: u64,
    len: u64,
}

pub(super) struct RemainingBytes {
    call: Call,
    form: Form,
    buffers: Vec<IoVec>,
    /// How many have been moved.
    pub done: u64,
    /// How many the call would have moved without a signal, if its buffers have room for them.
    due: u64,
    /// Whether they come from `/dev/zero` or its like, so that it does not matter if some are read twice.
    pub are_generated: bool,
    way: Way,
}

/// Which call moves the rest.
#[derive(Clone, Copy)]
enum Way {
    /// The form's, which needs no memory.
    Plain,
    /// `sendto` in the place of `write`, so that it can be told to raise no SIGPIPE.
    Send,
    /// The program's own, for a [confined](is_confined) thread. What that has to point to is put at `scratch` and below.
    Own { task: Task, scratch: u64 },
}

impl RemainingBytes {
    /// `None` unless a call that has moved `done` bytes would have moved more, had nothing woken it.
    pub fn of(task: Task, call: Call, done: u64, scratch: u64) -> Option<Self> {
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
        let mut rest =
            Self { call, form, buffers, done, due: MAX_TRANSFER, are_generated: false, way: Way::Plain };
        rest.next_buffer()?;
        if call.number == libc::SYS_getrandom {
            return Some(Self { are_generated: true, ..rest }).filter(|_| done < MAX_TRANSFER);
        }
        let file = Descriptor::of(task, arguments[0])?;
        rest.are_generated =
            matches!(form.rest, libc::SYS_read | libc::SYS_pread64) && file.is_memory_device();
        if !rest.are_generated {
            rest.due = rest.due_bytes(task, &file)?.min(MAX_TRANSFER);
        }
        if done >= rest.due || file.has_moved_fewer(done) {
            return None;
        }
        if form.rest != call.number || form.rest == libc::SYS_write && file.kind().is_socket() {
            rest.way = match form.rest {
                _ if is_confined(task) => Way::Own { task, scratch },
                libc::SYS_write if file.kind().is_socket() => Way::Send,
                _ => Way::Plain,
            };
        }
        Some(rest)
    }

    /// Whether the call that moves the rest raises SIGPIPE where the program's, having sent some bytes, would not have.
    pub fn may_raise_sigpipe(&self) -> bool {
        let Way::Own { task, .. } = self.way else {
            // Of these two, only what goes to a socket, a device or a file is finished.
            return matches!(self.form.rest, SYS_SENDFILE | libc::SYS_splice);
        };
        self.form.rest == libc::SYS_write
            && Descriptor::of(task, self.call.arguments[0]).is_none_or(|file| !file.kind().is_fifo())
    }

    /// Many calls are short by nature, as a read from a pipe is. Waiting for more could then be for ever.
    fn due_bytes(&self, task: Task, file: &Descriptor) -> Option<u64> {
        let (arguments, kind) = (self.call.arguments, file.kind());
        let flags = self.form.flags.map_or(0, |position| arguments[position] as i32);
        // `read` and `write` can go on only with a call that has neither a position nor flags.
        if matches!(self.call.number, libc::SYS_preadv2 | libc::SYS_pwritev2)
            && (arguments[3] != u64::MAX || arguments[5] as u32 != 0)
        {
            return None;
        }
        let takes_all =
            |file: &Descriptor| !file.kind().is_fifo() && (file.kind().is_file() || file.blocks(0));
        match self.form.rest {
            libc::SYS_copy_file_range => Some(u64::MAX),
            libc::SYS_write | libc::SYS_sendto => {
                let may_wait = kind.is_fifo() || kind.is_socket() || kind.is_char_device();
                (may_wait && file.blocks(flags)).then_some(u64::MAX)
            }
            libc::SYS_read if kind.is_char_device() => file.terminal_minimum().filter(|_| file.blocks(0)),
            libc::SYS_read | libc::SYS_recvfrom => {
                const NOT_OF_THE_STREAM: i32 = libc::MSG_OOB | libc::MSG_ERRQUEUE;
                if flags & NOT_OF_THE_STREAM != 0 || !file.is_stream_socket() || !file.blocks(flags) {
                    return None;
                }
                // Such a peek is short by nature, and so is a read that meets descriptors.
                if (self.is_peek() || self.takes_ancillary_data(task)) && file.is_unix_socket() {
                    return None;
                }
                if self.is_peek() && !file.peeks_from_start()
                    || file.is_at_mark()
                    || file.may_be_at_new_sender()
                {
                    return None;
                }
                if flags & libc::MSG_WAITALL != 0 { Some(u64::MAX) } else { file.low_water_mark() }
            }
            libc::SYS_pread64 => None,
            libc::SYS_splice => {
                if !kind.is_fifo() || !takes_all(&Descriptor::of(task, arguments[2])?) {
                    return None;
                }
                Some(self.done + file.unread_bytes()?)
            }
            // What is left is `sendfile`.
            _ => takes_all(file).then_some(u64::MAX),
        }
    }

    /// Whether it is a `recvmsg` with a buffer for descriptors or credentials. The kernel has overwritten that buffer's
    /// length, so another call could only throw them away.
    fn takes_ancillary_data(&self, task: Task) -> bool {
        // That buffer is the third pair of a `msghdr`.
        let control = || read_vector(task, self.call.arguments[1], 3)?.pop();
        self.call.number == libc::SYS_recvmsg && control().is_none_or(|buffer| buffer.address != 0)
    }

    pub fn is_read(&self) -> bool {
        matches!(self.form.rest, libc::SYS_read | libc::SYS_recvfrom)
    }

    pub fn is_peek(&self) -> bool {
        let flags = self.form.flags.map_or(0, |position| self.call.arguments[position] as i32);
        self.form.rest == libc::SYS_recvfrom && flags & libc::MSG_PEEK != 0
    }

    /// Takes in the result of a call. False if that ends the transfer.
    pub fn advance(&mut self, moved: u64, is_woken_by_tracing: impl Fn() -> bool) -> bool {
        if self.is_peek() {
            self.done = moved;
            return is_woken_by_tracing();
        }
        self.done += moved;
        true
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
    pub fn next_call(&self) -> Option<Call> {
        let IoVec { address, len } = self.next_buffer()?;
        let len = len.min(self.due.checked_sub(self.done).filter(|&left| left > 0)?);
        let mut call = self.call;
        // It has taken nothing, so it begins again.
        if self.is_peek() {
            return Some(call);
        }
        if let Some(position) = self.form.flags.filter(|_| self.form.rest == libc::SYS_sendto) {
            // Where part has been sent, the socket is connected, and a broken connection gives that count and no signal.
            call.arguments[position] = call.arguments[position] & !(libc::MSG_FASTOPEN as u64) | NO_SIGNAL;
        }
        let (file, flags) =
            (call.arguments[0], self.form.flags.map_or(0, |position| call.arguments[position]));
        match (self.form.buffers, self.way) {
            (_, Way::Send) => {
                call = Call { number: libc::SYS_sendto, arguments: [file, address, len, NO_SIGNAL, 0, 0] }
            }
            (Buffers::One(position), _) => {
                (call.arguments[position], call.arguments[position + 1]) = (address, len)
            }
            (Buffers::Count(position), _) => call.arguments[position] = len,
            (_, Way::Plain) => {
                call = Call { number: self.form.rest, arguments: [file, address, len, flags, 0, 0] }
            }
            (Buffers::Vector, Way::Own { task, scratch }) => {
                (call.arguments[1], call.arguments[2]) = (write_words(task, scratch, &[address, len])?, 1);
            }
            (Buffers::Message, Way::Own { task, scratch }) => {
                let header = [0, 0, write_words(task, scratch, &[address, len])?, 1, 0, 0, 0];
                call.arguments[1] = write_words(task, scratch - size_of_val(&header) as u64, &header)?;
            }
        }
        // Another reader may have emptied the pipe. The flag does not keep the call from waiting for a socket.
        if call.number == libc::SYS_splice {
            call.arguments[5] |= u64::from(libc::SPLICE_F_NONBLOCK);
        }
        Some(call)
    }
}

/// Returns `address`, if they could be written there.
fn write_words(task: Task, address: u64, words: &[u64]) -> Option<u64> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    write_memory(task, address, &bytes).then_some(address)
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
