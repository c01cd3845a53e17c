//! Files for signal handlers and hooks. The calls go straight to the kernel, past the library's own hooks.
#![allow(unsafe_code)]

use calor_heap_agent::sys::{Call, syscall};
use std::ffi::CStr;
use std::fmt;

const AT_FDCWD: usize = libc::AT_FDCWD as usize;

/// A descriptor. It is closed when this is dropped, unless it is standard error's.
pub(crate) struct RawFile {
    descriptor: usize,
    is_owned: bool,
}

impl RawFile {
    pub const STANDARD_ERROR: Self = Self { descriptor: libc::STDERR_FILENO as usize, is_owned: false };

    /// Opens a file for reading.
    pub fn open(path: &CStr) -> Option<Self> {
        Self::open_with(path, libc::O_RDONLY)
    }

    /// Makes a new file for its owner alone.
    pub fn create(path: &CStr) -> Option<Self> {
        Self::open_with(path, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL)
    }

    fn open_with(path: &CStr, flags: i32) -> Option<Self> {
        let flags = (flags | libc::O_CLOEXEC) as usize;
        // SAFETY: the path is a string.
        let descriptor =
            unsafe { syscall(Call::openat, [AT_FDCWD, path.as_ptr() as usize, flags, 0o600]) }.ok()?;
        Some(Self { descriptor, is_owned: true })
    }

    /// Returns the number of bytes, which is 0 at the end and after an error.
    pub fn read(&self, buffer: &mut [u8]) -> usize {
        // SAFETY: the kernel writes no more than it is told.
        unsafe { syscall(Call::read, [self.descriptor, buffer.as_mut_ptr() as usize, buffer.len()]) }
            .unwrap_or(0)
    }

    /// Where the next write goes.
    pub fn position(&self) -> Option<usize> {
        // SAFETY: it only asks.
        unsafe { syscall(Call::lseek, [self.descriptor, 0, libc::SEEK_CUR as usize]) }.ok()
    }

    /// Takes back all that was written from `position` on.
    pub fn rewind_to(&self, position: usize) {
        // SAFETY: the calls touch no memory.
        unsafe {
            if syscall(Call::lseek, [self.descriptor, position, libc::SEEK_SET as usize]).is_ok() {
                syscall(Call::ftruncate, [self.descriptor, position]).ok();
            }
        }
    }
}

/// It writes without a buffer, so whatever was reached is in the file.
impl fmt::Write for RawFile {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            // SAFETY: the kernel reads no more than it is told.
            let written =
                unsafe { syscall(Call::write, [self.descriptor, rest.as_ptr() as usize, rest.len()]) };
            rest = &rest[written.map_err(|_| fmt::Error)?..];
        }
        Ok(())
    }
}

impl Drop for RawFile {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: the descriptor is this value's own.
            unsafe { syscall(Call::close, [self.descriptor]).ok() };
        }
    }
}

pub(crate) fn remove_file(path: &CStr) {
    // SAFETY: the path is a string.
    unsafe { syscall(Call::unlinkat, [AT_FDCWD, path.as_ptr() as usize, 0]).ok() };
}

/// The path of the program's file, as far as it fits in `room`.
pub(crate) fn program_path(room: &mut [u8]) -> &[u8] {
    let arguments = [AT_FDCWD, c"/proc/self/exe".as_ptr() as usize, room.as_mut_ptr() as usize, room.len()];
    // SAFETY: the kernel writes no more than it is told.
    let len = unsafe { syscall(Call::readlinkat, arguments) }.unwrap_or(0);
    &room[..len]
}
