//! Keeps the timeout of an `epoll_wait` that an ignored signal has broken off. Made again as it was, the call
//! would wait for all of it once more, and an event loop's timers would be late.

use super::context::{Call, Context};
use crate::proc::Schedstat;
use crate::system::now;
use calor_perf_event::Task;

const MS: u64 = 1_000_000;
/// The position of the timeout among the call's arguments.
const TIMEOUT: usize = 3;

/// The timeout in milliseconds, if this is an `epoll_wait`. A negative one never ends.
pub(super) fn timeout_of(call: Call) -> Option<i32> {
    #[cfg(target_arch = "x86_64")]
    if call.number == libc::SYS_epoll_wait {
        return Some(call.arguments[TIMEOUT] as i32);
    }
    (call.number == libc::SYS_epoll_pwait).then_some(call.arguments[TIMEOUT] as i32)
}

/// When a thread was first seen not to have been given a CPU again. Nothing else tells when its wait began.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    time: u64,
    figures: Schedstat,
}

impl Sighting {
    /// A new sighting, if the thread has been given a CPU since this one.
    pub fn newer(&self, task: Task) -> Option<Self> {
        let figures = Schedstat::of(task).filter(|figures| figures.runs != self.figures.runs)?;
        Some(Self { time: now(), figures })
    }

    /// How long a thread that has just been woken had slept, at least.
    pub fn slept_ns(&self, task: Task) -> u64 {
        let Some(figures) = Schedstat::of(task).filter(|figures| figures.runs == self.figures.runs + 1)
        else {
            return 0;
        };
        (now() - self.time).saturating_sub(figures.cpu_ns.saturating_sub(self.figures.cpu_ns))
    }
}

/// A wait that the thread takes up again for the rest of its time.
pub(super) struct TimedWait {
    /// The registers as the program's own call left them.
    original: Context,
    call: Call,
    deadline: u64,
    /// Whether the thread is inside the call, and not on its way to it.
    is_in_call: bool,
}

impl TimedWait {
    pub fn begin(tid: u32, context: &Context, call: Call, slept_ns: u64) -> Self {
        let left_ns = (u64::from(call.arguments[TIMEOUT] as u32) * MS).saturating_sub(slept_ns);
        let mut wait = Self { original: context.clone(), call, deadline: now() + left_ns, is_in_call: false };
        wait.go_on(tid);
        wait
    }

    fn go_on(&mut self, tid: u32) {
        let mut call = self.call;
        call.arguments[TIMEOUT] = self.deadline.saturating_sub(now()).div_ceil(MS);
        self.original.calling_again(call).write(tid);
        self.is_in_call = false;
    }

    /// Deals with a syscall-stop. False once the wait is over, and the program has its registers back.
    pub fn at_system_call(&mut self, tid: u32) -> bool {
        if !std::mem::replace(&mut self.is_in_call, true) {
            return true;
        }
        let result = Context::read(tid).map_or(0, |context| context.result());
        if result == -i64::from(libc::EINTR) {
            // If a real signal has woken it, the thread stops for that before it makes the call.
            self.go_on(tid);
            return true;
        }
        self.original.with_result(result).write(tid);
        false
    }

    /// Lets the call fail, as the program's own signal would have made it.
    pub fn abandon(self, tid: u32) {
        self.original.write(tid);
    }
}
