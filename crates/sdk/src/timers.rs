//! Samples threads without perf events: a timer on each thread's CPU clock sends it a signal, and the
//! handler walks the stack. A thread that waits gets none, so its system calls are not interrupted.
#![allow(unsafe_code)]

use crate::Error;
use crate::recorder::{PROFILER, RecorderSlot, SAMPLER};
use crate::setting::Resource;
use crate::stack::Start;
use crate::sys::{self, parse_proc, read_text};
use libc::{c_int, c_void, siginfo_t};
use procfs::process::Status;

/// Which recorder a timer's samples go to.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Profiler = 0,
    Sampler = 1,
}

const SLOTS: [&RecorderSlot; 2] = [&PROFILER, &SAMPLER];

/// A `siginfo_t` from a timer.
#[repr(C)]
struct Expiry {
    head: [c_int; 5],
    /// The periods that passed before the signal was delivered. The kernel looks at CPU timers once a tick.
    overruns: c_int,
    /// The period in nanoseconds, doubled, plus the purpose.
    value: u64,
}

extern "C" fn on_expiry(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which is larger than this part of it.
    let (code, expiry) = unsafe { ((*info).si_code, &*info.cast::<Expiry>()) };
    if code == libc::SI_TIMER {
        let amount = (expiry.value / 2).saturating_mul(1 + expiry.overruns.max(0) as u64);
        SLOTS[expiry.value as usize % 2].in_handler(|recorder| {
            if recorder.settings.resource == Resource::Cpu {
                recorder.add(Start::Interrupted(context as u64), amount, 0.0);
            }
        });
    }
}

/// The highest real-time signal that the host does not use. Its handler stays, because a signal may still
/// be on its way when the last timer is gone.
pub(crate) fn claim_signal() -> Result<c_int, Error> {
    let ours = on_expiry as *const () as usize;
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO asks for.
    let claim = |&signal: &c_int| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && [libc::SIG_DFL, ours].contains(&action.sa_sigaction)
            && {
                action.sa_sigaction = ours;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
                libc::sigfillset(&mut action.sa_mask);
                libc::sigaction(signal, &action, std::ptr::null_mut()) == 0
            }
    };
    // Valgrind and qemu keep the very highest for themselves.
    (libc::SIGRTMIN()..libc::SIGRTMAX() - 2).rev().find(claim).ok_or(Error::Unsupported)
}

/// False if the thread blocks the signal, or waits for signals and would take it for one of its own.
pub(crate) fn takes_signal(tid: u32, signal: c_int) -> bool {
    let status = parse_proc::<Status>(&format!("/proc/self/task/{tid}/status"));
    if !status.is_ok_and(|status| status.sigblk >> (signal - 1) & 1 == 0) {
        return false;
    }
    let call = read_text(format!("/proc/self/task/{tid}/syscall")).unwrap_or_default();
    call.split(' ').next() != Some(&libc::SYS_rt_sigtimedwait.to_string())
}

/// The kernel's id of a timer, which is deleted when this is dropped.
pub(crate) struct Timer(c_int);

impl Timer {
    /// The first sample comes at a random point of the first period, so a brief thread has its fair chance.
    pub fn start(tid: u32, signal: c_int, period_ns: u64, purpose: Purpose) -> nix::Result<Self> {
        let time = |ns: u64| libc::timespec {
            tv_sec: (ns / 1_000_000_000) as _,
            tv_nsec: (ns % 1_000_000_000) as _,
        };
        let first =
            fastrand::Rng::with_seed(sys::now(nix::time::ClockId::CLOCK_MONOTONIC)).u64(1..=period_ns);
        let times = libc::itimerspec { it_interval: time(period_ns), it_value: time(first) };
        // SAFETY: a zeroed `sigevent` is valid, and each pointer is to a value of the type that the call takes.
        unsafe {
            let (mut event, mut id): (libc::sigevent, c_int) = (std::mem::zeroed(), 0);
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = tid as c_int;
            event.sigev_value.sival_ptr = (period_ns * 2 + purpose as u64) as _;
            let clock = sys::thread_clock(tid).as_raw();
            nix::Error::result(libc::syscall(libc::SYS_timer_create, clock, &raw mut event, &raw mut id))?;
            let timer = Self(id);
            nix::Error::result(libc::syscall(libc::SYS_timer_settime, id, 0, &raw const times, 0usize))?;
            Ok(timer)
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is this value's own.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
