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

/// Does nothing unless `calor record --heap` has loaded the library. It may run before glibc has set `environ`,
/// so it looks at the environment that glibc's loader passes. musl passes nothing, and has set `environ`.
extern "C" fn on_load(_: c_int, _: *const Text, environment: *const Text) {
    unsafe extern "C" {
        static environ: *const Text;
    }
    // SAFETY: nothing changes the variable while libraries are being loaded.
    let environment = if cfg!(target_env = "gnu") { environment } else { unsafe { environ } };
    if environment.is_null() {
        return;
    }
    // SAFETY: the list is read up to the NULL that ends it.
    let entries = (0..).map_while(|index| unsafe { &*environment.add(index) }.bytes());
    let value = entries
        .filter_map(|it| it.strip_prefix(calor_sdk::preload::VARIABLE.as_bytes())?.strip_prefix(b"="))
        .next();
    value.and_then(|value| guarded(None, || calor_sdk::preload::start(value)));
}

/// Lets AddressSanitizer start although `calor record --heap` has loaded this library before it. Where the library
/// is linked as usual the sanitizer's own definition comes first, and this one is not used.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, *const Text, *const Text) = on_load;
