//! Takes back a trigger's signal that a thread has blocked, before `sigwait` or a signalfd finds it.
//!
//! No request removes a signal from a queue. So the signal is unblocked at one stop, the thread stops for it before
//! it runs an instruction, and there it gets its mask back.

use super::sys;

#[derive(Clone, Copy)]
pub(super) enum QueuedTrigger {
    None,
    /// This signal may be queued.
    Suspected(i32),
    /// It is on its way to its stop, and this is the thread's own mask.
    Unblocked(u64),
}

impl QueuedTrigger {
    /// To be called at a stop outside any system call, since a call may have a mask of its own.
    pub fn unblock(&mut self, tid: u32) {
        let Self::Suspected(signal) = *self else { return };
        *self = Self::None;
        if let Some(mask) = sys::signal_mask(tid).filter(|_| sys::is_queued_from_descriptor(tid, signal)) {
            sys::set_signal_mask(tid, mask & !(1 << (signal - 1)));
            *self = Self::Unblocked(mask);
        }
    }

    /// To be called at the start of every stop.
    pub fn restore_mask(&mut self, tid: u32) {
        if let Self::Unblocked(mask) = *self {
            sys::set_signal_mask(tid, mask);
            *self = Self::None;
        }
    }

    pub fn is_unblocked(self) -> bool {
        matches!(self, Self::Unblocked(_))
    }
}
