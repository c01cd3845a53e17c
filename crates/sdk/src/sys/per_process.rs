//! Globals that a forked child does not inherit.
//!
//! A child has none of its parent's other threads, so a lock that one of them held would stay locked, and
//! a capture would seem to go on. Here the kernel empties one page in every child, which then starts afresh
//! with each value. Unlike `pthread_atfork` that needs no handler, and also covers `_Fork` and `clone`.
#![allow(unsafe_code)]

use super::Pages;
use calor_heap_agent::sys::page_size;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one call must not put the library out of order.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no ancestor of this process had.
fn generation() -> Option<u64> {
    static WIPED: AtomicPtr<AtomicU64> = AtomicPtr::new(null_mut());
    static LAST: AtomicU64 = AtomicU64::new(0);
    if WIPED.load(Acquire).is_null() {
        let page = Pages::<u64>::new(1)?.leak();
        // SAFETY: the page is new.
        unsafe { libc::madvise(page.cast(), page_size(), libc::MADV_WIPEONFORK) };
        WIPED.compare_exchange(null_mut(), page.cast(), AcqRel, Acquire).ok();
    }
    // SAFETY: the page is never unmapped.
    let current = unsafe { &*WIPED.load(Acquire) };
    if current.load(Acquire) == 0 {
        current.compare_exchange(0, LAST.fetch_add(1, AcqRel) + 1, AcqRel, Acquire).ok();
    }
    Some(current.load(Acquire))
}

/// Room for a `T`, for as long as the process lives.
///
/// It is taken from a global while that lasts. LeakSanitizer looks for pointers there and not in pages from
/// `mmap`, and would fail the program for each block that a value in such a page owns.
fn reserve<T>() -> Option<*mut T> {
    const WORDS: usize = 8192;
    static ROOM: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
    static USED: AtomicUsize = AtomicUsize::new(0);
    const { assert!(align_of::<T>() <= align_of::<AtomicU64>()) };
    let words = size_of::<T>().div_ceil(size_of::<u64>());
    let start = USED.fetch_add(words, AcqRel);
    match ROOM.get(start..start + words) {
        Some(place) => Some(place.as_ptr().cast_mut().cast()),
        None => Some(Pages::<u64>::new(words)?.leak().cast()),
    }
}

/// A `T` behind a lock, made on first use in each process. The parent's is not dropped in a child.
pub(crate) struct PerProcess<T> {
    current: AtomicPtr<(u64, Mutex<T>)>,
    shared_as: PhantomData<Mutex<T>>,
}

impl<T: Default + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(null_mut()), shared_as: PhantomData }
    }

    /// `None` if there is no memory for it. It does not call `malloc`, unless `T::default` does.
    pub fn get(&self) -> Option<&'static Mutex<T>> {
        let generation = generation()?;
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: what is stored has been written, and is never unmapped.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|it| it.0 == generation) {
                return Some(value);
            }
            let fresh = reserve::<(u64, Mutex<T>)>()?;
            // SAFETY: the place is unused, large enough and aligned.
            unsafe { fresh.write((generation, Mutex::default())) };
            self.current.compare_exchange(seen, fresh, AcqRel, Acquire).ok();
        }
    }

    pub fn lock(&self) -> std::io::Result<MutexGuard<'static, T>> {
        self.get().map(lock).ok_or(std::io::ErrorKind::OutOfMemory.into())
    }
}
