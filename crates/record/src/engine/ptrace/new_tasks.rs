//! Finds the threads and processes that have begun lately, whoever started them.
//!
//! The kernel hands out ids in a circle, and shows the last. The ids since the previous look are the new ones.

use calor_target::proc::{self, ProcFile};
use std::collections::HashSet;

/// With more new ids than this, listing `/proc` is quicker than trying each.
const MAX_TRIED: u32 = 4096;
/// An id is handed out a moment before `/proc` shows it, so one that is not there is tried this often.
const TRIES: u8 = 3;
/// Where the last id is not shown, `/proc` is listed at one look in this many.
const LIST_EVERY: u32 = 8;

/// A new thread or process.
pub(super) struct NewTask {
    pub tid: u32,
    pub pid: u32,
    /// The parent of its process.
    pub parent: u32,
}

pub(super) struct NewTasks {
    last_id_file: Option<ProcFile>,
    last_id: Option<u32>,
    /// Ids that were not there, and how often they have been tried.
    missing: Vec<(u32, u8)>,
    /// Every thread at the last listing.
    listed: HashSet<u32>,
    looks: u32,
}

impl NewTasks {
    pub fn new() -> Self {
        let last_id_file = ProcFile::open("/proc/sys/kernel/ns_last_pid");
        let mut new =
            Self { last_id_file, last_id: None, missing: Vec::new(), listed: HashSet::new(), looks: 0 };
        new.last_id = new.read_last_id();
        new
    }

    fn read_last_id(&self) -> Option<u32> {
        self.last_id_file.as_ref()?.read(|text| text.trim().parse().ok())
    }

    /// Returns those since the last call, oldest first. Some may have been given before. With `is_thorough`, none is left
    /// for a later call.
    pub fn take(&mut self, is_thorough: bool) -> Vec<NewTask> {
        let mut candidates = std::mem::take(&mut self.missing);
        let last_id = self.read_last_id();
        self.looks += 1;
        match (std::mem::replace(&mut self.last_id, last_id), last_id) {
            (Some(before), Some(last)) if last.wrapping_sub(before) <= MAX_TRIED => {
                candidates.extend((before + 1..=last).map(|id| (id, 0)));
            }
            (_, None) if !is_thorough && !self.looks.is_multiple_of(LIST_EVERY) => {}
            (_, last) => {
                let all: Vec<_> = proc::processes().flat_map(proc::threads).map(|task| task.tid).collect();
                candidates.extend(all.iter().filter(|id| !self.listed.contains(id)).map(|&id| (id, TRIES)));
                // Ids come round again, so a listing is of use only to the very next.
                self.listed = if last.is_none() { all.into_iter().collect() } else { HashSet::new() };
            }
        }
        let mut found = Vec::new();
        for (tid, tries) in candidates {
            match proc::process_and_parent(tid) {
                Some((pid, parent)) => found.push(NewTask { tid, pid, parent }),
                None if tries + 1 < TRIES => self.missing.push((tid, tries + 1)),
                None => {}
            }
        }
        found
    }
}
