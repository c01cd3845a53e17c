//! A vector that a signal handler may use, because it does not call `malloc`.
#![allow(unsafe_code)]

use super::Pages;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

const FIRST_CAPACITY: usize = 1024;

pub(crate) struct PageVec<T: Copy> {
    room: Pages<MaybeUninit<T>>,
    len: usize,
}

impl<T: Copy> Default for PageVec<T> {
    fn default() -> Self {
        Self { room: Pages::default(), len: 0 }
    }
}

impl<T: Copy> PageVec<T> {
    /// One that takes this many items without a system call.
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        Some(Self { room: Pages::new(capacity)?, len: 0 })
    }

    /// Returns the item's position, or `None` if there is no memory for it.
    #[inline]
    pub fn push(&mut self, item: T) -> Option<usize> {
        if self.len == self.room.len() {
            self.grow()?;
        }
        self.room[self.len].write(item);
        self.len += 1;
        Some(self.len - 1)
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut larger = Pages::new(FIRST_CAPACITY.max(2 * self.len))?;
        larger[..self.len].copy_from_slice(&self.room);
        self.room = larger;
        Some(())
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl<T: Copy> Deref for PageVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items have been written.
        unsafe { std::slice::from_raw_parts(self.room.as_ptr().cast(), self.len) }
    }
}

impl<T: Copy> DerefMut for PageVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.room.as_mut_ptr().cast(), self.len) }
    }
}
