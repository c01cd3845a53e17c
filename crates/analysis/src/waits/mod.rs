//! Why threads waited: their waits by kind and by own code, with the locks and the wakers. `docs/waiting.md` has the
//! rules.
//!
//! ```text
//! stack ─▶ site (names) ─▶ WaitDigest, by thread (wakers) ─▶ idle ─▶ WaitReport
//! ```

mod groups;
mod idle;
mod names;
mod site;
#[cfg(test)]
mod tests;
mod wakers;

pub use groups::{LockUse, WaitGroup, WaitReport, WakerTotal};
pub use site::WaitPlace;

use crate::own::OwnCode;
use calor_profile::{Id, Profile, Role, Sample, Thread, ThreadId, Unit, WaitKind};
use rustc_hash::FxHashMap;
use site::{Sites, Wait, waker_frames};
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use wakers::{EndedWait, LockWait, WakerId};

/// Past this many threads, new ones of one name count as one.
const MAX_THREADS: usize = 20_000;
/// A thread keeps up to this many locks for one place, and then forgets the lighter half.
const MAX_LOCKS: usize = 256;
/// Sample times are rounded down to this, so the parts of one wait meet within it.
const TIME_STEP_NS: u64 = 1000;
/// A wait of this length or more is long.
const LONG_WAIT_NS: u64 = 100_000_000;
/// Near enough to tell an idle thread from a busy one.
const CYCLES_PER_NS: u64 = 3;

/// The kind of each of a profile's samples that is a wait.
pub fn wait_kinds(profile: &Profile) -> Vec<Option<WaitKind>> {
    if !has_waits(profile) {
        return vec![None; profile.samples.len()];
    }
    let own = OwnCode::of(profile);
    let mut sites = Sites::new(profile, &own);
    let kind = |sample: &Sample| is_wait(profile, sample).then(|| sites.of(sample).kind);
    profile.samples.iter().map(kind).collect()
}

fn has_waits(profile: &Profile) -> bool {
    profile.events.values().any(|event| event.role == Role::Wait)
}

fn is_wait(profile: &Profile, sample: &Sample) -> bool {
    profile.events[sample.event].role == Role::Wait && !sample.is_gap()
}

/// Which lock a thread waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lock {
    /// The process that has it.
    pub pid: u32,
    /// Its address there, or `None` for Python's global interpreter lock.
    pub address: Option<u64>,
}

/// The waits of a profile. They can be gathered a segment at a time.
#[derive(Clone, Debug, Default)]
pub struct WaitDigest {
    sites: Numbered<(WaitKind, WaitPlace)>,
    /// The names of threads, with their frames.
    wakers: Numbered<(String, Vec<Arc<str>>)>,
    threads: Vec<ThreadWaits>,
    /// By process and thread id, or by a name that stands for many.
    thread_numbers: FxHashMap<(u32, u32, String), usize>,
}

#[derive(Clone, Debug, Default)]
struct ThreadWaits {
    name: String,
    cpu_ns: u64,
    /// How often it has blocked.
    count: u64,
    /// Its time in long waits.
    long_ns: u64,
    /// By the number of the site.
    sites: FxHashMap<usize, SiteTotal>,
    last: Option<LastWait>,
    last_lock_wait: LockWait,
}

/// A thread's latest wait, which its next sample may continue.
#[derive(Clone, Debug)]
struct LastWait {
    site: usize,
    whole: Range<u64>,
    kept: Range<u64>,
}

#[derive(Clone, Debug, Default)]
struct SiteTotal {
    /// All the time, by which its thread is judged.
    all: u64,
    /// The time that a filter has kept. The rest of this is about that.
    kept: u64,
    /// The time and the number of the waits whose lock is known.
    locks: FxHashMap<Lock, (u64, u64)>,
    /// The time of those for a lock that has no address to wait on.
    without_address: u64,
    wakers: FxHashMap<WakerId, u64>,
}

/// Distinct values, each with a number.
#[derive(Clone, Debug)]
struct Numbered<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, usize>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: T) -> usize {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

impl WaitDigest {
    /// Adds the next segment, which must have each of its samples. `kept` gives the part of a wait that counts.
    /// Whether a thread is idle is judged by all that it did.
    pub(crate) fn add(
        &mut self,
        profile: &Profile,
        own: &OwnCode,
        mut kept: impl FnMut(&Sample) -> Option<Sample>,
    ) {
        if !has_waits(profile) {
            return;
        }
        let threads: Vec<_> = profile.threads.values().map(|thread| self.thread_number(thread)).collect();
        self.add_cpu_time(profile, &threads);
        let mut sites = Sites::new(profile, own);
        let (mut site_numbers, mut waker_numbers) = (FxHashMap::default(), FxHashMap::default());
        let mut ended = Vec::new();
        for sample in profile.samples.iter().filter(|sample| is_wait(profile, sample)) {
            let (wait, thread) = (sites.of(sample), threads[sample.thread.index()]);
            let site = *site_numbers
                .entry((sample.stack, wait.kind))
                .or_insert_with(|| self.sites.number((wait.kind, sites.place(sample.stack, wait.kind))));
            let so_far = self.threads[thread].add(sample, kept(sample), &wait, site);
            let Some(waker) = wait.waker else {
                self.threads[thread].last = Some(so_far);
                continue;
            };
            let Thread { name, tid, .. } = &profile.threads[waker.thread];
            let number = *waker_numbers.entry((waker.thread, waker.stack)).or_insert_with(|| {
                self.wakers.number((name.clone(), waker_frames(profile, own, waker.stack)))
            });
            ended.push(EndedWait {
                thread,
                site,
                lock: wait.lock,
                whole: so_far.whole,
                kept: so_far.kept,
                waker: (number, *tid),
                waker_thread: threads[waker.thread.index()],
            });
        }
        self.add_wakers(ended);
    }

    fn thread_number(&mut self, thread: &Thread) -> usize {
        let mut key = (thread.pid, thread.tid, String::new());
        if self.threads.len() >= MAX_THREADS && !self.thread_numbers.contains_key(&key) {
            key = (0, 0, thread.name.clone());
        }
        let number = *self.thread_numbers.entry(key).or_insert_with(|| {
            self.threads.push(ThreadWaits::default());
            self.threads.len() - 1
        });
        self.threads[number].name.clone_from(&thread.name);
        number
    }

    fn add_cpu_time(&mut self, profile: &Profile, threads: &[usize]) {
        let Some((id, event)) = profile.events.iter().find(|(_, event)| event.role == Role::Cpu) else {
            return;
        };
        let per_ns = if event.unit == Unit::Cycles { CYCLES_PER_NS } else { 1 };
        let mut add =
            |thread: ThreadId, weight: u64| self.threads[threads[thread.index()]].cpu_ns += weight / per_ns;
        for sample in profile.samples.iter().filter(|sample| sample.event == id) {
            add(sample.thread, sample.weight);
        }
        for gap in profile.gaps.iter().filter(|gap| gap.event == id) {
            add(gap.thread, gap.weight);
        }
    }
}

fn span(sample: &Sample) -> Range<u64> {
    sample.time..sample.time.saturating_add(sample.weight)
}

impl ThreadWaits {
    /// Adds a sample of a wait, and returns all of that wait so far.
    fn add(&mut self, sample: &Sample, kept: Option<Sample>, wait: &Wait, site: usize) -> LastWait {
        let goes_on =
            |last: &LastWait| last.site == site && last.whole.end.abs_diff(sample.time) < TIME_STEP_NS;
        let is_blocked = !matches!(wait.kind, WaitKind::Cpu | WaitKind::Stopped);
        let mut so_far = self.last.take().filter(goes_on).unwrap_or_else(|| {
            self.count += if is_blocked { u64::from(sample.count) } else { 0 };
            LastWait { site, whole: sample.time..sample.time, kept: 0..0 }
        });
        let earlier_ns = sample.time.saturating_sub(so_far.whole.start);
        so_far.whole.end = span(sample).end;
        if is_blocked && earlier_ns.saturating_add(sample.weight) >= LONG_WAIT_NS * u64::from(sample.count) {
            self.long_ns += sample.weight + if earlier_ns < LONG_WAIT_NS { earlier_ns } else { 0 };
        }

        let total = self.sites.entry(site).or_default();
        total.all += sample.weight;
        if let Some(kept) = kept.filter(|kept| kept.weight > 0) {
            so_far.kept =
                if so_far.kept.is_empty() { span(&kept) } else { so_far.kept.start..span(&kept).end };
            total.kept += kept.weight;
            total.without_address += if wait.has_no_address { kept.weight } else { 0 };
            if let Some(lock) = wait.lock {
                total.add_lock(lock, kept.weight);
            }
        }
        so_far
    }
}

impl SiteTotal {
    fn add_lock(&mut self, lock: Lock, weight: u64) {
        if self.locks.len() >= MAX_LOCKS {
            let mut locks: Vec<_> = self.locks.drain().collect();
            locks.sort_unstable_by_key(|&(lock, (weight, _))| (weight, lock));
            self.locks.extend(locks.split_off(MAX_LOCKS / 2));
        }
        let (time, count) = self.locks.entry(lock).or_default();
        (*time, *count) = (*time + weight, *count + 1);
    }
}
