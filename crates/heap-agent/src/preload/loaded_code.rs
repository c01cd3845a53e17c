//! Tells the recorder which code is mapped, where perf events do not. A process may have ended by the time that the
//! recorder could look for itself.

use super::connection::{self, Descriptor};
use super::now;
use super::reported_code::{IS_REPORTING, LAST_DIGEST, LAST_FILE};
use crate::elf::Image;
use crate::elf::constants::DT_DEBUG;
use crate::ring::{EntryKind, Ring};
use crate::sys;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The kernel gives at most a page of `/proc/self/maps` for each read.
const PART_BYTES: usize = 4096;
/// No process has this many files loaded.
const MAX_FILES: usize = 20_000;

/// The start of `struct link_map`.
#[repr(C)]
#[derive(Clone, Copy)]
struct LinkMap {
    bias: usize,
    name: usize,
    dynamic: usize,
    next: usize,
}

impl LinkMap {
    /// The loader's lock is not taken, since a thread that holds it may be waiting for this one. So an entry may
    /// have been freed, and is probed first.
    fn read(address: usize) -> Option<Self> {
        let last_word = address.checked_add(size_of::<Self>() - 8)?;
        if !address.is_multiple_of(8) || !sys::is_readable(address) || !sys::is_readable(last_word) {
            return None;
        }
        // SAFETY: the kernel has just read both ends.
        Some(unsafe { (address as *const Self).read_volatile() })
    }

    fn digest(self) -> usize {
        self.bias ^ self.name.rotate_left(16) ^ self.dynamic.rotate_left(32) ^ self.next.rotate_left(48)
    }
}

/// Reports the mappings if a file has been loaded since the last time. The loader adds each to the end of its list.
#[inline(never)]
pub(super) fn report_changes(ring: Ring) {
    let digest = LinkMap::read(LAST_FILE.load(Relaxed)).map(LinkMap::digest);
    if digest == Some(LAST_DIGEST.load(Relaxed)) || IS_REPORTING.swap(true, Acquire) {
        return;
    }
    if let Some((address, last)) = last_file() {
        LAST_FILE.store(address, Relaxed);
        LAST_DIGEST.store(last.digest(), Relaxed);
    }
    if let Some(maps) = Descriptor::open(c"/proc/self/maps".as_ptr()) {
        while let Some(mut entry) = connection::reserve::<()>(ring, PART_BYTES) {
            let len = maps.read(entry.payload());
            entry.commit(EntryKind::Maps, now(), &(), len);
            if len == 0 {
                break;
            }
        }
    }
    IS_REPORTING.store(false, Release);
}

fn last_file() -> Option<(usize, LinkMap)> {
    // The second word of `struct r_debug` is the first entry.
    let debug = Image::program().dynamic_value(DT_DEBUG).filter(|&address| address != 0)? as *const usize;
    // SAFETY: the loader has stored the address of its own variable there.
    let mut address = unsafe { debug.add(1).read_volatile() };
    for _ in 0..MAX_FILES {
        let entry = LinkMap::read(address)?;
        if entry.next == 0 {
            return Some((address, entry));
        }
        address = entry.next;
    }
    None
}
