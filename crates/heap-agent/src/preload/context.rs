//! What the agent exports for the sdk, which may be linked into the program that it records.

use super::connection;
use core::cell::Cell;
use core::sync::atomic::{Ordering, compiler_fence};

/// Of a longer context only this many words are recorded.
const MAX_WORDS: usize = 8192;

struct Context {
    words: Cell<*const u64>,
    len: Cell<usize>,
}

crate::initial_exec_thread_local!(fn context() -> Context, "calor_heap_context");

/// The bytes of the calling thread's async context. They stay until it sets another.
pub(super) fn current() -> &'static [u8] {
    match context().len.get().min(MAX_WORDS) {
        0 => &[],
        // SAFETY: the caller of `calor_heap_set_context` has vouched for them.
        len => unsafe { core::slice::from_raw_parts(context().words.get().cast(), len * size_of::<u64>()) },
    }
}

/// See [`SET_CONTEXT`](crate::protocol::SET_CONTEXT).
#[unsafe(no_mangle)]
unsafe extern "C" fn calor_heap_set_context(words: *const u64, len: usize) {
    // A signal handler may allocate between any two of these.
    context().len.set(0);
    compiler_fence(Ordering::SeqCst);
    context().words.set(words);
    compiler_fence(Ordering::SeqCst);
    context().len.set(len);
}

/// See [`IS_RECORDING`](crate::protocol::IS_RECORDING).
#[unsafe(no_mangle)]
extern "C" fn calor_heap_is_recording() -> bool {
    connection::ring_or_open().is_some()
}
