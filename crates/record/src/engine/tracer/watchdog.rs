//! Runs a [`Policy`] on a thread of its own, and keeps a stopped Calor from freezing the program.
//!
//! A traced thread waits for its tracer at every signal, and SIGSTOP cannot be caught. So a timer that sends
//! SIGCONT is pushed back again and again. If it fires, Calor has been stopped: it lets go of the program, and
//! stops itself once more. It goes on working until that can be done without harm.
#![allow(unsafe_code)]

use super::policy::Policy;
use super::sys;
use super::timer::Timer;
use super::tracees::Tracer;
use crate::scheduling::{ask_to_run_promptly, keep_to_cpu};
use crate::system::now;
use calor_target::proc;
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::{Pid, getpid, gettid};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// Ends the tracer's wait for a report. Calor has no other use for it.
const WAKE: Signal = Signal::SIGURG;
/// A wake that comes just before the wait is lost, so it is repeated.
const WAKE_AGAIN: Duration = Duration::from_millis(1);
/// How long the program stands still with a stopped Calor, and how often that is put off.
const MAX_FREEZE: Duration = Duration::from_millis(100);
const PUT_OFF_EVERY: Duration = Duration::from_millis(40);
/// A tick that is this late has waited for a CPU.
const STARVED_NS: u64 = 50_000_000;
/// How long a blocked call is waited for once its thread has to be let go.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

/// How often someone other than the timer has sent SIGCONT.
static CONTINUED: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_continue(_: i32) {
    CONTINUED.fetch_add(1, Ordering::Relaxed);
}

extern "C" fn do_nothing(_: i32) {}

#[derive(Default)]
struct Shared {
    /// The process whose thread the tracer is seizing, or 0.
    seizing: Arc<AtomicU32>,
    /// The ids of the two threads, or 0.
    tracer: AtomicI32,
    watchdog: AtomicI32,
    /// Counts the tracer's rounds.
    progress: AtomicU32,
    has_news: AtomicBool,
    must_release: AtomicBool,
    tracer_is_done: AtomicBool,
    /// Set to end tracing once no transfer is under way, and to end it now.
    is_ending: AtomicBool,
    must_end: AtomicBool,
}

/// Has [`Policy::tick`] called at once, from another thread.
#[derive(Clone)]
pub(in crate::engine) struct Waker(Arc<Shared>);

impl Waker {
    /// Keeps the tracer to one CPU. Unlike a move of its own, this takes no time while it sleeps.
    pub fn move_to(&self, cpu: u32) {
        let tid = self.0.tracer.load(Ordering::SeqCst);
        if tid != 0 {
            keep_to_cpu(tid, cpu);
        }
    }

    pub fn wake(&self) {
        self.0.has_news.store(true, Ordering::SeqCst);
        wake(&self.0.tracer);
    }
}

/// A policy at work. Dropping it lets go of every thread.
pub(crate) struct Tracing {
    shared: Arc<Shared>,
    watchdog: Option<JoinHandle<io::Result<()>>>,
    /// Gets a message if the end has to wait for a transfer, and is closed at the end.
    put_off: Receiver<()>,
    former_actions: Vec<(Signal, SigAction)>,
}

impl Tracing {
    /// To be called after the command has been forked, which must not inherit what this does to signals.
    pub(in crate::engine) fn start(policy: impl Policy) -> io::Result<Self> {
        let (puts_off, put_off) = mpsc::channel();
        let mut tracing =
            Self { shared: Arc::default(), watchdog: None, put_off, former_actions: Vec::new() };
        for (signal, handler, flags) in [
            (WAKE, SigHandler::Handler(do_nothing), SaFlags::empty()),
            (Signal::SIGCONT, SigHandler::Handler(count_continue), SaFlags::SA_RESTART),
            // The recorder is not to be woken at every stop.
            (Signal::SIGCHLD, SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP),
        ] {
            // SAFETY: the handlers touch nothing but an atomic.
            let former = unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) }?;
            tracing.former_actions.push((signal, former));
        }
        let shared = tracing.shared.clone();
        tracing.watchdog = Some(crate::thread("watchdog").spawn(move || watch(policy, &shared, &puts_off))?);
        Ok(tracing)
    }

    /// Has [`Policy::tick`] called now.
    pub fn wake(&self) {
        Waker(self.shared.clone()).wake();
    }

    /// Lets go of every thread. If one has yet to finish a transfer, that is put off, and this is given back. The policy
    /// is to be paused by now.
    pub fn end(self) -> Option<Self> {
        self.shared.is_ending.store(true, Ordering::SeqCst);
        wake(&self.shared.tracer);
        self.put_off.recv().is_ok().then_some(self)
    }

    /// Whether an end that was put off has come.
    pub fn has_ended(&self) -> bool {
        self.watchdog.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, Ordering::SeqCst);
        self.shared.must_end.store(true, Ordering::SeqCst);
        wake(&self.shared.tracer);
        if let Some(Err(cause)) = self.watchdog.take().map(|thread| crate::joined(thread.join())) {
            log::warn!(target: "Record", "tracing failed: {cause}");
        }
        for (signal, action) in &self.former_actions {
            // SAFETY: this is what was installed before.
            unsafe { sigaction(*signal, action) }.ok();
        }
    }
}

fn wake(thread: &AtomicI32) {
    let tid = thread.load(Ordering::SeqCst);
    if tid != 0 {
        // SAFETY: the call takes only numbers, and reaches only Calor's own threads.
        unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), tid, WAKE as i32) };
    }
}

fn watch(mut policy: impl Policy, shared: &Arc<Shared>, puts_off: &Sender<()>) -> io::Result<()> {
    ask_to_run_promptly();
    SigSet::from_iter([WAKE, Signal::SIGCONT]).thread_block()?;
    shared.watchdog.store(gettid().as_raw(), Ordering::SeqCst);
    let mut signals_expected_until = HashMap::new();
    let alarm = Timer::for_this_thread(Signal::SIGCONT)?;
    while !shared.is_ending.load(Ordering::SeqCst) {
        shared.must_release.store(false, Ordering::SeqCst);
        shared.tracer_is_done.store(false, Ordering::SeqCst);
        let mut stopped_after = None;
        std::thread::scope(|scope| {
            let tracer = crate::thread("tracer").spawn_scoped(scope, || {
                let mut tracer = Tracer::new(shared.seizing.clone(), Waker(shared.clone()));
                std::mem::swap(&mut tracer.signals_expected_until, &mut signals_expected_until);
                let result = trace(&mut tracer, &mut policy, shared, puts_off);
                signals_expected_until = tracer.signals_expected_until;
                shared.tracer.store(0, Ordering::SeqCst);
                shared.tracer_is_done.store(true, Ordering::SeqCst);
                wake(&shared.watchdog);
                result
            })?;
            while !shared.tracer_is_done.load(Ordering::SeqCst) && !tracer.is_finished() {
                let (continued, progress) =
                    (CONTINUED.load(Ordering::Relaxed), shared.progress.load(Ordering::Relaxed));
                if sleep_and_notice_stop(&alarm) {
                    stopped_after = Some(continued);
                    shared.must_release.store(true, Ordering::SeqCst);
                    wake(&shared.tracer);
                } else if shared.progress.load(Ordering::Relaxed) == progress {
                    reap_for_exec(shared.seizing.load(Ordering::Relaxed));
                }
            }
            crate::joined(tracer.join())
        })?;
        alarm.set(Duration::ZERO, Duration::ZERO);
        // The kernel lets go of the tracees a moment after the join, and the next thread must find them free.
        std::thread::sleep(Duration::from_micros(200));
        if stopped_after
            .is_some_and(|count| !is_continue_pending() && count == CONTINUED.load(Ordering::Relaxed))
        {
            kill(Pid::this(), Signal::SIGSTOP)?;
        }
    }
    Ok(())
}

/// Whether a SIGCONT of someone else's has yet to be handled. Stopping would discard it.
fn is_continue_pending() -> bool {
    let (set, at_once) = (SigSet::from(Signal::SIGCONT), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: a zeroed `siginfo_t` is valid, and all three outlive the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        while libc::sigtimedwait(set.as_ref(), &raw mut info, &raw const at_once) > 0 {
            if info.si_code != libc::SI_TIMER {
                return true;
            }
        }
    }
    false
}

/// `execve` waits until the tracer has reaped the other threads, and holds a lock meanwhile that `PTRACE_SEIZE` needs.
/// A tracer that waits for that lock has to have them reaped for it.
fn reap_for_exec(pid: u32) {
    for task in proc::threads(pid).into_iter().filter(|task| task.tid != pid) {
        sys::reap_if_ended(task.tid);
    }
}

/// Sleeps for a while. Returns true if Calor was stopped meanwhile, and it was the alarm that ended that.
fn sleep_and_notice_stop(alarm: &Timer) -> bool {
    let start = now();
    alarm.set(MAX_FREEZE, MAX_FREEZE);
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: PUT_OFF_EVERY.subsec_nanos().into() };
    // SAFETY: the set and the timeout outlive the call, and no `siginfo_t` is asked for.
    let result =
        unsafe { libc::sigtimedwait(SigSet::from(WAKE).as_ref(), std::ptr::null_mut(), &raw const timeout) };
    // This call fails with EINTR after a stop. It does after a freezer too, but the alarm does not end that.
    let slept = Duration::from_nanos(now() - start);
    Errno::result(result) == Err(Errno::EINTR) && (MAX_FREEZE..3 * MAX_FREEZE).contains(&slept)
}

fn trace(
    tracer: &mut Tracer,
    policy: &mut impl Policy,
    shared: &Shared,
    puts_off: &Sender<()>,
) -> io::Result<()> {
    ask_to_run_promptly();
    SigSet::from(WAKE).thread_unblock()?;
    shared.tracer.store(gettid().as_raw(), Ordering::SeqCst);
    loop {
        serve(tracer, policy, shared, puts_off)?;
        // A stop that was on its way may begin one more transfer.
        if tracer.wind_down(TRANSFER_TIMEOUT, shared.must_end.load(Ordering::SeqCst), policy) {
            return Ok(());
        }
    }
}

/// Calls the policy and deals with stops, until it is time to let go of the threads.
fn serve(
    tracer: &mut Tracer,
    policy: &mut impl Policy,
    shared: &Shared,
    puts_off: &Sender<()>,
) -> io::Result<()> {
    let timer = Timer::for_this_thread(WAKE)?;
    let (mut next_tick, mut next_sleep_check) = (0, 0);
    let mut puts_off = Some(puts_off);
    loop {
        tracer.wants_new_thread |= shared.must_release.load(Ordering::SeqCst);
        if tracer.is_done() || shared.must_end.load(Ordering::SeqCst) {
            break;
        }
        if shared.is_ending.load(Ordering::SeqCst) {
            if !tracer.has_transfers() {
                break;
            }
            if let Some(sender) = puts_off.take() {
                sender.send(()).ok();
            }
        }
        shared.progress.fetch_add(1, Ordering::Relaxed);
        let is_tick = shared.has_news.swap(false, Ordering::SeqCst) || now() >= next_tick;
        if is_tick || now() >= next_sleep_check {
            // A tracer that seldom gets a CPU finds a tick due each time, and would never come to the stops.
            if now() > next_tick + STARVED_NS {
                tracer.serve_waiting(policy);
            }
            if is_tick {
                next_tick = policy.tick(tracer);
            }
            if std::mem::take(&mut tracer.reads_together) {
                tracer.read_stopped(policy);
                tracer.serve_waiting(policy);
            }
            if now() >= next_sleep_check {
                next_sleep_check = tracer.check_sleeps();
            }
            let due = if tracer.has_sleeps_to_check() { next_tick.min(next_sleep_check) } else { next_tick };
            timer.set(Duration::from_nanos(due.saturating_sub(now()).max(1)), WAKE_AGAIN);
            continue;
        }
        match sys::next_report() {
            Ok(Some((tid, report))) => tracer.handle_fairly(tid, report, policy),
            Err(Errno::ECHILD) => nix::unistd::pause(),
            _ => {}
        }
    }
    Ok(())
}
