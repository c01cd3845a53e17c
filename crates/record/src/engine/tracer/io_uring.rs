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
    let wanted = call.arguments[MIN_COMPLETE] as u32;
    let goes_on = || match queues(task, call) {
        // If the only one has come, the call returns at once.
        None => wanted == 1,
        Some(queues) => {
            queues.iter().any(|queue| queue.ready < wanted)
                && (wanted == 1 || !queues.iter().any(|queue| queue.has_timer))
        }
    };
    (has_waited && wanted > 0 && goes_on()).then_some(call)
}

/// Whether the call's timeout is a point in time, which stays the same if it is made again.
pub(super) fn has_fixed_end(call: Call) -> bool {
    call.arguments[FLAGS] & ABS_TIMER != 0
}

/// Whether the call is sure to wait if it is made again.
pub(super) fn lacks_completions(task: Task, call: Call) -> bool {
    let is_lacking = |queue: &Queue| queue.ready < call.arguments[MIN_COMPLETE] as u32 && !queue.has_timer;
    queues(task, call).is_some_and(|queues| queues.iter().all(is_lacking))
}

/// A ring's queue of completions.
struct Queue {
    ready: u32,
    /// A timer among them ends a wait for any number.
    has_timer: bool,
}

/// The call's queue. A registered ring may be any that the process has open. `None` before Linux 5.16.
fn queues(task: Task, call: Call) -> Option<Vec<Queue>> {
    let rings = if call.arguments[FLAGS] & REGISTERED_RING == 0 {
        vec![Descriptor::of(task, call.arguments[0])?]
    } else {
        Descriptor::all_linked_to(task, "anon_inode:[io_uring]")
    };
    let queue = |ring: &Descriptor| {
        let info = ring.info();
        let ready = info.lines().find_map(|line| line.strip_prefix("CQEs:")?.trim().parse().ok())?;
        Some(Queue { ready, has_timer: info.contains(&format!("res:{},", -libc::ETIME)) })
    };
    rings.iter().map(queue).collect::<Option<Vec<_>>>().filter(|queues| !queues.is_empty())
}
