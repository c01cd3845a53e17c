//! Each thread's state. Hooks and signal handlers reach it without `__tls_get_addr`.
#![allow(unsafe_code)]

use calor_heap_agent::sampling::Countdown;
use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, Ordering, compiler_fence};

/// All zero when a thread starts.
pub(crate) struct Local {
    /// The heap profile that the countdown belongs to.
    pub heap_session: Cell<u64>,
    pub countdown: Countdown,
    pub cached_thread: Cell<CachedThread>,
    pub known_stack: Cell<KnownStack>,
    pub crash_object: Cell<u64>,
    pub trace_tags: Cell<u64>,
    /// The top of its stack of running async contexts. Only the module `context` knows the type of an entry.
    pub context: AtomicPtr<()>,
    /// It is doing the library's own work, which profiles leave out.
    pub is_in_library: Cell<bool>,
    /// It holds a recorder's lock.
    pub is_recording: Cell<bool>,
    /// It is in a function of the host's dispatch table.
    pub is_dispatching: Cell<bool>,
    /// It is writing a trace marker.
    pub is_tracing: Cell<bool>,
}

/// Where a recorder has this thread's id and name.
#[derive(Clone, Copy)]
pub(crate) struct CachedThread {
    /// The start of the recording.
    pub recording: u64,
    /// When in it the recorder last asked.
    pub millisecond: u64,
    pub position: usize,
}

/// The addresses that an earlier walk found to be this thread's own stack.
#[derive(Clone, Copy)]
pub(crate) struct KnownStack {
    pub start: u64,
    pub end: u64,
}

calor_heap_agent::initial_exec_thread_local!(
    /// The calling thread's. The reference cannot leave the thread, as `Local` is not `Sync`.
    pub(crate) fn local() -> Local, "calor_sdk_local"
);

/// Holds one of the thread's flags up until it is dropped. A signal handler sees it in time.
pub(crate) struct Flag(&'static Cell<bool>);

impl Flag {
    /// `None` if it is up already.
    pub fn raise(flag: &'static Cell<bool>) -> Option<Self> {
        let was_up = flag.replace(true);
        compiler_fence(Ordering::SeqCst);
        if was_up { None } else { Some(Self(flag)) }
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        self.0.set(false);
    }
}
