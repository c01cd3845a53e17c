//! What the recorder has been told of the mapped code so far. A new ring or a new mapping makes that stale.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

/// The address of the last entry in the loader's list of files, and a digest of it, as they were last reported.
pub(super) static LAST_FILE: AtomicUsize = AtomicUsize::new(0);
pub(super) static LAST_DIGEST: AtomicUsize = AtomicUsize::new(0);
pub(super) static IS_REPORTING: AtomicBool = AtomicBool::new(false);

/// Has the next sample report the mappings.
pub(super) fn mark_changed() {
    LAST_FILE.store(0, Relaxed);
}

/// The same for a new ring. In a forked child, the thread that may have been reporting is no more.
pub(super) fn start_anew() {
    mark_changed();
    IS_REPORTING.store(false, Release);
}
