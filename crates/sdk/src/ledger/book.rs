//! The words of a ledger, in chunks that double in size and never move.

use super::kind;
use crate::sys::{Pages, file_size_limit};
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::os::fd::AsFd;
use std::sync::atomic::{Ordering, compiler_fence};

/// Words in the first chunk: 64 KB, a whole number of pages anywhere.
const FIRST: usize = 8192;
/// They come to 1 GB.
const CHUNKS: usize = 14;

#[derive(Default)]
pub(crate) struct Book {
    /// It is opened anew for each chunk, because programs close descriptors that they do not know.
    path: Option<CString>,
    chunks: [Pages<u64>; CHUNKS],
    len: usize,
}

fn start_of(chunk: usize) -> usize {
    FIRST * ((1 << chunk) - 1)
}

/// The chunk of a word, and its place there.
#[inline]
fn locate(word: usize) -> (usize, usize) {
    let chunk = (word / FIRST + 1).ilog2() as usize;
    (chunk, word - start_of(chunk))
}

impl Book {
    /// One that lies in a new file.
    pub fn in_file(path: CString) -> Self {
        Self { path: Some(path), ..Self::default() }
    }

    /// Adds a record of `len` words, and returns the position of the first. `None` if there is no room.
    pub fn append(&mut self, kind: u64, len: usize, fill: impl FnOnce(&mut [u64])) -> Option<u32> {
        let (mut chunk, mut at) = locate(self.len);
        if at + 1 + len > FIRST << chunk {
            (chunk, at) = (chunk + 1, 0);
        }
        let pages = self.chunks.get_mut(chunk)?;
        if pages.is_empty() {
            *pages = match &self.path {
                Some(path) => extend(path, chunk)?,
                None => Pages::new(FIRST << chunk)?,
            };
        }
        let (tag, body) = pages.get_mut(at..=at + len)?.split_first_mut()?;
        // The process may be killed between any two of these.
        *tag = (len as u64) << 8 | kind::UNFINISHED;
        compiler_fence(Ordering::SeqCst);
        fill(body);
        compiler_fence(Ordering::SeqCst);
        *tag |= kind;
        self.len = start_of(chunk) + at + 1 + len;
        Some((start_of(chunk) + at + 1) as u32)
    }

    pub fn push(&mut self, kind: u64, words: &[u64]) -> Option<u32> {
        self.append(kind, words.len(), |body| body.copy_from_slice(words))
    }

    /// The words from a record's first on.
    #[inline]
    pub fn record(&mut self, position: u32) -> &mut [u64] {
        let (chunk, at) = locate(position as usize);
        &mut self.chunks[chunk][at..]
    }

    pub fn words(&self) -> Vec<u64> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().copied()).take(self.len).collect()
    }
}

/// Room is reserved on the disk first: a mapped page for which there is none raises SIGBUS.
fn extend(path: &CStr, chunk: usize) -> Option<Pages<u64>> {
    let (start, end) = (8 * start_of(chunk) as u64, 8 * start_of(chunk + 1) as u64);
    (end <= file_size_limit()).then_some(())?;
    let first = if chunk == 0 { OFlags::CREATE | OFlags::EXCL } else { OFlags::empty() };
    let file =
        rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC | first, Mode::RUSR | Mode::WUSR).ok()?;
    match rustix::io::retry_on_intr(|| {
        rustix::fs::fallocate(&file, FallocateFlags::empty(), start, end - start)
    }) {
        Err(Errno::OPNOTSUPP) => rustix::fs::ftruncate(&file, end).ok()?,
        reserved => reserved.ok()?,
    }
    Pages::of_file(file.as_fd(), start, FIRST << chunk)
}
