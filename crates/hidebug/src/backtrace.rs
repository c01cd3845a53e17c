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
    /// The map, the function, the URL and the package.
    names: [*const c_char; 4],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct NativeFrame {
    relative_pc: u64,
    function_offset: u64,
    /// The file, the function and the build id.
    names: [*const c_char; 3],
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
        let called = named.map(|frame| match frame {
            Frame::Native(it) => {
                let names = [it.path, it.function, it.build_id].map(c_string);
                let (relative_pc, function_offset) = (it.relative_pc, it.function_offset);
                let (names, reserved) = (names.each_ref().map(|name| name.as_ptr()), std::ptr::null());
                callback(
                    pc,
                    argument,
                    &StackFrame::Native(NativeFrame { relative_pc, function_offset, names, reserved }),
                );
            }
            Frame::Script(it) => {
                let names = [it.map, it.function, it.url, it.package].map(c_string);
                let (names, line, column) =
                    (names.each_ref().map(|name| name.as_ptr()), it.line as i32, it.column as i32);
                callback(
                    pc,
                    argument,
                    &StackFrame::Js(JsFrame { relative_pc: it.relative_pc, line, column, names }),
                );
            }
        });
        Code::of(called, |_| Code::InvalidSymbolicAddress)
    })
}
