//! The waits of `io_uring_enter(fd, to_submit, min_complete, flags, arg, size)`.

use super::calls::Call;
use super::descriptor::Descriptor;
use crate::system::read_memory;
use calor_perf_event::Task;

const TO_SUBMIT: usize = 1;
const MIN_COMPLETE: usize = 2;
const FLAGS: usize = 3;
const ARGUMENT: usize = 4;
const GETEVENTS: u64 = 1 << 0;
const EXT_ARG: u64 = 1 << 3;
const REGISTERED_RING: u64 = 1 << 4;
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

/// The call that only waits, for one that has `submitted` its entries and whose completions have not all come.
///
/// Its result does not tell whether it was woken too soon or its time was up, so the caller has to see to the timeout.
pub(super) fn rest_of_wait(task: Task, mut call: Call, submitted: u64) -> Option<Call> {
    let has_waited =
        call.arguments[FLAGS] & GETEVENTS != 0 && u64::from(call.arguments[TO_SUBMIT] as u32) == submitted;
    call.arguments[TO_SUBMIT] = 0;
    // If the only one has come, the call returns at once.
    let is_for_one = call.arguments[MIN_COMPLETE] as u32 == 1;
    (has_waited && lacks_completions(task, call).unwrap_or(is_for_one)).then_some(call)
}

/// `None` for a registered ring, and before Linux 5.16.
pub(super) fn lacks_completions(task: Task, call: Call) -> Option<bool> {
    let wanted = call.arguments[MIN_COMPLETE] as u32;
    if wanted == 0 || call.arguments[FLAGS] & REGISTERED_RING != 0 {
        return None;
    }
    let info = Descriptor::of(task, call.arguments[0])?.info();
    let ready: u32 = info.lines().find_map(|line| line.strip_prefix("CQEs:")?.trim().parse().ok())?;
    // A timer among the entries ends a wait for any number.
    Some(ready < wanted && !info.contains(&format!("res:{},", -libc::ETIME)))
}
