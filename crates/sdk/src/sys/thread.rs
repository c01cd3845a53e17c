//! The library's own threads.
#![allow(unsafe_code)]

use super::{Flag, asynchronous_signals, local};
use nix::errno::Errno;
use nix::sys::signal::SigmaskHow;
use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// As for Rust's own threads. musl's default is far less.
const STACK_BYTES: usize = 2 << 20;

struct Job {
    name: &'static CStr,
    work: Box<dyn FnOnce() + Send>,
}

/// Starts a thread that no profile shows, and that takes none of the signals meant for the host.
///
/// It is not one of `std::thread`, which allocates on the new thread before its closure can raise the flag that keeps
/// such blocks out of a heap profile.
pub(crate) fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let _in_library = Flag::raise(&local().is_in_library);
    let mask = asynchronous_signals().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let job = Box::into_raw(Box::new(Job { name, work: Box::new(work) }));
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the attributes are initialised before use. The job goes to the new thread, or is freed if there is none.
    let status = unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let status = libc::pthread_create(thread.as_mut_ptr(), attributes, run, job.cast());
        libc::pthread_attr_destroy(attributes);
        if status != 0 {
            drop(Box::from_raw(job));
        }
        status
    };
    mask.thread_set_mask()?;
    if status == 0 { Ok(()) } else { Err(Errno::from_raw(status).into()) }
}

extern "C" fn run(job: *mut c_void) -> *mut c_void {
    local().is_in_library.set(true);
    // SAFETY: `spawn` has given this thread the box.
    let Job { name, work } = *unsafe { Box::from_raw(job.cast::<Job>()) };
    nix::sys::prctl::set_name(name).ok();
    // A panic must end only this thread, and not the host.
    catch_unwind(AssertUnwindSafe(work)).ok();
    std::ptr::null_mut()
}
