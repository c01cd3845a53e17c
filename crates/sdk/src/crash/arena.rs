//! An allocator for the copy of a crashed process. Naming frames takes memory, and the heap may be what
//! was damaged, or be locked by the very thread that crashed.
#![allow(unsafe_code)]

use crate::stack::Loaded;
use crate::sys::Pages;
use calor_heap_agent::imports;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CHUNK: usize = 16 << 20;
/// Each block has its size in this many bytes before it.
const HEADER: usize = 16;

/// The unused part of the last chunk. The copy has one thread.
static NEXT: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);

/// Nothing is used twice, so every block is zeros.
fn take(size: usize, alignment: usize) -> Option<*mut u8> {
    let needed = size.checked_add(HEADER + alignment)?;
    if END.load(Relaxed) - NEXT.load(Relaxed) < needed {
        let start = Pages::<u8>::new(needed.max(CHUNK))?.leak() as usize;
        NEXT.store(start, Relaxed);
        END.store(start + needed.max(CHUNK), Relaxed);
    }
    let block = (NEXT.load(Relaxed) + HEADER).next_multiple_of(alignment);
    NEXT.store(block + size, Relaxed);
    // SAFETY: the header lies in the chunk, and is aligned.
    unsafe { ((block - HEADER) as *mut usize).write(size) };
    Some(block as *mut u8)
}

extern "C" fn malloc(size: usize) -> *mut u8 {
    take(size, HEADER).unwrap_or_default()
}

extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    malloc(count.saturating_mul(size))
}

extern "C" fn realloc(old: *mut u8, size: usize) -> *mut u8 {
    let new = malloc(size);
    if !old.is_null() && !new.is_null() {
        // SAFETY: naming grows only blocks that it has allocated itself, and those have a header.
        unsafe { new.copy_from_nonoverlapping(old, size.min(*old.sub(HEADER).cast::<usize>())) };
    }
    new
}

extern "C" fn posix_memalign(result: &mut *mut u8, alignment: usize, size: usize) -> i32 {
    let Some(block) = take(size, alignment.max(HEADER)) else { return libc::ENOMEM };
    *result = block;
    0
}

extern "C" fn free(_: *mut u8) {}

/// Makes this library and the C library use the arena, and pass by the host's `mmap` hook.
pub(super) fn take_over() -> Option<()> {
    extern "C" fn mmap(at: usize, len: usize, access: i32, flags: i32, fd: i32, offset: i64) -> libc::c_long {
        // SAFETY: the caller vouches for what it maps.
        unsafe { libc::syscall(libc::SYS_mmap, at, len, access, flags, fd, offset) }
    }
    extern "C" fn munmap(_: usize, _: usize) -> i32 {
        0
    }
    let functions = [
        (c"malloc", malloc as *const ()),
        (c"calloc", calloc as _),
        (c"realloc", realloc as _),
        (c"posix_memalign", posix_memalign as _),
        (c"free", free as _),
        (c"mmap", mmap as _),
        (c"mmap64", mmap as _),
        (c"munmap", munmap as _),
    ]
    .map(|(name, function)| (name, function as usize));
    for file in [Loaded::at(take_over as *const () as u64)?, Loaded::c_library()?] {
        // SAFETY: these functions do the jobs of their namesakes, and the copy has one thread.
        unsafe { imports::bind(file.image, functions.into_iter()) }.ok()?;
    }
    Some(())
}
