//! Memory straight from the kernel. It passes neither the host's allocator nor its `mmap` hook.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, BorrowedFd};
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
// SAFETY: each element is.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

pub(crate) fn page_size() -> usize {
    // SAFETY: it reads a value that the kernel passed.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// A slice that starts as zeros. Pages that are never touched cost nothing.
pub(crate) struct Pages<T: Plain> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it owns its memory, as a `Box` does.
unsafe impl<T: Plain + Send> Send for Pages<T> {}

impl<T: Plain> Pages<T> {
    pub fn new(len: usize) -> Option<Self> {
        Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1, 0)
    }

    /// A part of a file that has just been made longer, and that no one else writes.
    pub fn of_file(file: BorrowedFd<'_>, offset: u64, len: usize) -> Option<Self> {
        Self::map(len, libc::MAP_SHARED, file.as_raw_fd(), offset)
    }

    fn map(len: usize, flags: i32, fd: i32, offset: u64) -> Option<Self> {
        let (bytes, access) = (len.checked_mul(size_of::<T>())?, libc::PROT_READ | libc::PROT_WRITE);
        let [access, flags, fd] = [access, flags, fd].map(libc::c_long::from);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::syscall(libc::SYS_mmap, 0usize, bytes, access, flags, fd, offset) };
        Some(Self { start: NonNull::new(start as *mut T).filter(|_| start != -1)?, len })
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
            // SAFETY: this is the mapping that `map` made, and nothing borrows it.
            unsafe { libc::syscall(libc::SYS_munmap, self.start.as_ptr(), self.len * size_of::<T>()) };
        }
    }
}
