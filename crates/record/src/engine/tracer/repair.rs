//! Makes good a system call that tracing has broken off.
//!
//! A request to stop, and a signal that the program ignores, wake a traced thread as a real signal does. The
//! kernel restarts most calls by itself. Two kinds it does not, as `signal(7)` lists them:
//!
//! - Calls such as `epoll_wait` fail with `EINTR`. They have done nothing, and are made again.
//! - A transfer that has moved some bytes or messages returns their number. The thread is made to move the rest, and then
//!   gets the sum. So it is with `io_uring_enter`, which returns the number of its entries without waiting for them.

use super::bytes::RemainingBytes;
use super::calls::{Call, Form, SYS_IO_PGETEVENTS, is_broken_off, may_need_repair};
use super::context::Context;
use super::descriptor::Descriptor;
use super::io_uring;
use super::messages::RemainingMessages;
use super::readiness::{Readiness, is_reported_once};
use super::timeout::{Timeout, Timer};
use crate::system::now;
use calor_perf_event::Task;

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
        if result < 0 && result != -i64::from(libc::EINTR) {
            return Self::None;
        }
        match context.finished_call(task).filter(|call| may_need_repair(call.number)) {
            Some(call) if result < 0 => Self::Restart(call),
            Some(call) if result == 0 && call.number != libc::SYS_io_uring_enter => Self::None,
            Some(call) => Transfer::new(task, context, call).map_or(Self::None, |it| Self::Finish(it.into())),
            None => Self::None,
        }
    }
}

/// A transfer that was cut short, while the thread moves the rest.
pub(super) struct Transfer {
    /// The registers as the program's own call left them.
    original: Context,
    task: Task,
    call: Call,
    rest: Rest,
    /// The files that the call was made on.
    files: Vec<Descriptor>,
    /// The call's timeout, which each further call would begin anew, and when that runs out.
    timeout: Option<(Timer, u64)>,
    /// Whether the thread is inside a call of ours, and not on its way to one.
    is_in_call: bool,
    /// `None` unless it is on a socket.
    readiness: Option<Readiness>,
    /// Whether that call only waits for the socket.
    is_polling: bool,
    /// An error that a call of ours has used up, and that the program gets in the place of the sum.
    error: Option<i64>,
    /// Whether a call of ours has raised a SIGPIPE that the program is not to get.
    pub has_raised_sigpipe: bool,
}

enum Rest {
    Bytes(RemainingBytes),
    Messages(RemainingMessages),
    /// Those of `io_getevents`, of which this many have come.
    Events(u64),
    Completion {
        wait: Call,
        submitted: u64,
        has_unknown_timeout: bool,
    },
}

impl Transfer {
    fn new(task: Task, context: &Context, call: Call) -> Option<Self> {
        let done = context.result() as u64;
        let rest = match call.number {
            libc::SYS_sendmmsg | libc::SYS_recvmmsg => {
                Rest::Messages(RemainingMessages::of(task, call, done, context.scratch())?)
            }
            libc::SYS_io_uring_enter => {
                let wait = io_uring::rest_of_wait(task, call, done)?;
                Rest::Completion { wait, submitted: done, has_unknown_timeout: false }
            }
            libc::SYS_io_getevents | SYS_IO_PGETEVENTS => {
                rest_of_events(call, done).map(|_| Rest::Events(done))?
            }
            _ => Rest::Bytes(RemainingBytes::of(task, call, done, context.scratch())?),
        };
        let (mut files, mut readiness) = (Vec::new(), None);
        if matches!(rest, Rest::Bytes(_) | Rest::Messages(_)) {
            files = call.descriptors().map(|number| Descriptor::of(task, number)).collect::<Option<_>>()?;
            readiness = Readiness::of(task, context, call);
        }
        Some(Self {
            original: context.clone(),
            task,
            call,
            rest,
            files,
            timeout: None,
            is_in_call: false,
            readiness,
            is_polling: false,
            error: None,
            has_raised_sigpipe: false,
        })
    }

    /// Looks for a timeout, of which at least `slept_ns` have passed. False if the call is not to go on.
    pub fn keep_timeout(&mut self, slept_ns: u64) -> bool {
        match (Timeout::of_broken(self.task, self.call), &mut self.rest) {
            (Timeout::After(timer), _) => self.timeout = Some((timer, timer.deadline(slept_ns))),
            (Timeout::Unknown, Rest::Completion { has_unknown_timeout, .. }) => {
                *has_unknown_timeout = true;
                // It returns the same when its time is up.
                return slept_ns == 0 || io_uring::has_fixed_end(self.call);
            }
            (Timeout::Unknown | Timeout::None, _) => {}
        }
        self.has_time_left()
    }

    fn has_time_left(&self) -> bool {
        self.deadline().is_none_or(|deadline| now() < deadline)
    }

    /// When the tracer has to interrupt the thread, since the kernel's own timeout comes too late.
    pub fn deadline(&self) -> Option<u64> {
        self.timeout.map(|(_, deadline)| deadline)
    }

    /// Whether the program would be told a wrong count if Calor were killed now. A shorter count from a device
    /// would still be true.
    pub fn is_write(&self) -> bool {
        !matches!(&self.rest, Rest::Bytes(bytes) if bytes.are_generated)
    }

    /// Whether the program might lose data if it got only the sum so far. A wait for completions is merely begun again.
    pub fn has_moved_data(&self) -> bool {
        !matches!(self.rest, Rest::Completion { .. })
    }

    /// Sets the thread on its way to move the rest. False if it cannot, and is unchanged.
    pub fn begin(&mut self) -> bool {
        self.go_on(self.polls_after_count())
    }

    /// `recvmmsg` keeps the error that has broken it off for the next call, which has to be made at once to take it out.
    fn polls_after_count(&self) -> bool {
        self.call.number != libc::SYS_recvmmsg
    }

    /// Has the thread make the next call. False if nothing is left to move.
    fn go_on(&mut self, may_poll: bool) -> bool {
        self.is_in_call = false;
        let next = match &self.rest {
            Rest::Bytes(bytes) => bytes.next_call(),
            Rest::Messages(messages) => messages.next_call(),
            Rest::Events(done) => rest_of_events(self.call, *done),
            Rest::Completion { wait, .. } => Some(*wait),
        };
        let Some(call) = next else { return false };
        let poll = self.readiness.as_ref().filter(|_| may_poll).and_then(Readiness::call);
        self.is_polling = poll.is_some();
        self.original.calling_again(poll.unwrap_or(call)).write(self.task.tid);
        true
    }

    /// Deals with a syscall-stop. False once there is no more to do but [`end`](Self::end). With `is_last`,
    /// no further call is begun.
    pub fn at_system_call(&mut self, is_last: bool, is_woken_by_tracing: impl Fn() -> bool) -> bool {
        if !self.is_in_call {
            self.is_in_call = true;
            return true;
        }
        let result = Context::read(self.task.tid).map_or(0, |context| context.result());
        let may_poll = if self.is_polling {
            if result > 0
                && !self.uses_up_error()
                && self.readiness.as_ref().is_some_and(Readiness::has_failed)
            {
                return false;
            }
            is_broken_off(result)
        } else if self.take_result(result, is_woken_by_tracing) {
            result <= 0 || self.polls_after_count()
        } else {
            return false;
        };
        // If a real signal has woken it, the thread stops for that before it makes the next call.
        let may_go_on = !is_last && self.has_time_left() && self.files.iter().all(Descriptor::is_unchanged);
        may_go_on && !self.file_read_from().is_some_and(Descriptor::is_at_mark) && self.go_on(may_poll)
    }

    fn file_read_from(&self) -> Option<&Descriptor> {
        self.files.first().filter(|_| matches!(&self.rest, Rest::Bytes(bytes) if bytes.is_read()))
    }

    /// Whether the program's own call, having moved some bytes, would drop the socket's error and not leave it to the next.
    fn uses_up_error(&self) -> bool {
        self.file_read_from().is_some_and(Descriptor::is_unix_socket)
    }

    /// Whether it is a read of a terminal that a pause between two bytes ends.
    fn ends_at_pause(&self) -> bool {
        self.timeout.is_some() && self.file_read_from().is_some_and(|file| file.terminal_pause().is_some())
    }

    /// Whether it is such a read or a send on a Unix socket, which have the whole timeout for each piece.
    pub fn has_timeout_for_each_piece(&self) -> bool {
        self.ends_at_pause()
            || Form::of(self.call.number)
                .is_some_and(|form| matches!(form.rest, libc::SYS_write | libc::SYS_sendto))
                && self.files.first().is_some_and(Descriptor::is_unix_socket)
    }

    /// Takes in the result of a call that was to move the rest. False if that ends the transfer.
    fn take_result(&mut self, result: i64, is_woken_by_tracing: impl Fn() -> bool) -> bool {
        let has_met_pause = self.ends_at_pause() && !self.has_time_left() && !is_woken_by_tracing();
        if result > 0
            && self.timeout.is_some()
            && self.has_timeout_for_each_piece()
            && let Some((timer, deadline)) = &mut self.timeout
        {
            *deadline = timer.deadline(0);
        }
        match result {
            0 if self.is_still_waiting(&is_woken_by_tracing) => {}
            moved @ 1.. => match &mut self.rest {
                Rest::Bytes(bytes) => {
                    return bytes.advance(moved as u64, is_woken_by_tracing) && !has_met_pause;
                }
                Rest::Messages(messages) => messages.advance(moved as u64),
                Rest::Events(done) => *done += moved as u64,
                Rest::Completion { .. } => return false,
            },
            result if is_broken_off(result) => {}
            result => {
                self.has_raised_sigpipe = result == -i64::from(libc::EPIPE)
                    && matches!(&self.rest, Rest::Bytes(bytes) if bytes.may_raise_sigpipe());
                // It has come just after the wait for the socket, or there could be none.
                let is_owed =
                    is_reported_once(result) && matches!(self.rest, Rest::Bytes(_)) && !self.uses_up_error();
                self.error = is_owed.then_some(result);
                return false;
            }
        }
        true
    }

    /// Whether a wait for completions that has returned 0 was ended too soon.
    fn is_still_waiting(&self, is_woken_by_tracing: impl Fn() -> bool) -> bool {
        let Rest::Completion { has_unknown_timeout, .. } = self.rest else { return false };
        io_uring::lacks_completions(self.task, self.call) && (!has_unknown_timeout || is_woken_by_tracing())
    }

    /// Gives the program its own registers back, with the sum as the result of its call.
    pub fn end(self, tid: u32) -> Context {
        let done = match self.rest {
            Rest::Bytes(bytes) => bytes.done,
            Rest::Messages(messages) => messages.done,
            Rest::Events(done) => done,
            Rest::Completion { submitted, .. } => submitted,
        };
        let context = self.original.with_result(self.error.unwrap_or(done as i64));
        context.write(tid);
        context
    }
}

/// What is left of `io_getevents(context, least, most, events, timeout)` once `done` events have come.
fn rest_of_events(mut call: Call, done: u64) -> Option<Call> {
    const EVENT_BYTES: u64 = 32;
    let [_, least, most, events, ..] = &mut call.arguments;
    if done >= *least {
        return None;
    }
    (*least, *most, *events) = (*least - done, *most - done, *events + done * EVENT_BYTES);
    Some(call)
}
