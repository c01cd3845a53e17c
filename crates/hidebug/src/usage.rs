//! CPU, memory and graphics memory.

use crate::code::Code;
use crate::guarded;
use calor_sdk::usage;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::time::Duration;

/// A place for a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[repr(C)]
struct ThreadCpuUsage {
    thread_id: u32,
    cpu_usage: f64,
    next: *mut ThreadCpuUsage,
}

#[repr(C)]
struct SystemMemInfo {
    total: u32,
    free: u32,
    available: u32,
}

#[repr(C)]
struct NativeMemInfo {
    pss: u32,
    vss: u32,
    rss: u32,
    shared_dirty: u32,
    private_dirty: u32,
    shared_clean: u32,
    private_clean: u32,
}

#[repr(C)]
struct MemoryLimit {
    rss: u64,
    vss: u64,
}

#[repr(C)]
struct GraphicsMemorySummary {
    gl: u32,
    graph: u32,
}

/// 4 TB and more read as the most that the field holds.
fn narrow(kilobytes: u64) -> u32 {
    kilobytes.try_into().unwrap_or(u32::MAX)
}

/// Leaves the place as it is on failure.
fn fill<T>(out: Out<'_, T>, read: impl FnOnce() -> Result<T, calor_sdk::Error>) -> Code {
    let Some(out) = out else { return Code::InvalidArgument };
    guarded(Code::Abnormal, || Code::of(read().map(|value| _ = out.write(value)), |_| Code::Abnormal))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetSystemCpuUsage() -> f64 {
    guarded(0.0, || usage::system_cpu().unwrap_or(0.0))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetAppCpuUsage() -> f64 {
    guarded(0.0, || usage::process_cpu().unwrap_or(0.0))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetAppThreadCpuUsage() -> *mut ThreadCpuUsage {
    guarded(null_mut(), || {
        usage::thread_cpu().unwrap_or_default().into_iter().rfold(null_mut(), |next, thread| {
            Box::into_raw(Box::new(ThreadCpuUsage { thread_id: thread.tid, cpu_usage: thread.usage, next }))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn OH_HiDebug_FreeThreadCpuUsage(list: Option<&mut *mut ThreadCpuUsage>) {
    let Some(list) = list else { return };
    while !list.is_null() {
        // SAFETY: the list is one that the function above has made.
        *list = unsafe { Box::from_raw(*list) }.next;
    }
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetSystemMemInfo(out: Out<'_, SystemMemInfo>) {
    fill(out, || {
        usage::system_memory().map(|it| SystemMemInfo {
            total: narrow(it.total),
            free: narrow(it.free),
            available: narrow(it.available),
        })
    });
}

fn native_memory(out: Out<'_, NativeMemInfo>, max_age: u64) {
    fill(out, || {
        let it = usage::process_memory(Duration::from_secs(max_age))?;
        Ok(NativeMemInfo {
            pss: narrow(it.pss),
            vss: narrow(it.vss),
            rss: narrow(it.rss),
            shared_dirty: narrow(it.shared_dirty),
            private_dirty: narrow(it.private_dirty),
            shared_clean: narrow(it.shared_clean),
            private_clean: narrow(it.private_clean),
        })
    });
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetAppNativeMemInfo(out: Out<'_, NativeMemInfo>) {
    native_memory(out, 0);
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetAppNativeMemInfoWithCache(out: Out<'_, NativeMemInfo>, refresh: bool) {
    native_memory(out, if refresh { 0 } else { 300 });
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetAppMemoryLimit(out: Out<'_, MemoryLimit>) {
    fill(out, || {
        let limits = usage::memory_limits();
        Ok(MemoryLimit { rss: limits.rss.unwrap_or(u64::MAX), vss: limits.vss.unwrap_or(u64::MAX) })
    });
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetGraphicsMemory(out: Out<'_, u32>) -> Code {
    fill(out, || usage::graphics_memory(Duration::from_secs(2)).map(|it| narrow(it.gl + it.graph)))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetGraphicsMemorySummary(
    interval: u32,
    out: Out<'_, GraphicsMemorySummary>,
) -> Code {
    let max_age = Duration::from_secs(if (2..=3600).contains(&interval) { interval.into() } else { 300 });
    fill(out, || {
        usage::graphics_memory(max_age)
            .map(|it| GraphicsMemorySummary { gl: narrow(it.gl), graph: narrow(it.graph) })
    })
}
