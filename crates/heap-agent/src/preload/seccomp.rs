//! Notices that the program gives itself a seccomp filter.
//!
//! A filter may kill the process for a system call that only the agent makes. So from then on the agent makes none: it
//! takes no more samples, and stays out of the programs that the process runs. Releases need no call, and still count.

use super::connection::{self, Descriptor};
use super::{now, thread_name};
use crate::imports::Hook;
use crate::protocol::{Message, MessageSubject, confinement};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const PR_SET_SECCOMP: u32 = 22;
const SYS_PRCTL: usize = crate::sys::Call::prctl as usize;
const SYS_SECCOMP: usize = if cfg!(target_arch = "x86_64") { 317 } else { 277 };
/// `prctl` and `seccomp` number the two modes differently.
const PRCTL_STRICT: usize = 1;
const PRCTL_FILTER: usize = 2;
const SECCOMP_STRICT: u32 = 0;
const SECCOMP_FILTER: u32 = 1;

static PRCTL: AtomicUsize = AtomicUsize::new(0);
static SYSCALL: AtomicUsize = AtomicUsize::new(0);

/// Whether a new program has inherited a filter that the recorder lacks, as the child of a confined `system` does. The
/// loader has just made the same system calls as this.
#[inline(never)]
pub(super) fn has_inherited_filter(recorders_confinement: u32) -> bool {
    let mut status = [0; 8192];
    let len = Descriptor::open(c"/proc/self/status".as_ptr()).map_or(0, |file| file.read(&mut status));
    confinement(&status[..len]) > recorders_confinement
}

#[cold]
fn confine(is_strict: bool) {
    if connection::confine() && !connection::has_ended() {
        let (subject, pid) = (MessageSubject::Confined, connection::process_id());
        connection::tell(&Message { subject, pid, time: now(), name: thread_name() });
    }
    // The strict mode also forbids the instruction that reads the clock.
    if is_strict {
        connection::end();
    }
}

/// libseccomp asks what the kernel supports by calls that must fail, such as one with no filter.
fn before_prctl(option: usize, mode: usize, filter: usize) {
    if option as u32 == PR_SET_SECCOMP && (mode == PRCTL_STRICT || mode == PRCTL_FILTER && filter != 0) {
        confine(mode == PRCTL_STRICT);
    }
}

extern "C" fn prctl(option: usize, a: usize, b: usize, c: usize, d: usize) -> usize {
    type Original = unsafe extern "C" fn(usize, ...) -> usize;
    before_prctl(option, a, b);
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
    unsafe { core::mem::transmute::<usize, Original>(PRCTL.load(Relaxed))(option, a, b, c, d) }
}

extern "C" fn syscall(number: usize, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    type Original = unsafe extern "C" fn(usize, ...) -> usize;
    match (number, a as u32) {
        (SYS_PRCTL, _) => before_prctl(a, b, c),
        (SYS_SECCOMP, SECCOMP_STRICT) if b as u32 == 0 => confine(true),
        (SYS_SECCOMP, SECCOMP_FILTER) if c != 0 => confine(false),
        _ => {}
    }
    // SAFETY: as in `prctl`.
    unsafe { core::mem::transmute::<usize, Original>(SYSCALL.load(Relaxed))(number, a, b, c, d, e, f) }
}

pub(super) fn hooks() -> [Hook; 2] {
    [(c"prctl", prctl as *const (), &PRCTL), (c"syscall", syscall as _, &SYSCALL)]
        .map(|(name, hook, original)| Hook { name, replacement: hook as usize, original })
}
