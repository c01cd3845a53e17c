//! The waits of all threads in groups: one for each place and kind, or for each lock.

use super::{Lock, SiteTotal, ThreadWaits, WaitDigest, WaitPlace};
use crate::units::share;
use calor_profile::WaitKind;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A place waits for one lock if that has this share of the waits whose lock is known.
const ONE_LOCK_SHARE: f64 = 0.9;
/// The locks that are known speak for a place if they are this many, or have half of its time.
const ENOUGH_KNOWN_LOCKS: u64 = 5;

/// Why a profile's threads waited.
#[derive(Clone, Debug, Default)]
pub struct WaitReport {
    /// The waits of the threads that had work to do, the longest first.
    pub waits: Vec<WaitGroup>,
    /// Those of the threads that were merely idle.
    pub idle: Vec<WaitGroup>,
    /// How many such threads there are.
    pub idle_threads: usize,
}

/// Waits of one kind, at one place or for one lock.
#[derive(Clone, Debug)]
pub struct WaitGroup {
    /// What they were for.
    pub kind: WaitKind,
    /// Their time.
    pub weight: u64,
    /// The places with their times, the longest first. Only a lock has several.
    pub places: Vec<(WaitPlace, u64)>,
    /// What is known of the lock.
    pub lock: LockUse,
    /// The names of the threads that waited, each with how many have it, the most frequent first.
    pub threads: Vec<(String, usize)>,
    /// Who ended the waits, by falling time.
    pub wakers: Vec<WakerTotal>,
}

/// Which locks a group of waits was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockUse {
    /// It is not known, or they were for something else.
    Unknown,
    /// Nearly all were for this one.
    One(Lock),
    /// They were for at least this many.
    Several(usize),
}

/// Threads of one name that ended waits from one stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WakerTotal {
    /// The name of the threads.
    pub thread: String,
    /// The thread's id, if it was only one.
    pub tid: Option<u32>,
    /// The inner part of the stack, from the inside out, as people read it.
    pub frames: Vec<Arc<str>>,
    /// The time of the waits that it ended.
    pub weight: u64,
}

/// What makes waits one group.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupKey {
    Site(usize),
    Lock(Lock),
}

/// One thread's waits at one site.
struct Part<'a> {
    thread: usize,
    site: usize,
    total: &'a SiteTotal,
}

impl WaitDigest {
    /// The groups of all that has been added.
    pub fn report(&self) -> WaitReport {
        let is_idle = self.idle_threads();
        let (mut waits, mut idle) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut idle_threads = BTreeSet::new();
        for (thread, ThreadWaits { sites, .. }) in self.threads.iter().enumerate() {
            for (&site, total) in sites.iter().filter(|(_, total)| total.kept > 0) {
                idle_threads.extend(is_idle[thread].then_some(thread));
                let by_site = if is_idle[thread] { &mut idle } else { &mut waits };
                by_site.entry(site).or_default().push(Part { thread, site, total });
            }
        }
        WaitReport { waits: self.groups(waits), idle: self.groups(idle), idle_threads: idle_threads.len() }
    }

    fn groups(&self, by_site: BTreeMap<usize, Vec<Part<'_>>>) -> Vec<WaitGroup> {
        let mut by_key = BTreeMap::new();
        for (site, parts) in by_site {
            let lock = lock_use(&parts);
            let key = if let LockUse::One(lock) = lock { GroupKey::Lock(lock) } else { GroupKey::Site(site) };
            by_key.entry(key).or_insert((lock, Vec::new())).1.extend(parts);
        }
        let mut groups: Vec<_> = by_key.into_values().map(|(lock, parts)| self.group(lock, &parts)).collect();
        groups.sort_by_key(|group| Reverse(group.weight));
        groups
    }

    fn group(&self, lock: LockUse, parts: &[Part<'_>]) -> WaitGroup {
        let (mut places, mut wakers) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
        let mut threads = BTreeMap::<_, BTreeSet<_>>::new();
        for &Part { thread, site, total } in parts {
            *places.entry(&self.sites.values[site].1).or_default() += total.kept;
            threads.entry(&self.threads[thread].name).or_default().insert(thread);
            for (&(number, tid), &weight) in &total.wakers {
                let waker = wakers.entry(number).or_insert_with(|| {
                    let (thread, frames) = self.wakers.values[number].clone();
                    WakerTotal { thread, tid: Some(tid), frames, weight: 0 }
                });
                waker.tid = waker.tid.filter(|&only| only == tid);
                waker.weight += weight;
            }
        }
        let mut group = WaitGroup {
            kind: self.sites.values[parts[0].site].0,
            weight: places.values().sum(),
            places: places.into_iter().map(|(place, weight)| (place.clone(), weight)).collect(),
            lock,
            threads: threads.into_iter().map(|(name, all)| (name.clone(), all.len())).collect(),
            wakers: wakers.into_values().collect(),
        };
        group.places.sort_by_key(|&(_, weight)| Reverse(weight));
        group.threads.sort_by_key(|&(_, count)| Reverse(count));
        group.wakers.sort_by_key(|waker| Reverse(waker.weight));
        group
    }
}

fn lock_use(parts: &[Part<'_>]) -> LockUse {
    let (mut locks, mut known_count) = (BTreeMap::<Lock, u64>::new(), 0);
    for (&lock, &(weight, count)) in parts.iter().flat_map(|part| &part.total.locks) {
        *locks.entry(lock).or_default() += weight;
        known_count += count;
    }
    let (known, all): (u64, u64) = (locks.values().sum(), parts.iter().map(|part| part.total.kept).sum());
    let Some((&heaviest, &weight)) = locks.iter().max_by_key(|&(_, weight)| weight) else {
        return LockUse::Unknown;
    };
    // PostgreSQL's wait for a row has no address, and on its way takes brief locks that have.
    if parts.iter().map(|part| part.total.without_address).sum::<u64>() > known {
        LockUse::Unknown
    } else if share(weight, known) < ONE_LOCK_SHARE {
        LockUse::Several(locks.len())
    } else if known_count >= ENOUGH_KNOWN_LOCKS || known >= all / 2 {
        LockUse::One(heaviest)
    } else {
        LockUse::Unknown
    }
}
