//! Captures and markers.

use crate::code::Code;
use crate::quota::{self, Refusal};
use crate::{Text, c_path, guarded};
use calor_sdk::Error;
use calor_sdk::trace::{self, Threads};
use libc::c_char;
use std::time::Duration;

#[repr(C)]
struct RequestConfig {
    identifier: Text,
    buffer_size_kb: u32,
    duration_ms: u32,
    reserved: u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn OH_HiDebug_StartAppTraceCapture(
    flag: u32,
    tags: u64,
    limit: u32,
    name: *mut c_char,
    room: u32,
) -> Code {
    let threads = match flag {
        _ if name.is_null() => return Code::InvalidArgument,
        1 => Threads::Main,
        2 => Threads::All,
        _ => return Code::InvalidArgument,
    };
    let start = || {
        let path = trace::start(threads, tags, limit.into())?;
        let text = c_path(path.clone());
        if text.count_bytes() >= room as usize {
            trace::stop().ok();
            std::fs::remove_file(path).ok();
            return Err(Error::Invalid("there is no room for the path"));
        }
        // SAFETY: the caller has room for it.
        unsafe { name.copy_from_nonoverlapping(text.as_ptr(), text.count_bytes() + 1) };
        Ok(())
    };
    guarded(Code::Abnormal, || {
        Code::of(start(), |error| match error {
            Error::Busy => Code::TraceCapturedAlready,
            Error::Folder { .. } => Code::NoPermission,
            _ => Code::Abnormal,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_StopAppTraceCapture() -> Code {
    let code = |error| if matches!(error, Error::NotRunning) { Code::NoTraceRunning } else { Code::Abnormal };
    guarded(Code::Abnormal, || Code::of(trace::stop(), code))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_RequestTrace(
    config: Option<&RequestConfig>,
    callback: Option<extern "C" fn(Code, *const c_char)>,
) -> Code {
    let Some((config, callback)) = config.zip(callback) else { return Code::InvalidArgument };
    let done = move |path: Result<_, _>| match path.map(c_path) {
        Ok(path) => callback(Code::Success, path.as_ptr()),
        Err(_) => callback(Code::Abnormal, std::ptr::null()),
    };
    let (limit, duration) =
        (u64::from(config.buffer_size_kb) << 10, Duration::from_millis(config.duration_ms.into()));
    guarded(Code::Abnormal, || {
        let identifier = config.identifier.get().unwrap_or_default();
        match trace::request_if(&identifier, limit, duration, quota::admit_trace, done) {
            Ok(()) => Code::Success,
            Err(Refusal::TooManyTraces) => Code::TraceStorageLimit,
            Err(Refusal::Other(Error::Busy)) => Code::ResourceUnavailable,
            Err(_) => Code::Abnormal,
        }
    })
}

/// A NULL name is an empty one, so that slices stay paired.
#[inline(always)]
fn mark(name: Text, write: impl FnOnce(&str)) {
    #[cold]
    #[inline(never)]
    fn slowly(name: Text, write: impl FnOnce(&str)) {
        guarded((), || write(&name.get().unwrap_or_default()));
    }
    if trace::is_on() {
        slowly(name, write);
    }
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiTrace_StartTrace(name: Text) {
    mark(name, trace::begin);
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiTrace_FinishTrace() {
    mark(Text(std::ptr::null()), |_| trace::end());
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiTrace_StartAsyncTrace(name: Text, task: i32) {
    mark(name, move |name| trace::begin_async(name, task));
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiTrace_FinishAsyncTrace(name: Text, task: i32) {
    mark(name, move |name| trace::end_async(name, task));
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiTrace_CountTrace(name: Text, count: i64) {
    mark(name, move |name| trace::count(name, count));
}

#[unsafe(no_mangle)]
extern "C" fn Calor_SetThreadTraceTags(tags: u64) -> u64 {
    trace::set_thread_tags(tags)
}
