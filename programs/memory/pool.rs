//! Leaks 60 MB and holds 40 MB more for a while, through a heap of mimalloc's. No hook sees those calls, just as none
//! sees an allocator that is linked into the program.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

extern "C" {
    fn mi_heap_get_default() -> *mut u8;
    fn mi_heap_malloc_aligned(heap: *mut u8, size: usize, alignment: usize) -> *mut u8;
    fn mi_free(block: *mut u8);
}

struct Pool;

// SAFETY: mimalloc gives blocks of the size and the alignment that it is asked for.
unsafe impl GlobalAlloc for Pool {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        mi_heap_malloc_aligned(mi_heap_get_default(), layout.size(), layout.align())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        mi_free(block);
    }
}

#[global_allocator]
static POOL: Pool = Pool;

#[inline(never)]
#[no_mangle]
fn leak() {
    for _ in 0..60_000 {
        std::mem::forget(black_box(vec![1u8; 1024]));
    }
}

#[inline(never)]
#[no_mangle]
fn spike() {
    black_box(vec![2u8; 40_000_000]);
}

fn main() {
    leak();
    spike();
}
