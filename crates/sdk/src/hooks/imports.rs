//! Redirects functions in a process that is running already, with the heap agent's code.
#![allow(unsafe_code)]

use crate::Error;
use calor_heap_agent::imports::{self, Unwritable};

pub(crate) use calor_heap_agent::imports::{Hook, find_originals};

/// Redirects the functions that [`find_originals`] has found. It may be repeated.
///
/// # Safety
/// Each replacement must do the job of its original.
pub(crate) unsafe fn redirect(hooks: &[Hook]) -> Result<(), Error> {
    // SAFETY: the caller vouches for the hooks, and this library is never unloaded. `dladdr` waits for a `dlopen` that
    // is still relocating, and any later one binds to the hooks by itself.
    unsafe {
        let mut result = imports::redirect_definitions(hooks);
        libc::dladdr(redirect as *const libc::c_void, &mut std::mem::zeroed());
        imports::each_file(|file, _| {
            if imports::redirect_imports(file, hooks).is_err() {
                result = Err(Unwritable);
            }
        });
        result.map_err(|Unwritable| Error::Unsupported)
    }
}
