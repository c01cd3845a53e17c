//! The signal handler. It has a copy of the process write the report, and then passes the signal on.
//!
//! The copy has a large stack and an allocator of its own, and may hang or crash in turn without changing
//! how the process dies.
#![allow(unsafe_code)]

use super::report::{self, Crash};
use crate::stack::Walker;
use crate::sys::{self, Pages};
use crate::{Error, folder};
use libc::{c_int, c_void, sigaction, siginfo_t};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::time::ClockId;
use std::cell::OnceCell;
use std::ffi::CStr;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

const FAULTS: [Signal; 7] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGABRT,
    Signal::SIGTRAP,
    Signal::SIGSYS,
];
/// Earlier handlers run on it too.
const SIGNAL_STACK: usize = 256 << 10;
/// After this long the report stays as it is, without names.
const TIMEOUT_SECONDS: u32 = 30;

struct Setup {
    earlier: [sigaction; FAULTS.len()],
    /// The start of a report's path. Without one, the report goes to standard error.
    prefix: Option<Vec<u8>>,
    walker: Mutex<Walker>,
    stack_top: usize,
}

static SETUP: OnceLock<Option<Setup>> = OnceLock::new();
/// Set while the process outlives a signal. Runtimes use faults for null checks and collection, and must
/// not pay for a report each time.
static SURVIVED: [AtomicBool; FAULTS.len()] = [const { AtomicBool::new(false) }; FAULTS.len()];
/// The process in which a thread is having a report written, or 0.
static REPORTING: AtomicU32 = AtomicU32::new(0);

fn action_of(signal: Signal) -> sigaction {
    // SAFETY: a zeroed `sigaction` is valid, and this only asks.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal as c_int, null(), &mut action);
        action
    }
}

pub(super) fn install() -> Result<(), Error> {
    thread_local! {
        static STACK: OnceCell<Option<SignalStack>> = const { OnceCell::new() };
    }
    STACK.try_with(|stack| _ = stack.get_or_init(SignalStack::install)).ok();
    if SETUP.get().is_none() && SETUP.set(prepare()).is_ok() && SETUP.get().is_some_and(Option::is_some) {
        for signal in FAULTS {
            let mut action = action_of(signal);
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | action.sa_flags & libc::SA_RESTART;
            action.sa_mask = *SigSet::all().as_ref();
            // SAFETY: the handler has the signature that SA_SIGINFO asks for.
            Errno::result(unsafe { libc::sigaction(signal as c_int, &action, null_mut()) })?;
        }
    }
    SETUP.get().and_then(Option::as_ref).map(drop).ok_or_else(Error::no_memory)
}

fn prepare() -> Option<Setup> {
    let prefix = folder::subfolder("crash").map(|folder| folder.join(folder::program_name()));
    Some(Setup {
        prefix: prefix.ok().map(|path| path.into_os_string().into_vec()),
        walker: Mutex::new(Walker::new()?),
        stack_top: Pages::<u8>::new(sys::NAMING_STACK_BYTES)?.leak() as usize + sys::NAMING_STACK_BYTES,
        earlier: FAULTS.map(action_of),
    })
}

/// An alternate stack for a thread that had none.
struct SignalStack(Pages<u8>);

impl SignalStack {
    fn current() -> libc::stack_t {
        let mut current = libc::stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: this only asks.
        unsafe { libc::sigaltstack(null(), &mut current) };
        current
    }

    fn install() -> Option<Self> {
        if Self::current().ss_flags & libc::SS_DISABLE == 0 {
            return None;
        }
        let mut pages = Pages::<u8>::new(SIGNAL_STACK)?;
        let stack = libc::stack_t { ss_sp: pages.as_mut_ptr().cast(), ss_flags: 0, ss_size: pages.len() };
        // SAFETY: the memory stays until `drop` has taken it out of use.
        (unsafe { libc::sigaltstack(&stack, null_mut()) } == 0).then_some(Self(pages))
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let off = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: SIGNAL_STACK };
        let is_in_use = Self::current().ss_sp == self.0.as_mut_ptr().cast();
        // SAFETY: having no alternate stack is always valid. It fails if a handler on it is calling `exit`.
        if is_in_use && unsafe { libc::sigaltstack(&off, null_mut()) } != 0 {
            std::mem::take(&mut self.0).leak();
        }
    }
}

extern "C-unwind" fn on_fault(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(setup) = SETUP.get().and_then(Option::as_ref) else { return };
    let Some(index) = FAULTS.iter().position(|&signal| signal as c_int == number) else { return };
    let (earlier, saved) = (&setup.earlier[index], Errno::last_raw());
    // SAFETY: the kernel passes a valid `info`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as u64) };
    let crash = Crash {
        signal: FAULTS[index],
        code,
        address,
        context: context as u64,
        pid: std::process::id(),
        tid: sys::thread_id(),
        time_ms: sys::now(ClockId::CLOCK_REALTIME) / 1_000_000,
    };
    let is_one_shot = earlier.sa_flags & libc::SA_RESETHAND != 0;
    match earlier.sa_sigaction {
        // The kernel does not let a real fault be ignored, and `abort` raises its signal until it works.
        libc::SIG_IGN if code <= 0 && crash.signal != Signal::SIGABRT => {}
        libc::SIG_DFL | libc::SIG_IGN => {
            write_report(setup, &crash);
            if earlier.sa_sigaction == libc::SIG_DFL || code > 0 {
                raise_again(&crash, info);
            }
        }
        _ => {
            // The earlier handler may never return, so the report comes first, and is taken back if need be.
            let is_reported = !SURVIVED[index].swap(true, Relaxed) || crash.signal == Signal::SIGABRT;
            if is_reported {
                write_report(setup, &crash);
            }
            Errno::set_raw(saved);
            if is_one_shot {
                set_handler(crash.signal, libc::SIG_DFL);
            }
            call(earlier, crash.signal, info, context);
            let is_fatal =
                action_of(crash.signal).sa_sigaction == libc::SIG_DFL || crash.signal == Signal::SIGABRT;
            if is_fatal && !is_reported {
                write_report(setup, &crash);
            } else if is_reported && !is_fatal {
                with_path(setup, &crash, |path| path.map(sys::remove_file));
            }
        }
    }
    Errno::set_raw(saved);
}

fn set_handler(signal: Signal, handler: usize) {
    // SAFETY: callers pass the default, or a function that is async-signal-safe.
    unsafe { libc::signal(signal as c_int, handler) };
}

/// It is delivered when the handler returns, so a core dump has the registers of the fault itself.
fn raise_again(crash: &Crash, info: *mut siginfo_t) {
    set_handler(crash.signal, libc::SIG_DFL);
    // SAFETY: `info` is the kernel's own, and a thread may send itself any signal.
    unsafe {
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, crash.pid, crash.tid, crash.signal as c_int, info) != 0
        {
            libc::raise(crash.signal as c_int);
        }
    }
}

/// Calls an earlier handler with the signals blocked that the kernel would have blocked for it.
fn call(earlier: &sigaction, signal: Signal, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the context is the kernel's, whose mask has 64 bits. A handler of one argument ignores the others.
    unsafe {
        let interrupted = (&raw const (*context.cast::<libc::ucontext_t>()).uc_sigmask).cast::<u64>();
        let itself = u64::from(earlier.sa_flags & libc::SA_NODEFER == 0) << (signal as u32 - 1);
        let mask = *interrupted | *(&raw const earlier.sa_mask).cast::<u64>() | itself;
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, 0usize, 8usize);
        let handler: extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void) =
            std::mem::transmute(earlier.sa_sigaction);
        handler(signal as c_int, info, context);
    }
    SigSet::all().thread_block().ok();
}

#[inline(never)]
fn with_path<R>(setup: &Setup, crash: &Crash, work: impl FnOnce(Option<&CStr>) -> R) -> R {
    let mut path = [0; 1024];
    let mut room = &mut path[..1023];
    let fits = setup.prefix.as_ref().is_some_and(|prefix| {
        room.write_all(prefix).and_then(|()| write!(room, "-{}-{}.log", crash.pid, crash.time_ms)).is_ok()
    });
    work(CStr::from_bytes_until_nul(&path).ok().filter(|_| fits))
}

fn write_report(setup: &Setup, crash: &Crash) {
    struct Job<'a> {
        setup: &'a Setup,
        crash: &'a Crash,
        /// Whether the process that does it has memory of its own.
        is_copy: bool,
    }
    extern "C" fn give_up(_: c_int) {
        // SAFETY: `_exit` runs nothing of the host's.
        unsafe { libc::_exit(1) }
    }
    extern "C" fn run(job: *mut c_void) -> c_int {
        // SAFETY: this is the job below, or its copy.
        let &Job { setup, crash, is_copy } = unsafe { &*job.cast::<Job<'_>>() };
        let endings = FAULTS.into_iter().chain([Signal::SIGALRM]);
        for signal in endings.clone() {
            set_handler(signal, give_up as *const () as usize);
        }
        endings.collect::<SigSet>().thread_unblock().ok();
        nix::unistd::alarm::set(TIMEOUT_SECONDS);
        if let Ok(mut walker) = setup.walker.try_lock() {
            with_path(setup, crash, |path| report::write(crash, path, &mut walker, is_copy));
        }
        0
    }
    // Threads that crash together take turns. A value from before a fork is no one's turn.
    while REPORTING.fetch_update(AcqRel, Acquire, |pid| (pid != crash.pid).then_some(crash.pid)).is_err() {
        std::thread::yield_now();
    }
    // Where there is no memory for a copy, a process that shares this one's writes what it can without names.
    // Neither has an exit signal, so the host's SIGCHLD handler and its `wait` know nothing of them.
    for flags in [0, libc::CLONE_VM | libc::CLONE_VFORK] {
        let mut job = Job { setup, crash, is_copy: flags == 0 };
        // SAFETY: the stack is for this alone, and the job outlives the process that reads it.
        unsafe {
            let child = libc::clone(run, setup.stack_top as _, flags, (&raw mut job).cast());
            if child > 0 {
                while libc::syscall(libc::SYS_wait4, child, 0usize, libc::__WALL, 0usize) == -1
                    && Errno::last() == Errno::EINTR
                {}
                break;
            }
        }
    }
    REPORTING.store(0, Release);
}
