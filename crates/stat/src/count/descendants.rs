//! The counts of threads that began after the counters were opened.
//!
//! The kernel adds them to the counter of the thread that they descend from, but each also reports its own
//! share as it ends. It writes that to the rings of all CPUs, and a ring bears only one writer at a time. The
//! kernel takes a lock for each counter, so each has a ring of its own.

use super::counters::Counters;
use calor_perf_event::{
    Attributes, Count, Layout, PerfEvent, PerfRecord, PerfRing, Purpose, Start, Subject, Task,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

const THREADS_RING: usize = 128 << 10;
const TOTALS_RING: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Descendants {
    /// The first thread's events own them.
    rings: Vec<(PerfRing, Layout)>,
    /// The handle with the ring, by the position among a thread's handles and by CPU.
    owners: HashMap<(usize, Option<u32>), usize>,
    trackers: Vec<PerfEvent>,
    handle_of: HashMap<u64, usize>,
    /// By thread and handle.
    pub ended: BTreeMap<(Task, usize), Count>,
    pub running: BTreeSet<Task>,
    pub has_lost: bool,
}

impl Descendants {
    /// Follows the descendants of a thread, whose handles start at `first`.
    pub fn follow(&mut self, task: Task, counters: &Counters, first: usize) -> io::Result<()> {
        let start = if counters.base.start == Start::AtExec { Start::AtExec } else { Start::Now };
        for (position, &cpu) in counters.cpus.iter().enumerate() {
            let attributes = Attributes { start, ..counters.base }.dummy(Purpose::Threads);
            let tracker = PerfEvent::open(&attributes, Subject::Thread(task.tid), cpu, None)?;
            match self.trackers.get(position) {
                Some(owner) => tracker.share_ring_of(owner)?,
                None => self.rings.push((PerfRing::map(&tracker, THREADS_RING)?, tracker.layout())),
            }
            self.trackers.push(tracker);
        }
        for (number, handle) in counters.handles.iter().enumerate().skip(first) {
            match *self.owners.entry((number - first, handle.cpu)).or_insert(number) {
                owner if owner != number => handle.open.share_ring_of(&counters.handles[owner].open)?,
                _ => self.rings.push((PerfRing::map(&handle.open, TOTALS_RING)?, handle.open.layout())),
            }
            self.handle_of.insert(handle.open.id()?, number);
        }
        Ok(())
    }

    pub fn drain(&mut self, names: &mut BTreeMap<Task, String>) {
        let mut records = Vec::new();
        for (ring, layout) in &mut self.rings {
            ring.refresh();
            while let Some(bytes) = ring.peek() {
                records.extend(
                    layout.time(bytes).ok().zip(layout.decode(bytes).ok().map(PerfRecord::into_owned)),
                );
                ring.advance();
            }
        }
        records.sort_by_key(|&(time, _)| time);
        for (_, record) in records {
            match record {
                PerfRecord::Fork { task, parent } => {
                    names.insert(task, names.get(&parent).cloned().unwrap_or_default());
                    self.running.insert(task);
                }
                PerfRecord::Name { task, name, .. } => _ = names.insert(task, name),
                PerfRecord::Total { task, count } => {
                    self.running.remove(&task);
                    if let Some(&handle) = self.handle_of.get(&count.id) {
                        let sum = self.ended.entry((task, handle)).or_default();
                        *sum = [*sum, count].into_iter().sum();
                    }
                }
                PerfRecord::Lost(_) => self.has_lost = true,
                _ => {}
            }
        }
    }
}
