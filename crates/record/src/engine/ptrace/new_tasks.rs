//! Finds the threads and processes that have begun lately, whoever started them.
//!
//! The kernel hands out ids in a circle, and shows the last. The ids since the previous look are the new ones.

use calor_target::proc::{self, ProcFile};
use std::collections::{HashSet, VecDeque};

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
    /// The ids to try, oldest first, and how often they have been tried.
    candidates: VecDeque<(u32, u8)>,
    /// Those that were not there, and are tried again after the next look.
    missing: Vec<(u32, u8)>,
    /// Every thread at the last listing.
    listed: HashSet<u32>,
    looks: u32,
}

impl NewTasks {
    pub fn new() -> Self {
        let last_id_file = ProcFile::open("/proc/sys/kernel/ns_last_pid");
        let (candidates, missing, listed) = Default::default();
        let mut new = Self { last_id_file, last_id: None, candidates, missing, listed, looks: 0 };
        new.last_id = new.read_last_id();
        new
    }

    fn read_last_id(&self) -> Option<u32> {
        self.last_id_file.as_ref()?.read(|text| text.trim().parse().ok())
    }

    /// Looks for ids that are new since the last call. With `is_thorough`, none is left for a later call.
    pub fn look(&mut self, is_thorough: bool) {
        let (last_id, candidates) = (self.read_last_id(), &mut self.candidates);
        for id in self.missing.drain(..).rev() {
            candidates.push_front(id);
        }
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
    }

    /// How many ids have yet to be tried.
    pub fn waiting(&self) -> usize {
        self.candidates.len()
    }

    /// The oldest that has been found and not taken. It may have been given before.
    pub fn take(&mut self) -> Option<NewTask> {
        loop {
            let (tid, tries) = self.candidates.pop_front()?;
            match proc::process_and_parent(tid) {
                Some((pid, parent)) => return Some(NewTask { tid, pid, parent }),
                None if tries + 1 < TRIES => self.missing.push((tid, tries + 1)),
                None => {}
            }
        }
    }
}
