//! Keeps the timeout of a wait that an ignored signal has broken off. Made again as it was, the call would wait for
//! all of it once more, and an event loop's timers would be late.

use super::calls::{Call, Form, SYS_IO_PGETEVENTS, may_need_repair};
use super::context::Context;
use super::descriptor::Descriptor;
use super::io_uring;
use crate::system::{now, read_memory, write_memory};
use calor_perf_event::Task;
use calor_target::proc::{self, Schedstat, Stat};
use rustix::net::sockopt;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

const MS: u64 = 1_000_000;
/// The position of the timeout among the arguments of `epoll_wait`.
const EPOLL_TIMEOUT: usize = 3;

/// When a call gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timeout {
    /// It never does, or at once. Making it again loses nothing.
    None,
    After(Timer),
    /// It may have one that its arguments do not show.
    Unknown,
}

/// A timeout that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timer {
    length_ns: u64,
    place: Place,
    /// What the call returns when its time is up.
    result: i64,
}

/// Where a call has its timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    /// In a register, as milliseconds.
    Register,
    /// In a `timespec` that the argument at this position points to. That one is the program's, so the call is given
    /// a shorter copy.
    Memory(usize),
    /// Where it cannot be shortened. The tracer ends the call instead.
    OutOfReach,
}

impl Timer {
    pub const ENDLESS: Self = Self { length_ns: u64::MAX, place: Place::OutOfReach, result: 0 };

    /// When it runs out, for a call that has waited for `slept_ns`.
    pub fn deadline(self, slept_ns: u64) -> u64 {
        now().saturating_add(self.length_ns.saturating_sub(slept_ns))
    }
}

impl Timeout {
    pub fn of(task: Task, call: Call) -> Self {
        let in_timespec = |position: usize, result| {
            Self::in_timespec(task, call.arguments[position], Place::Memory(position), result)
        };
        match call.number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => Self::in_register(call),
            libc::SYS_epoll_pwait => Self::in_register(call),
            libc::SYS_epoll_pwait2 => in_timespec(3, 0),
            libc::SYS_io_getevents | SYS_IO_PGETEVENTS => in_timespec(4, 0),
            libc::SYS_rt_sigtimedwait => in_timespec(2, -i64::from(libc::EAGAIN)),
            libc::SYS_semtimedop => in_timespec(3, -i64::from(libc::EAGAIN)),
            libc::SYS_semop => Self::None,
            libc::SYS_io_uring_enter | libc::SYS_ioctl | libc::SYS_getrandom => Self::Unknown,
            number if may_need_repair(number) => Self::of_socket(task, call).unwrap_or(Self::Unknown),
            _ => Self::Unknown,
        }
    }

    /// The same for a call that has been broken off. This also finds those of terminals and io_uring, whose waits are
    /// better left alone: one that has bytes or has submitted entries needs the tracer for its result.
    pub fn of_broken(task: Task, call: Call) -> Self {
        match Self::of(task, call) {
            Self::Unknown if call.number == libc::SYS_io_uring_enter => {
                match io_uring::timeout_address(task, call) {
                    Some(address) => {
                        Self::in_timespec(task, address, Place::OutOfReach, -i64::from(libc::ETIME))
                    }
                    None => Self::Unknown,
                }
            }
            Self::Unknown if Form::of(call.number).is_some_and(|form| form.rest == libc::SYS_read) => {
                let pause = Descriptor::of(task, call.arguments[0]).and_then(|file| file.terminal_pause());
                let timer = |pause: Duration| Timer {
                    length_ns: pause.as_nanos() as u64,
                    place: Place::OutOfReach,
                    result: 0,
                };
                pause.map_or(Self::Unknown, |pause| Self::After(timer(pause)))
            }
            known => known,
        }
    }

    fn of_socket(task: Task, call: Call) -> Option<Self> {
        let is_sending = match Form::of(call.number).map_or(call.number, |form| form.rest) {
            libc::SYS_read | libc::SYS_recvfrom | libc::SYS_recvmmsg => false,
            libc::SYS_accept | libc::SYS_accept4 => false,
            libc::SYS_splice => !Descriptor::of(task, call.arguments[0])?.kind().is_socket(),
            _ => true,
        };
        let position = if call.number == libc::SYS_splice && is_sending { 2 } else { 0 };
        let socket = Descriptor::of(task, call.arguments[position])?;
        let length =
            socket.timeout(if is_sending { sockopt::Timeout::Send } else { sockopt::Timeout::Recv })?;
        let flags =
            Form::of(call.number).and_then(|form| form.flags).map_or(0, |at| call.arguments[at] as i32);
        let connects = call.number == libc::SYS_connect || is_sending && flags & libc::MSG_FASTOPEN != 0;
        let is_connecting = connects && !socket.is_unix_socket();
        let result = -i64::from(if is_connecting { libc::EINPROGRESS } else { libc::EAGAIN });
        let length_ns = length.as_nanos().try_into().unwrap_or(u64::MAX);
        Some(Self::After(Timer { length_ns, place: Place::OutOfReach, result }))
    }

    fn in_register(call: Call) -> Self {
        match call.arguments[EPOLL_TIMEOUT] as i32 {
            ms @ 1.. => Self::After(Timer { length_ns: ms as u64 * MS, place: Place::Register, result: 0 }),
            _ => Self::None,
        }
    }

    fn in_timespec(task: Task, address: u64, place: Place, result: i64) -> Self {
        if address == 0 {
            return Self::None;
        }
        let mut fields = [[0; 8]; 2];
        if read_memory(task, address, fields.as_flattened_mut()) != size_of_val(&fields) {
            return Self::Unknown;
        }
        let [seconds, nanoseconds] = fields.map(u64::from_ne_bytes);
        let length_ns = seconds.saturating_mul(1000 * MS).saturating_add(nanoseconds);
        Self::After(Timer { length_ns, place, result })
    }
}

/// When a thread was first seen not to have been given a CPU again. Nothing else tells when its wait began.
#[derive(Clone, Copy, Default)]
pub(super) struct SleepStart {
    pub time: u64,
    figures: Schedstat,
    sleeps: u64,
}

impl SleepStart {
    /// Whether the thread has been seen asleep. The sleep in which it is first seen may have begun long before.
    pub fn is_set(&self) -> bool {
        self.time > 0
    }

    /// Whether the thread has not been given a CPU since.
    pub fn is_current(&self, task: Task) -> bool {
        Schedstat::of(task).is_some_and(|figures| figures.runs == self.figures.runs)
    }

    /// A later start, if the thread has been given a CPU since this one and sleeps again.
    pub fn newer(&self, task: Task) -> Option<Self> {
        let figures = Schedstat::of(task).filter(|figures| figures.runs != self.figures.runs)?;
        // One that an ignored signal has just woken is on its way to the stop at which this start is needed.
        let is_blocked = Stat::of_thread(task)?.is_blocked();
        let sleeps = proc::sleeps(task)?;
        // It may have been woken and stopped while it was being looked at.
        (is_blocked && Schedstat::of(task)?.runs == figures.runs).then(|| Self {
            time: now(),
            figures,
            sleeps,
        })
    }

    /// How long a thread that has been woken, and has then stopped, had slept at least. It may have been preempted
    /// on its way.
    pub fn slept_ns(&self, task: Task) -> u64 {
        match Schedstat::of(task) {
            Some(figures) if self.is_set() && proc::sleeps(task) == Some(self.sleeps + 1) => {
                (now() - self.time).saturating_sub(figures.cpu_ns.saturating_sub(self.figures.cpu_ns))
            }
            _ => 0,
        }
    }
}

/// A wait that the thread takes up again for the rest of its time.
pub(super) struct TimedWait {
    /// The registers as the program's own call left them.
    original: Context,
    call: Call,
    timer: Timer,
    deadline: u64,
    /// Whether the thread is inside the call, and not on its way to it.
    is_in_call: bool,
}

impl TimedWait {
    pub fn begin(task: Task, context: &Context, call: Call, mut timer: Timer, slept_ns: u64) -> Self {
        if matches!(timer.place, Place::Memory(_)) && !is_in_libc(task, context.pc()) {
            timer.place = Place::OutOfReach;
        }
        let deadline = timer.deadline(slept_ns);
        let mut wait = Self { original: context.clone(), call, timer, deadline, is_in_call: false };
        wait.call_again(task);
        wait
    }

    /// Whether the thread has yet to make the call again. A handler that ran first, unseen, would not end the wait.
    pub fn is_between_calls(&self) -> bool {
        !self.is_in_call
    }

    /// When the tracer has to interrupt the thread, if the kernel's own timeout comes too late.
    pub fn deadline_for_tracer(&self) -> Option<u64> {
        (self.timer.place == Place::OutOfReach).then_some(self.deadline)
    }

    fn call_again(&mut self, task: Task) {
        let (mut call, left_ns) = (self.call, self.deadline.saturating_sub(now()));
        match self.timer.place {
            Place::Register => call.arguments[EPOLL_TIMEOUT] = left_ns.div_ceil(MS),
            Place::Memory(position) => {
                let scratch = self.original.scratch();
                let timespec = [left_ns / (1000 * MS), left_ns % (1000 * MS)].map(u64::to_ne_bytes);
                if write_memory(task, scratch, timespec.as_flattened()) {
                    call.arguments[position] = scratch;
                } else {
                    self.timer.place = Place::OutOfReach;
                }
            }
            Place::OutOfReach => {}
        }
        self.original.calling_again(call).write(task.tid);
        self.is_in_call = false;
    }

    /// Deals with a syscall-stop. Returns false once the wait is over, and the program has its registers back.
    pub fn at_system_call(&mut self, task: Task) -> bool {
        if !std::mem::replace(&mut self.is_in_call, true) {
            return true;
        }
        let mut result = Context::read(task.tid).map_or(0, |context| context.result());
        if result == -i64::from(libc::EINTR) {
            if now() < self.deadline {
                // If a real signal has woken it, the thread stops for that before it makes the call.
                self.call_again(task);
                return true;
            }
            result = self.timer.result;
        }
        self.original.with_result(result).write(task.tid);
        false
    }

    /// Lets the call fail, as the program's own signal would have made it.
    pub fn abandon(self, tid: u32) {
        self.original.write(tid);
    }
}

/// If the tracer is gone before a wait ends, a changed register stays changed. Inline code may use it again, while a
/// function of libc only returns.
fn is_in_libc(task: Task, pc: u64) -> bool {
    // In a static program on x86-64, musl's functions go on with `ret`, and glibc's with `cmp rax, -4096` or -4095.
    let mut code = [0; 12];
    read_memory(task, pc, &mut code);
    let checks_result = |bytes: &[u8]| matches!(bytes, [0x48, 0x3d, 0 | 1, 0xf0, 0xff, 0xff]);
    if cfg!(target_arch = "x86_64") && (code[0] == 0xc3 || code.windows(6).any(checks_result)) {
        return true;
    }
    let areas = proc::areas(task).unwrap_or_default();
    let Some(area) = areas.iter().find(|area| (area.mapping.start..area.mapping.end).contains(&pc)) else {
        return false;
    };
    let name = area.mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    [&b"libc.so"[..], b"libc-2.", b"ld-musl-"].iter().any(|prefix| name.starts_with(prefix))
}
