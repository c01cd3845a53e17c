//! Each thread's state, at a fixed distance from its thread pointer.
//!
//! In a shared library `thread_local!` calls `__tls_get_addr`, which may allocate and take the loader's
//! lock. Stable Rust cannot ask for the initial-exec model, which does neither, so it is spelled out.
#![allow(unsafe_code)]

use crate::context::Pushed;
use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, Ordering, compiler_fence};

/// All zero when a thread starts.
pub(crate) struct Local {
    /// The heap profile that the next three belong to.
    pub heap_session: Cell<u64>,
    /// How many bytes may be allocated before the next sample.
    pub bytes_left: Cell<usize>,
    /// The mean that `bytes_left` was drawn with.
    pub interval: Cell<usize>,
    pub random: Cell<u64>,
    /// A recorder's start, the millisecond in which it last asked who this thread is, and its record of that.
    pub identity: Cell<[u64; 3]>,
    /// The addresses that an earlier walk found to be this thread's stack.
    pub stack: Cell<[u64; 2]>,
    pub crash_object: Cell<u64>,
    pub trace_tags: Cell<u64>,
    pub context: AtomicPtr<Pushed>,
    /// It is doing the library's own work, which profiles leave out.
    pub own: Cell<bool>,
    /// It holds a recorder's lock.
    pub recording: Cell<bool>,
    /// It is in a function of the host's dispatch table.
    pub dispatching: Cell<bool>,
    /// It is writing a trace marker.
    pub tracing: Cell<bool>,
}

global_asm!(
    ".pushsection .tbss.calor_sdk_local,\"awT\",%nobits",
    ".globl calor_sdk_local",
    ".hidden calor_sdk_local",
    ".type calor_sdk_local,%object",
    ".balign 16",
    "calor_sdk_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The calling thread's. The reference cannot leave the thread, as `Local` is not `Sync`.
#[inline(always)]
pub(crate) fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: these are the ABI's sequences for an initial-exec variable. It is as large as `Local`, for
    // which zeros are valid, and lasts as long as the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + calor_sdk_local@GOTTPOFF]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:calor_sdk_local",
            "ldr {0}, [{0}, :gottprel_lo12:calor_sdk_local]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(nostack, pure, nomem),
        );
        &*address
    }
}

/// Holds one of the thread's flags up until it is dropped. A signal handler sees it in time.
pub(crate) struct Flag(&'static Cell<bool>);

impl Flag {
    /// `None` if it is up already.
    pub fn raise(flag: &'static Cell<bool>) -> Option<Self> {
        let was_up = flag.replace(true);
        compiler_fence(Ordering::SeqCst);
        (!was_up).then(|| Self(flag))
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        self.0.set(false);
    }
}
