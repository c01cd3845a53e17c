//! Tells the threads that tracing could harm.

use super::blocked::BlockedCall;
use super::timeout::Timeout;
use super::{calls, sys};
use calor_heap_agent::protocol::confinement;
use calor_perf_event::Task;
use calor_target::proc::{self, SignalSets, Stat};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::IoSliceMut;

/// A process with this much address space is taken for a sanitizer's build, which traces itself as it exits.
const SANITIZER_BYTES: u64 = 2 << 40;

/// Fails with the reason if the calling process may not trace a command that has yet to start.
pub(in crate::engine) fn check_allowed(tid: u32) -> nix::Result<()> {
    // The kernel lets go of the thread when the one that has seized it ends.
    crate::joined(std::thread::spawn(move || sys::seize(tid, false)).join())
}

/// The same for a thread of a running program. It is not seized, since nothing would repair what an ignored signal
/// did meanwhile.
pub(in crate::engine) fn check_allowed_untouched(tid: u32) -> nix::Result<()> {
    // For a thread that is not traced, only a seccomp filter gives any other answer.
    sys::interrupt(tid).or_else(|cause| if cause == Errno::ESRCH { Ok(()) } else { Err(cause) })?;
    let status = std::fs::read(format!("/proc/{tid}/status")).map_err(|_| Errno::ESRCH)?;
    if !String::from_utf8_lossy(&status).lines().any(|line| line == "TracerPid:\t0") {
        return Err(Errno::EPERM);
    }
    // The kernel asks for the same right before it looks at the address.
    let nowhere = [RemoteIoVec { base: 0, len: 1 }];
    match process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut [0])], &nowhere) {
        Ok(_) | Err(Errno::EFAULT) => Ok(()),
        // A thread of the kernel's has no memory.
        Err(Errno::ESRCH) if proc::is_running(tid) => Err(Errno::EPERM),
        Err(cause) => Err(cause),
    }
}

/// Whether a process may be traced for longer than a stop takes.
pub(in crate::engine) fn may_hold(stat: &Stat) -> bool {
    stat.virtual_bytes < SANITIZER_BYTES
}

/// Whether a thread has a seccomp filter that Calor has not, which may kill it for any call but those of its own.
pub(super) fn is_confined(task: Task) -> bool {
    let filters = |path: &str| std::fs::read(path).map_or(0, |status| confinement(&status));
    filters(&format!("/proc/{}/status", task.tid)) > filters("/proc/self/status")
}

/// Whether signals for the whole process are sent by way of this thread: those of `kill`, and SIGCHLD.
pub(in crate::engine) fn gets_signals(task: Task) -> bool {
    task.tid == task.pid || !proc::children(task).is_empty()
}

/// Whether a process leaves no signal to be ignored, as Go's runtime does. Then none can wake a thread only because of a
/// stop. SIGCONT does not count: it follows a stop by a signal, which has ended the same waits already.
pub(in crate::engine) fn handles_all_signals(task: Task) -> bool {
    SignalSets::of(task).is_some_and(|sets| !sets.ignores_any_but(libc::SIGCONT))
}

/// Whether holding a thread would risk another's call each time that one of its children ends.
pub(in crate::engine) fn endangers_siblings(task: Task) -> bool {
    ignores_its_children(task) && has_fragile_sibling(task)
}

/// Whether a thread has children, whose SIGCHLD the kernel drops only while it is not traced.
fn ignores_its_children(task: Task) -> bool {
    !proc::children(task).is_empty() && SignalSets::of(task).is_some_and(|sets| sets.ignores(libc::SIGCHLD))
}

/// Whether another thread of the process waits in a call that a signal would end for good.
pub(super) fn has_fragile_sibling(task: Task) -> bool {
    let is_fragile = |&other: &Task| match proc::blocked_in(other) {
        // Most reads are of pipes and terminals, and the kernel restarts them.
        Some(libc::SYS_read) => {
            BlockedCall::of(other).is_some_and(|it| matches!(it.timeout, Timeout::After(_)))
        }
        number => number.is_some_and(calls::may_need_repair),
    };
    proc::threads(task.pid).iter().filter(|&&other| other != task).any(is_fragile)
}

/// Whether a thread is on its way to a stop for a signal that it would have slept through if it were not traced.
pub(super) fn is_woken_by_ignored_signal(task: Task) -> bool {
    Stat::of_thread(task).is_some_and(|stat| stat.is_runnable())
        && SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
}
