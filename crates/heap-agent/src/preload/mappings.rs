//! The hooks of `mmap` and its relatives.

use super::samples::{self, Release, SAMPLED, countdown};
use super::{config, connection, now, reported_code};
use crate::imports::Hook;
use crate::ring::{EntryKind, Span};
use crate::sys::constants::*;
use crate::sys::page_size;
use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const MAP_FAILED: usize = usize::MAX;

static MMAP: AtomicUsize = AtomicUsize::new(0);
static MMAP64: AtomicUsize = AtomicUsize::new(0);
static MUNMAP: AtomicUsize = AtomicUsize::new(0);
static MREMAP: AtomicUsize = AtomicUsize::new(0);
static MPROTECT: AtomicUsize = AtomicUsize::new(0);

/// Calls a function that takes up to six integers or pointers.
#[inline(always)]
fn call(original: &AtomicUsize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    type Original = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
    unsafe { core::mem::transmute::<usize, Original>(original.load(Relaxed))(a, b, c, d, e, f) }
}

/// Whether a mapping is memory that the program means to use. Runtimes and allocators also reserve far more
/// addresses than they will ever touch, and mark those as inaccessible or as needing no swap space.
fn is_allocation(access: usize, flags: usize) -> bool {
    access & PROT_WRITE != 0
        && flags & MAP_ANONYMOUS != 0
        && flags & (MAP_NORESERVE | MAP_STACK | MAP_GROWSDOWN) == 0
}

fn whole_pages(len: usize) -> usize {
    len.checked_next_multiple_of(page_size()).unwrap_or(len)
}

fn count_allocation(start: usize, len: usize) {
    if connection::is_confined() {
        return;
    }
    // `mremap` asks for this, also of a mapping that is not sampled.
    SAMPLED.insert(start);
    if !countdown().passes(len) {
        samples::allocated(EntryKind::Mapped, start, len);
    }
}

fn report_code(start: usize, len: usize) {
    if let Some(entry) = connection::ring().and_then(samples::reserve_span) {
        entry.commit(EntryKind::Executable, now(), &Span { start: start as u64, len: len as u64 }, 0);
    }
}

#[inline(always)]
fn map(original: &AtomicUsize, arguments: [usize; 6]) -> usize {
    let [_, len, access, flags, ..] = arguments;
    let (start, len) = (call(original, arguments), whole_pages(len));
    if start == MAP_FAILED {
        return start;
    }
    if flags & MAP_FIXED != 0 {
        SAMPLED.remove(start);
        Release::begin(start, len).finish(EntryKind::Unmapped);
    }
    if access & PROT_EXEC != 0 && config().describes_process {
        if flags & MAP_ANONYMOUS != 0 { report_code(start, len) } else { reported_code::mark_changed() }
    }
    if is_allocation(access, flags) {
        count_allocation(start, len);
    }
    start
}

extern "C" fn mmap(at: usize, len: usize, access: usize, flags: usize, file: usize, offset: usize) -> usize {
    map(&MMAP, [at, len, access, flags, file, offset])
}

extern "C" fn mmap64(
    at: usize,
    len: usize,
    access: usize,
    flags: usize,
    file: usize,
    offset: usize,
) -> usize {
    map(&MMAP64, [at, len, access, flags, file, offset])
}

extern "C" fn munmap(start: usize, len: usize) -> c_int {
    SAMPLED.remove(start);
    let release = Release::begin(start, whole_pages(len));
    let result = call(&MUNMAP, [start, len, 0, 0, 0, 0]) as c_int;
    release.finish(if result == 0 { EntryKind::Unmapped } else { EntryKind::Void });
    result
}

extern "C" fn mremap(old: usize, old_len: usize, len: usize, flags: usize, at: usize) -> usize {
    let was_allocation = SAMPLED.remove(old);
    let release = Release::begin(old, whole_pages(old_len));
    let start = call(&MREMAP, [old, old_len, len, flags, at, 0]);
    release.finish(if start == MAP_FAILED { EntryKind::Void } else { EntryKind::Unmapped });
    if was_allocation && start == MAP_FAILED {
        SAMPLED.insert(old);
    } else if was_allocation {
        count_allocation(start, whole_pages(len));
    }
    start
}

extern "C" fn mprotect(start: usize, len: usize, access: usize) -> c_int {
    let result = call(&MPROTECT, [start, len, access, 0, 0, 0]) as c_int;
    if result == 0 && access & PROT_EXEC != 0 && config().describes_process {
        report_code(start, whole_pages(len));
    }
    result
}

pub(super) fn hooks() -> [Hook; 5] {
    [
        (c"mmap", mmap as *const (), &MMAP),
        (c"mmap64", mmap64 as _, &MMAP64),
        (c"munmap", munmap as _, &MUNMAP),
        (c"mremap", mremap as _, &MREMAP),
        (c"mprotect", mprotect as _, &MPROTECT),
    ]
    .map(|(name, hook, original)| Hook { name, replacement: hook as usize, original })
}
