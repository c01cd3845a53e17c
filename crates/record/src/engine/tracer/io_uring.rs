//! The waits of `io_uring_enter(fd, to_submit, min_complete, flags, arg, size)`.

use super::calls::Call;
use crate::system::read_memory;
use calor_perf_event::Task;

const TO_SUBMIT: usize = 1;
const MIN_COMPLETE: usize = 2;
const FLAGS: usize = 3;
const ARGUMENT: usize = 4;
const GETEVENTS: u64 = 1 << 0;
const EXT_ARG: u64 = 1 << 3;
const ABS_TIMER: u64 = 1 << 5;
/// The argument is then an offset into a region that the ring knows.
const EXT_ARG_REG: u64 = 1 << 6;
/// In `io_uring_getevents_arg`.
const TIMEOUT_OFFSET: u64 = 16;

/// The address of the `timespec` that says how long the call waits, which is 0 if it has none. `None` if it may have a
/// timeout of another form.
pub(super) fn timeout_address(task: Task, call: Call) -> Option<u64> {
    let flags = call.arguments[FLAGS];
    if flags & EXT_ARG == 0 {
        return Some(0);
    }
    let (field, mut address) = (call.arguments[ARGUMENT].wrapping_add(TIMEOUT_OFFSET), [0; 8]);
    let is_read =
        flags & (ABS_TIMER | EXT_ARG_REG) == 0 && read_memory(task, field, &mut address) == address.len();
    is_read.then_some(u64::from_ne_bytes(address))
}

/// The call that only waits, for one that has `submitted` its entries and may have been woken too soon.
///
/// The result is the same whether the wait has ended or not. So it is made again only where it returns at once if it has:
/// with no timeout, and for one completion, since a timer among the entries ends a wait for more.
pub(super) fn rest_of_wait(task: Task, mut call: Call, submitted: u64) -> Option<Call> {
    let [to_submit, min_complete] = [TO_SUBMIT, MIN_COMPLETE].map(|position| call.arguments[position] as u32);
    let has_waited = call.arguments[FLAGS] & GETEVENTS != 0 && u64::from(to_submit) == submitted;
    call.arguments[TO_SUBMIT] = 0;
    (has_waited && min_complete == 1 && timeout_address(task, call)? == 0).then_some(call)
}
