//! Dump listeners.

use crate::code::Code;
use crate::{Text, guarded};
use calor_sdk::memdump;
use libc::c_char;
use std::os::fd::AsRawFd;

/// It gets a descriptor, the action, whether the data may go to a vendor, which it never does, and an argument.
type Listener = extern "C" fn(i32, u32, bool, *const c_char) -> bool;

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_RegisterMemDumpListener(name: Text, listener: Option<Listener>) -> Code {
    guarded(Code::Abnormal, || {
        let Some((name, listener)) = name.get().zip(listener) else { return Code::InvalidArgument };
        let registered = memdump::register(&name, move |file, action, argument| {
            listener(file.as_raw_fd(), action as u32, false, argument.as_ptr())
        });
        Code::of(registered, |_| Code::Abnormal)
    })
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_UnregisterMemDumpListener(name: Text) -> Code {
    guarded(Code::Abnormal, || {
        Code::of(memdump::unregister(&name.get().unwrap_or_default()), |_| Code::Abnormal)
    })
}
