//! Finds out, by trying, which perf events the kernel gives this user. Sampling and counting share it.

use crate::{Error, PerfRefusal, RefusalReason, Scope, Target, proc};
use calor_perf_event::abi::event_type::TRACEPOINT;
use calor_perf_event::{Attributes, Code, Inherit, Modifiers, PerfEvent, Subject};
use nix::sys::resource::{Resource, getrlimit};
use std::os::fd::BorrowedFd;

/// A plain event that anyone may open where perf events are allowed at all.
pub fn plain() -> Attributes {
    Attributes::new(Code::DUMMY, Modifiers::default().without_kernel())
}

/// Fails if this user gets no perf events.
pub fn check_allowed() -> Result<(), PerfRefusal> {
    let Err(cause) = PerfEvent::open(&plain(), Subject::Thread(0), None, None) else { return Ok(()) };
    let reason = match proc::sysctl("perf_event_paranoid") {
        Some(3..) => RefusalReason::Paranoid,
        Some(_) => RefusalReason::Seccomp,
        None => RefusalReason::NotBuilt,
    };
    Err(PerfRefusal { cause, reason })
}

/// Whether this user may open events on the whole system.
pub fn may_see_everyone(cpus: &[u32]) -> bool {
    PerfEvent::open(&plain(), Subject::Everyone, cpus.first().copied(), None).is_ok()
}

/// Whether the kernel has given this cgroup the perf_event controller. Linux 6.1 gives it to none in the unified
/// hierarchy until some controller has been enabled there.
pub(crate) fn has_controller(cgroup: BorrowedFd<'_>, cpus: &[u32]) -> bool {
    let opened = PerfEvent::open(&plain(), Subject::Cgroup(cgroup), cpus.first().copied(), None);
    opened.err().and_then(|cause| cause.raw_os_error()) != Some(libc::ENOENT)
}

/// The kernel cannot follow a process's new threads without its new processes, so neither is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewThreadsLeftOut;

impl std::fmt::Display for NewThreadsLeftOut {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Before Linux 5.13, leaving out new processes leaves out new threads too.")
    }
}

/// Who is to get copies of a thread's events, and a warning if that is less than `target` asks for.
pub fn inheritance(target: &Target) -> (Inherit, Option<NewThreadsLeftOut>) {
    let threads_only = Attributes { inherit: Inherit::Threads, ..plain() };
    if target.inherit {
        (Inherit::Everything, None)
    } else if matches!(&target.scope, Scope::Running(running) if running.pids.is_empty()) {
        (Inherit::Nothing, None)
    } else if PerfEvent::open(&threads_only, Subject::Thread(0), None, None).is_ok() {
        (Inherit::Threads, None)
    } else {
        (Inherit::Nothing, Some(NewThreadsLeftOut))
    }
}

/// The forms of an event to try. Without the kernel, what happens only there would count nothing. Some processors,
/// such as Apple's, cannot count inside virtual machines, and refuse an event that does not leave those out.
pub fn forms(code: Code, modifiers: Modifiers) -> impl Iterator<Item = Modifiers> {
    let is_kernels = code.is_scheduling() || code.kind == TRACEPOINT && modifiers.kernel;
    let may_leave_guests = !code.is_software() && modifiers.guest && modifiers.host;
    let forms = modifiers.with_fallbacks().filter(move |form| form.kernel || !is_kernels);
    forms.flat_map(move |form| {
        [form].into_iter().chain(may_leave_guests.then_some(Modifiers { guest: false, ..form }))
    })
}

/// Fails if opening `more` events would fail halfway, or would leave no descriptor to open a binary with.
pub fn check_descriptors(more: usize) -> Result<(), Error> {
    const SPARE: usize = 10;
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let needed = more + in_use + SPARE;
    if needed as u64 > limit { Err(Error::Descriptors { needed, limit }) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hardware_event_is_also_tried_without_guests_before_it_gives_up_the_kernel() {
        let tried =
            |code| Vec::from_iter(forms(code, Modifiers::default()).map(|form| (form.kernel, form.guest)));
        assert_eq!(tried(Code::CYCLES), [(true, true), (true, false), (false, true), (false, false)]);
        assert_eq!(tried(Code::CPU_CLOCK), [(true, true), (false, true)]);
    }
}
