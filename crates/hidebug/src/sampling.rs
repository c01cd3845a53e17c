//! Lite sampling.

use crate::code::Code;
use crate::quota::{self, Refusal};
use crate::{c_string, guarded};
use calor_sdk::{Error, sampling};
use libc::c_char;
use std::time::Duration;

#[repr(C)]
struct Config {
    tids: *const u32,
    size: u32,
    frequency: u32,
    duration_ms: u32,
    reserved: u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn OH_HiDebug_RequestThreadLiteSampling(
    config: Option<&Config>,
    callback: Option<extern "C" fn(*const c_char)>,
) -> Code {
    let Some((config, callback)) = config.filter(|it| !it.tids.is_null()).zip(callback) else {
        return Code::InvalidArgument;
    };
    // SAFETY: the caller has `size` ids there.
    let tids =
        unsafe { std::slice::from_raw_parts(config.tids, sampling::MAX_THREADS.min(config.size as usize)) };
    guarded(Code::ResourceUnavailable, || {
        let duration = Duration::from_millis(config.duration_ms.into());
        match sampling::sample_threads_if(tids, config.frequency, duration, quota::admit_sampling) {
            Ok(text) => {
                callback(c_string(text).as_ptr());
                Code::Success
            }
            Err(Refusal::Other(Error::Invalid(_))) => Code::InvalidArgument,
            Err(Refusal::Other(Error::Unsupported)) => Code::NotSupported,
            Err(Refusal::Other(Error::Busy)) => Code::UnderSampling,
            Err(_) => Code::ResourceUnavailable,
        }
    })
}
