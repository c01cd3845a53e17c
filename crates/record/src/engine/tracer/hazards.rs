//! Tells the threads that tracing could harm.

use super::bytes::RemainingBytes;
use super::calls::Call;
use super::descriptor::Descriptor;
use super::timeout::Timeout;
use super::{calls, sys};
use calor_heap_agent::protocol::confinement;
use calor_perf_event::Task;
use calor_target::proc::{self, SignalSets, Stat};
use std::os::unix::fs::FileTypeExt;

/// A process with this much address space is taken for a sanitizer's build, which traces itself as it exits.
const SANITIZER_BYTES: u64 = 2 << 40;

/// Fails with the reason if the calling process may not trace a thread.
pub(in crate::engine) fn check_allowed(tid: u32) -> nix::Result<()> {
    // The kernel lets go of the thread when the one that has seized it ends.
    crate::joined(std::thread::spawn(move || sys::seize(tid, false)).join())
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

/// The timeout of the call that a thread is blocked in, if it is blocked in one.
pub(super) fn timeout_of_wait(task: Task) -> Option<Timeout> {
    proc::blocked_call(task).map(|(number, arguments)| Timeout::of(task, Call { number, arguments }))
}

/// Whether a thread is blocked in a call that would return early after a part of its bytes.
pub(super) fn is_in_transfer(task: Task) -> bool {
    let rest = |(number, arguments)| RemainingBytes::of(task, Call { number, arguments }, 1, 0);
    proc::blocked_call(task).and_then(rest).is_some()
}

/// The same for a call that sends them. One that is blocked has as a rule moved some, and a blocked read none.
pub(super) fn is_in_write(task: Task) -> bool {
    proc::blocked_call(task).is_some_and(|(number, arguments)| {
        let rest = RemainingBytes::of(task, Call { number, arguments }, 1, 0);
        number == libc::SYS_sendmmsg || rest.is_some_and(|rest| !rest.is_read())
    })
}

/// Whether a thread is blocked or stopped in a call that a signal would spoil, and that can be taken up again.
pub(super) fn is_in_fragile_call(task: Task) -> bool {
    proc::blocked_call(task).is_some_and(|(number, arguments)| {
        let call = Call { number, arguments };
        matches!(number, libc::SYS_sendmmsg | libc::SYS_recvmmsg)
            || Timeout::of(task, call) != Timeout::Unknown
            || RemainingBytes::of(task, call, 1, 0).is_some()
    })
}

/// Whether a thread is blocked in a wait whose timeout, if it has one, a stop would begin anew or end.
pub(super) fn is_in_unknown_wait(task: Task) -> bool {
    match proc::blocked_call(task) {
        Some((libc::SYS_io_uring_enter | libc::SYS_ioctl | libc::SYS_close, _)) => true,
        Some((libc::SYS_read | libc::SYS_readv, [descriptor, ..])) => {
            Descriptor::of(task, descriptor).is_some_and(|file| file.kind().is_char_device())
        }
        _ => false,
    }
}

/// Whether another thread of the process waits in a call that a signal would end for good.
pub(super) fn has_fragile_sibling(task: Task) -> bool {
    let is_fragile = |&other: &Task| match proc::blocked_in(other) {
        // Most reads are of pipes and terminals, and the kernel restarts them.
        Some(libc::SYS_read) => matches!(timeout_of_wait(other), Some(Timeout::After(_))),
        number => number.is_some_and(calls::may_need_repair),
    };
    proc::threads(task.pid).iter().filter(|&&other| other != task).any(is_fragile)
}

/// Whether a thread is on its way to a stop for a signal that it would have slept through if it were not traced.
pub(super) fn is_woken_by_ignored_signal(task: Task) -> bool {
    Stat::of_thread(task).is_some_and(|stat| stat.is_runnable())
        && SignalSets::of(task).is_some_and(|sets| sets.has_ignored_for_process())
}
