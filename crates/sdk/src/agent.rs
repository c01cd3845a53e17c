//! The agent of `calor record --heap`, if that is recording this process.
#![allow(unsafe_code)]

use calor_heap_agent::imports;
use calor_heap_agent::protocol::{IS_RECORDING, SET_CONTEXT};
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The address of a function that the agent exports, or 0. The agent is there from the start or never, so it is
/// looked for once.
fn function(cache: &AtomicUsize, name: &CStr) -> usize {
    const NOT_LOOKED_FOR: usize = 0;
    const ABSENT: usize = 1;
    if cache.load(Relaxed) == NOT_LOOKED_FOR {
        let mut found = None;
        imports::each_file(|file, _| found = found.or_else(|| imports::function_in(file, name)));
        cache.store(found.unwrap_or(ABSENT), Relaxed);
    }
    if cache.load(Relaxed) == ABSENT { 0 } else { cache.load(Relaxed) }
}

pub(crate) fn is_recording() -> bool {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    type IsRecording = extern "C" fn() -> bool;
    // SAFETY: that is the function's signature, and 0 is `None`.
    let is_recording =
        unsafe { std::mem::transmute::<usize, Option<IsRecording>>(function(&ADDRESS, IS_RECORDING)) };
    is_recording.is_some_and(|is_recording| is_recording())
}

/// Has the calling thread's allocations shown under these stacks, which are in the form that [`SET_CONTEXT`] takes.
///
/// # Safety
/// The words must stay until the thread's next call.
pub(crate) unsafe fn set_context(words: &[u64]) {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    type SetContext = unsafe extern "C" fn(*const u64, usize);
    // SAFETY: that is the function's signature, 0 is `None`, and the caller vouches for the words.
    unsafe {
        if let Some(set) = std::mem::transmute::<usize, Option<SetContext>>(function(&ADDRESS, SET_CONTEXT)) {
            set(words.as_ptr(), words.len());
        }
    }
}
