//! What code needs in order to run inside someone else's `malloc`, signal handler or forked child.

mod local;
mod map;
mod pages;
mod per_process;
mod probe;

pub(crate) use local::{Flag, local};
pub(crate) use map::Map;
pub(crate) use pages::{Pages, Plain, page_size};
pub(crate) use per_process::{PerProcess, lock};
pub(crate) use probe::OwnMemory;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::time::ClockId;
use std::io;
use std::time::Duration;

/// Deeply nested C++ names are demangled by recursion.
pub(crate) const NAMING_STACK: usize = 16 << 20;

/// Nanoseconds on a clock, or 0 if it is that of a thread that has ended.
pub(crate) fn now(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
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

/// What follows `key` and a colon in such a file.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// How large a file this process may write. A byte more would kill it with SIGXFSZ.
pub(crate) fn file_size_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX)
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

/// Starts a thread that no profile shows, and that takes none of the signals meant for the host.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let _own = Flag::raise(&local().own);
    let mask = asynchronous_signals().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = std::thread::Builder::new().name(name.into()).spawn(|| {
        local().own.set(true);
        work();
    });
    mask.thread_set_mask()?;
    started.map(drop)
}
