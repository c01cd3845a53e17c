//! Environments as C has them, and the agent's place in them.

use crate::protocol::VARIABLE;
use core::ffi::{CStr, c_char};

pub(super) const PRELOAD: &str = "LD_PRELOAD";
pub(super) const SANITIZER: &str = "ASAN_OPTIONS";
/// A program that is built with AddressSanitizer may have default options of its own, which hide the agent's.
pub(super) const SANITIZER_ENTRY: &CStr = c"ASAN_OPTIONS=verify_asan_link_order=0";

/// A C string of fewer than `N` bytes.
pub(super) struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Text<N> {
    pub const EMPTY: Self = Self { bytes: [0; N], len: 0 };

    /// `None` if there is no room.
    pub fn push(&mut self, more: &[u8]) -> Option<()> {
        self.bytes.get_mut(..N - 1)?.get_mut(self.len..self.len + more.len())?.copy_from_slice(more);
        self.len += more.len();
        Some(())
    }

    /// The text, padded with zeros.
    pub fn padded(&self) -> &[u8; N] {
        &self.bytes
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

/// A list of `NAME=VALUE` strings that ends with a null pointer. The kernel takes a null list for an empty one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(super) struct Environment(*mut *const c_char);

/// The value of an entry, if it has this name.
pub(super) fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The libraries in a value of `LD_PRELOAD`.
pub(super) fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

impl Environment {
    pub fn of_process() -> Self {
        unsafe extern "C" {
            static environ: Environment;
        }
        // SAFETY: the variable is a pointer, which the C library's own `execv` reads just as plainly.
        unsafe { environ }
    }

    /// # Safety
    /// The list must be as the type describes, and stay so while it is used.
    pub unsafe fn of_list(list: &mut [*const c_char]) -> Self {
        Self(list.as_mut_ptr())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn entries<'a>(self) -> impl Iterator<Item = &'a CStr> {
        (0..).map_while(move |index| {
            // SAFETY: the list is read up to the null pointer that ends it, and holds strings before that.
            unsafe { self.0.wrapping_add(index).as_ref()?.as_ref().map(|entry| CStr::from_ptr(entry)) }
        })
    }

    /// The loader goes by the last entry of a name.
    pub fn get<'a>(self, name: &str) -> Option<&'a [u8]> {
        self.entries().filter_map(|entry| value_of(entry, name)).last()
    }

    /// Takes out what was added to bring in the agent.
    ///
    /// # Safety
    /// The list and its strings must be writable, as the kernel's are, and nothing else may be using them.
    pub unsafe fn remove_agent(self, library: &[u8]) {
        let (mut kept, mut count) = (0, 0);
        for entry in self.entries() {
            count += 1;
            let preload = value_of(entry, PRELOAD);
            if value_of(entry, VARIABLE).is_some() || entry == SANITIZER_ENTRY || preload == Some(library) {
                continue;
            }
            let (text, text_len) = (entry.as_ptr().cast_mut(), entry.count_bytes());
            // The agent is added in front, with a colon.
            let others = preload.and_then(|list| list.strip_prefix(library)?.strip_prefix(b":"));
            // SAFETY: the rest of the string and its zero move within it, and the entry moves within the list.
            unsafe {
                if let Some(len) = others.map(<[u8]>::len) {
                    text.add(PRELOAD.len() + 1).copy_from(text.add(text_len - len), len + 1);
                    text.add(PRELOAD.len() + 1 + len).write_bytes(0, library.len() + 1);
                }
                *self.0.add(kept) = text;
            }
            kept += 1;
        }
        for index in kept..count {
            // SAFETY: the place is in the list.
            unsafe { *self.0.add(index) = core::ptr::null() };
        }
    }
}
