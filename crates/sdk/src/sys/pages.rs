//! Memory straight from the kernel. It passes neither the host's allocator nor its `mmap` hook.
#![allow(unsafe_code)]

use calor_heap_agent::sys::{Call, map_zeros, syscall};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A type that can live in fresh pages.
///
/// # Safety
/// All zeros must be a valid value.
pub(crate) unsafe trait Plain: Copy {}

// SAFETY: zero is a number.
unsafe impl Plain for u8 {}
// SAFETY: as above.
unsafe impl Plain for u64 {}
// SAFETY: any bytes are.
unsafe impl<T: Copy> Plain for MaybeUninit<T> {}

/// A slice that starts as zeros. Pages that are never touched cost nothing.
pub(crate) struct Pages<T: Plain> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it owns its memory, as a `Box` does.
unsafe impl<T: Plain + Send> Send for Pages<T> {}

impl<T: Plain> Pages<T> {
    pub fn new(len: usize) -> Option<Self> {
        Some(Self { start: map_zeros(len.checked_mul(size_of::<T>())?)?.cast(), len })
    }

    /// Keeps the memory for as long as the process lives.
    pub fn leak(self) -> *mut T {
        std::mem::ManuallyDrop::new(self).start.as_ptr()
    }
}

impl<T: Plain> Default for Pages<T> {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0 }
    }
}

impl<T: Plain> Deref for Pages<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `len` valid values.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Plain> DerefMut for Pages<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Plain> Drop for Pages<T> {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: this is the mapping that `new` made, and nothing borrows it.
            unsafe { syscall(Call::munmap, [self.start.as_ptr() as usize, self.len * size_of::<T>()]).ok() };
        }
    }
}
