//! The malloc dispatch table.

use crate::code::Code;
use crate::guarded;
use calor_sdk::dispatch::{self, Table};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[unsafe(no_mangle)]
unsafe extern "C" fn OH_HiDebug_SetMallocDispatchTable(table: Option<&Table>) -> Code {
    let Some(table) = table else { return Code::InvalidArgument };
    // SAFETY: the header asks of the functions what `set` does.
    guarded(Code::InvalidArgument, || Code::of(unsafe { dispatch::set(table) }, |_| Code::InvalidArgument))
}

/// Hooks call this for every allocation, so it neither locks nor allocates once the table is filled.
#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_GetDefaultMallocDispatchTable() -> *mut Table {
    static TABLE: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];
    static IS_FILLED: AtomicBool = AtomicBool::new(false);
    if !IS_FILLED.load(Acquire) {
        let Some(table) = guarded(None, || dispatch::default_table().ok()) else { return null_mut() };
        // SAFETY: a table is six addresses.
        let addresses = unsafe { std::mem::transmute::<Table, [usize; 6]>(table) };
        for (place, address) in TABLE.iter().zip(addresses) {
            place.store(address, Release);
        }
        IS_FILLED.store(true, Release);
    }
    TABLE.as_ptr().cast_mut().cast()
}

#[unsafe(no_mangle)]
extern "C" fn OH_HiDebug_RestoreMallocDispatchTable() {
    dispatch::restore();
}
