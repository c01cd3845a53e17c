//! What code needs in order to run inside someone else's `malloc`, signal handler or forked child.

mod local;
mod map;
mod page_vec;
mod pages;
mod per_process;
mod probe;
mod raw_file;
mod thread;

pub(crate) use local::{CachedThread, Flag, KnownStack, local};
pub(crate) use map::Map;
pub(crate) use page_vec::PageVec;
pub(crate) use pages::{Pages, Plain};
pub(crate) use per_process::{PerProcess, lock};
pub(crate) use probe::OwnMemory;
pub(crate) use raw_file::{RawFile, program_path, remove_file};
pub(crate) use thread::spawn;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::time::ClockId;
use std::io;
use std::time::Duration;

/// Deeply nested C++ names are demangled by recursion.
pub(crate) const NAMING_STACK_BYTES: usize = 16 << 20;

/// Nanoseconds on a clock, or 0 if it is that of a thread that has ended.
pub(crate) fn now(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Does work that names frames, on a larger stack if the caller's may be too small.
pub(crate) fn with_naming_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(NAMING_STACK_BYTES / 16, NAMING_STACK_BYTES, work)
}

pub(crate) fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// The clock of a thread's CPU time, as `pthread_getcpuclockid` makes it.
pub(crate) fn thread_clock(tid: u32) -> ClockId {
    ClockId::from_raw(!(tid as i32) << 3 | 6)
}

/// The threads of this process, in ascending order.
pub(crate) fn thread_ids() -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir("/proc/self/task")?.flatten();
    let mut tids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    tids.sort_unstable();
    Ok(tids)
}

/// The calling thread's name, padded with zeros.
#[allow(unsafe_code)]
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// The text before the first zero.
pub(crate) fn unpadded(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// A file of /proc or /sys. Names in it need not be UTF-8.
pub(crate) fn read_text(path: impl AsRef<std::path::Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&std::fs::read(path)?).into_owned())
}

/// The same, parsed.
pub(crate) fn parse_proc<T: procfs::FromRead>(path: &str) -> io::Result<T> {
    T::from_read(read_text(path)?.as_bytes())
        .map_err(|_| io::Error::other(format!("{path} is not as expected")))
}

/// A soft limit of this process, unless it has none.
pub(crate) fn limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != libc::RLIM_INFINITY)
}

/// How large a file this process may write. A byte more would kill it with SIGXFSZ.
pub fn file_size_limit() -> u64 {
    limit(Resource::RLIMIT_FSIZE).unwrap_or(u64::MAX)
}

/// All signals but the faults, which kill a process that has them blocked.
pub(crate) fn asynchronous_signals() -> SigSet {
    let mut signals = SigSet::all();
    for fault in
        [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGTRAP, Signal::SIGSYS]
    {
        signals.remove(fault);
    }
    signals
}
