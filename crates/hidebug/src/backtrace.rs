//! Frame-pointer walks and names.

use crate::code::Code;
use crate::{c_string, guarded};
use calor_sdk::backtrace::{self, Frame, Symbolizer};
use libc::{c_char, c_int, c_void};
use std::sync::Mutex;

type Object = Mutex<Symbolizer>;

#[repr(C)]
#[derive(Clone, Copy)]
struct JsFrame {
    relative_pc: u64,
    line: i32,
    column: i32,
    map: *const c_char,
    function: *const c_char,
    url: *const c_char,
    package: *const c_char,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct NativeFrame {
    relative_pc: u64,
    function_offset: u64,
    file: *const c_char,
    function: *const c_char,
    build_id: *const c_char,
    reserved: *const c_char,
}

/// C's tag and union.
#[repr(C, u32)]
#[expect(dead_code, reason = "C reads it")]
enum StackFrame {
    Js(JsFrame) = 1,
    Native(NativeFrame) = 2,
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_CreateBacktraceObject() -> Option<Box<Object>> {
    guarded(None, || Some(Box::default()))
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_DestroyBacktraceObject(object: Option<Box<Object>>) {
    guarded((), || drop(object));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn OH_HiDebug_BacktraceFromFp(
    object: *const Object,
    start: usize,
    addresses: *mut usize,
    size: c_int,
) -> c_int {
    if object.is_null() || addresses.is_null() || size <= 0 {
        return 0;
    }
    // SAFETY: the caller has room for `size` of them.
    let addresses = unsafe { std::slice::from_raw_parts_mut(addresses, size as usize) };
    let walk = std::panic::AssertUnwindSafe(|| backtrace::from_frame_pointer(start, addresses));
    std::panic::catch_unwind(walk).unwrap_or(0) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_SymbolicAddress(
    object: Option<&Object>,
    pc: usize,
    argument: *mut c_void,
    callback: Option<extern "C" fn(usize, *mut c_void, &StackFrame)>,
) -> Code {
    let Some((object, callback)) = object.zip(callback).filter(|_| pc != 0) else {
        return Code::InvalidArgument;
    };
    guarded(Code::InvalidSymbolicAddress, || {
        let named = object.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).name(pc);
        match named {
            Ok(Frame::Native(it)) => {
                let [file, function, build_id] = [it.path, it.function, it.build_id].map(c_string);
                let frame = NativeFrame {
                    relative_pc: it.relative_pc,
                    function_offset: it.function_offset,
                    file: file.as_ptr(),
                    function: function.as_ptr(),
                    build_id: build_id.as_ptr(),
                    reserved: std::ptr::null(),
                };
                callback(pc, argument, &StackFrame::Native(frame));
            }
            Ok(Frame::Script(it)) => {
                let [map, function, url, package] = [it.map, it.function, it.url, it.package].map(c_string);
                let frame = JsFrame {
                    relative_pc: it.relative_pc,
                    line: it.line as i32,
                    column: it.column as i32,
                    map: map.as_ptr(),
                    function: function.as_ptr(),
                    url: url.as_ptr(),
                    package: package.as_ptr(),
                };
                callback(pc, argument, &StackFrame::Js(frame));
            }
            Err(_) => return Code::InvalidSymbolicAddress,
        }
        Code::Success
    })
}
