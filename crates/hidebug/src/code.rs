//! `HiDebug_ErrorCode`.

use calor_sdk::Error;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    Success = 0,
    InvalidArgument = 401,
    TraceCapturedAlready = 11400102,
    NoPermission = 11400103,
    /// Any internal error.
    Abnormal = 11400104,
    NoTraceRunning = 11400105,
    TraceStorageLimit = 11400120,
    InvalidSymbolicAddress = 11400200,
    NotSupported = 11400300,
    UnderSampling = 11400301,
    ResourceUnavailable = 11400302,
    ProfilerSuccess = 11400400,
    ProfilerInvalidArgument = 11400410,
    InvalidMaxDuration = 11400411,
    InvalidFilterSize = 11400412,
    InvalidMaxStackDepth = 11400413,
    InvalidStatisticsInterval = 11400414,
    InvalidSampleInterval = 11400415,
    InvalidResourceType = 11400416,
    PermissionDenied = 11400420,
    AlreadyStarted = 11400421,
    NotStarted = 11400422,
    ProcessOverlimit = 11400423,
    Conflict = 11400424,
    DailyQuotaExceeded = 11400426,
    CpuOverloaded = 11400427,
    MemoryPressure = 11400428,
    StoragePressure = 11400429,
    ProfilerFailure = 11400430,
    InvalidMaxAsyncNestingDepth = 11400431,
    InvalidMaxAsyncTaskStackDepth = 11400432,
}

impl Code {
    /// The same error has another code in each group of functions. `special` gives the group's.
    pub fn of<T>(result: Result<T, Error>, special: impl FnOnce(Error) -> Self) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(Error::Invalid(_)) => Self::InvalidArgument,
            Err(other) => special(other),
        }
    }
}
