//! NVIDIA's driver says nothing in fdinfo, so its management library is asked, where that is installed.
#![allow(unsafe_code)]

use libc::c_void;
use std::ffi::CStr;

const SUCCESS: i32 = 0;
const NOT_AVAILABLE: u64 = u64::MAX;
const MAX_PROCESSES: usize = 4096;

/// `nvmlProcessInfo_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Process {
    pid: u32,
    used_bytes: u64,
    instances: [u32; 2],
}

type Device = *mut c_void;
type List = extern "C" fn(Device, &mut u32, *mut Process) -> i32;

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the library is open, and `F` is a pointer.
    unsafe {
        Some(libc::dlsym(library, name.as_ptr()))
            .filter(|it| !it.is_null())
            .map(|it| std::mem::transmute_copy(&it))
    }
}

/// This process's memory on all of NVIDIA's GPUs.
pub(super) fn used_bytes() -> u64 {
    // SAFETY: the name is a C string. The library is left open, as it may have started threads.
    let library = unsafe { libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_NOW) };
    let used = if library.is_null() { None } else { ask(library) };
    // SAFETY: this only takes the message, which the host would mistake for one of its own.
    unsafe { libc::dlerror() };
    used.unwrap_or(0)
}

fn ask(library: *mut c_void) -> Option<u64> {
    // SAFETY: these are the types of nvml.h. A list writes no more entries than it is told there is room for.
    let (start, stop, count, device, lists) = unsafe {
        (
            function::<extern "C" fn() -> i32>(library, c"nvmlInit_v2")?,
            function::<extern "C" fn() -> i32>(library, c"nvmlShutdown")?,
            function::<extern "C" fn(&mut u32) -> i32>(library, c"nvmlDeviceGetCount_v2")?,
            function::<extern "C" fn(u32, &mut Device) -> i32>(library, c"nvmlDeviceGetHandleByIndex_v2")?,
            [c"nvmlDeviceGetComputeRunningProcesses_v3", c"nvmlDeviceGetGraphicsRunningProcesses_v3"]
                .map(|name| function::<List>(library, name)),
        )
    };
    let on_device = |index| {
        let mut handle = std::ptr::null_mut();
        if device(index, &mut handle) != SUCCESS {
            return None;
        }
        let in_list = |list: &List| {
            let (mut processes, mut len) = (vec![Process::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
            if list(handle, &mut len, processes.as_mut_ptr()) != SUCCESS {
                return None;
            }
            let own = processes.iter().take(len as usize).filter(|it| it.pid == std::process::id());
            Some(own.map(|it| it.used_bytes).filter(|&it| it != NOT_AVAILABLE).fold(0, u64::saturating_add))
        };
        // A process that both computes and draws is in both lists, each time with all its memory.
        lists.iter().flatten().filter_map(in_list).max()
    };
    if start() != SUCCESS {
        return None;
    }
    let mut devices = 0;
    count(&mut devices);
    let used = (0..devices).filter_map(on_device).fold(0, u64::saturating_add);
    stop();
    Some(used)
}
