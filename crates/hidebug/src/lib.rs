//! `libohhidebug.so`: the C API of `include/` over [`calor_sdk`].
//!
//! The headers document the functions. A pointer that may be NULL arrives as an `Option`, and an enum as a
//! plain number, since C may pass any.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, non_snake_case)]

mod backtrace;
mod code;
mod crash;
mod dispatch;
mod memdump;
mod profiler;
mod quota;
mod sampling;
mod trace;
mod usage;

use libc::{c_char, c_int};
use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Gives `failure` instead of a panic. The thread cannot be cancelled meanwhile, which would unwind too.
fn guarded<R>(failure: R, work: impl FnOnce() -> R) -> R {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    const DISABLE: c_int = 1;
    let mut before = 0;
    pthread_setcancelstate(DISABLE, &mut before);
    let result = catch_unwind(AssertUnwindSafe(work));
    pthread_setcancelstate(before, &mut 0);
    result.unwrap_or(failure)
}

/// A string that the host has passed: NULL, or bytes up to a zero that stay during the call.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the headers ask this of every string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    fn get(&self) -> Option<Cow<'_, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> CString {
    let mut bytes = text.into();
    bytes.retain(|&byte| byte != 0);
    CString::new(bytes).unwrap_or_default()
}

fn c_path(path: std::path::PathBuf) -> CString {
    c_string(path.into_os_string().into_encoded_bytes())
}
