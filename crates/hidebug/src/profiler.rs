//! The resource profiler and async contexts.

use crate::code::Code;
use crate::quota::{self, Refusal};
use crate::{c_path, guarded};
use calor_sdk::context::{self, AsyncContext};
use calor_sdk::profiler::{self, Options, Resource, Setting};
use calor_sdk::{Boundary, Error};
use libc::c_char;

/// `OH_HiDebug_ResProfilerConfig`.
#[repr(C)]
struct Config {
    max_duration: u32,
    filter_size: u32,
    max_stack_depth: u32,
    statistics_interval: u32,
    sample_interval: u32,
}

impl Config {
    fn options(&self) -> Result<Options, Error> {
        Options::default()
            .with(Setting::MaxDuration, self.max_duration)?
            .with(Setting::FilterSize, self.filter_size)?
            .with(Setting::MaxStackDepth, self.max_stack_depth)?
            .with(Setting::StatisticsInterval, self.statistics_interval)?
            .with(Setting::SampleInterval, self.sample_interval)
    }
}

#[repr(C)]
struct ProfilingResult {
    resource: u32,
    path: *const c_char,
}

type Callback = extern "C" fn(&mut ProfilingResult);

fn code(error: Error) -> Code {
    match error {
        Error::OutOfRange(Setting::MaxDuration) => Code::InvalidMaxDuration,
        Error::OutOfRange(Setting::FilterSize) => Code::InvalidFilterSize,
        Error::OutOfRange(Setting::MaxStackDepth) => Code::InvalidMaxStackDepth,
        Error::OutOfRange(Setting::StatisticsInterval) => Code::InvalidStatisticsInterval,
        Error::OutOfRange(Setting::SampleInterval) => Code::InvalidSampleInterval,
        Error::OutOfRange(Setting::MaxAsyncNestingDepth) => Code::InvalidMaxAsyncNestingDepth,
        Error::OutOfRange(Setting::MaxAsyncTaskStackDepth) => Code::InvalidMaxAsyncTaskStackDepth,
        Error::Folder { .. } => Code::PermissionDenied,
        Error::Busy => Code::AlreadyStarted,
        Error::NotRunning => Code::NotStarted,
        Error::Conflict => Code::Conflict,
        _ => Code::ProfilerFailure,
    }
}

fn start(kind: u32, options: Option<Result<Options, Error>>, callback: Option<Callback>) -> Code {
    let Some((options, callback)) = options.zip(callback) else { return Code::ProfilerInvalidArgument };
    let resource = match kind {
        0 => Resource::Descriptors,
        1 => Resource::Threads,
        2 => Resource::Heap,
        1000 => Resource::Cpu,
        _ => return Code::InvalidResourceType,
    };
    let done = move |path: Result<_, _>| {
        let path = path.map(c_path);
        callback(&mut ProfilingResult {
            resource: kind,
            path: path.as_ref().map_or(std::ptr::null(), |it| it.as_ptr()),
        });
    };
    let start = || profiler::start_if(resource, options?, quota::admit_profile, done);
    guarded(Code::ProfilerFailure, || match start() {
        Ok(()) => Code::ProfilerSuccess,
        Err(Refusal::DailyQuota) => Code::DailyQuotaExceeded,
        Err(Refusal::TooManyProcesses) => Code::ProcessOverlimit,
        Err(Refusal::CpuOverloaded) => Code::CpuOverloaded,
        Err(Refusal::MemoryPressure) => Code::MemoryPressure,
        Err(Refusal::StoragePressure) => Code::StoragePressure,
        Err(Refusal::TooManyTraces) => Code::ProfilerFailure,
        Err(Refusal::Other(error)) => code(error),
    })
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_StartProfiler(
    kind: u32,
    config: Option<&Config>,
    callback: Option<Callback>,
) -> Code {
    start(kind, config.map(Config::options), callback)
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_StartProfilerWithOptions(
    kind: u32,
    options: Option<&Options>,
    callback: Option<Callback>,
) -> Code {
    start(kind, options.copied().map(Ok), callback)
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_StopProfiler() -> Code {
    guarded(Code::ProfilerFailure, || profiler::stop().map_or_else(code, |()| Code::ProfilerSuccess))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_CreateProfilerOptions() -> Box<Options> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_DestroyProfilerOptions(options: Option<Box<Options>>) -> Code {
    options.map_or(Code::ProfilerInvalidArgument, |_| Code::Success)
}

/// Unlike the struct, no setter takes 0.
fn set(options: Option<&mut Options>, setting: Setting, value: u32) -> Code {
    let Some(options) = options else { return Code::ProfilerInvalidArgument };
    let changed = if value == 0 { Err(Error::OutOfRange(setting)) } else { options.with(setting, value) };
    Code::of(changed.map(|changed| *options = changed), code)
}

macro_rules! setters {
    ($($name:ident $setting:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(options: Option<&mut Options>, value: u32) -> Code {
            set(options, Setting::$setting, value)
        }
    )*};
}

setters! {
    OH_HiDebug_SetMaxDurationSec MaxDuration
    OH_HiDebug_SetFilterSize FilterSize
    OH_HiDebug_SetMaxStackDepth MaxStackDepth
    OH_HiDebug_SetStatisticsIntervalSec StatisticsInterval
    OH_HiDebug_SetSampleIntervalBytes SampleInterval
    OH_HiDebug_SetMaxAsyncNestingDepth MaxAsyncNestingDepth
    OH_HiDebug_SetMaxAsyncTaskStackDepth MaxAsyncTaskStackDepth
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_AcquireAsyncContext() -> u64 {
    let boundary = Boundary::default();
    guarded(0, || AsyncContext::acquire_above(&boundary).and_then(AsyncContext::into_handle).unwrap_or(0))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_PushAsyncContext(handle: u64) {
    guarded((), || context::push(handle));
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_PopAsyncContext(handle: u64) {
    guarded((), || context::pop(handle));
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_ReleaseAsyncContext(handle: u64) {
    guarded((), || context::release(handle));
}
