//! Crash objects.

use crate::guarded;
use calor_sdk::crash::{self, Kind};

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_SetCrashObj(kind: u32, address: usize) -> u64 {
    Kind::from_number(kind.into())
        .filter(|_| address != 0)
        .map_or(0, |kind| guarded(0, || crash::set(kind, address)))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_ResetCrashObj(handle: u64) {
    crash::reset(handle);
}
