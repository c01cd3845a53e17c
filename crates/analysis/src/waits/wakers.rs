//! Shares out the time of each wait among the threads that ended it.
//!
//! A lock that many wait for is passed from one waiter to the next, so nearly every wait is ended by a thread that held
//! it only for a moment. While that thread was itself waiting for the lock, the delay was its own waker's doing.

use super::{Lock, WaitDigest};
use calor_profile::WaitKind;
use std::ops::Range;

/// Where a wait would have more stretches than this, the short ones go to the thread that ended it.
const MAX_STRETCHES: usize = 32;

/// The number of a waker's name and stack, and its thread's id.
pub(super) type WakerId = (usize, u32);

/// A wait whose waker is known. Threads and sites are given by their numbers.
pub(super) struct EndedWait {
    pub thread: usize,
    pub site: usize,
    pub lock: Option<Lock>,
    pub whole: Range<u64>,
    /// The part that a filter has kept.
    pub kept: Range<u64>,
    pub waker: WakerId,
    pub waker_thread: usize,
}

/// A thread's latest wait for a lock.
#[derive(Clone, Debug, Default)]
pub(super) struct LockWait {
    lock: Option<Lock>,
    /// All of it, in order.
    stretches: Vec<(Range<u64>, WakerId)>,
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

impl WaitDigest {
    pub(super) fn add_wakers(&mut self, mut waits: Vec<EndedWait>) {
        waits.sort_by_key(|wait| wait.whole.end);
        for wait in waits {
            let is_for_lock = self.sites.values[wait.site].0 == WaitKind::Lock;
            let of_waker = &self.threads[wait.waker_thread].last_lock_wait;
            let inherited =
                if is_for_lock && of_waker.lock == wait.lock { &of_waker.stretches[..] } else { &[] };
            let stretches = divide(&wait, inherited);

            let thread = &mut self.threads[wait.thread];
            let wakers = &mut thread.sites.entry(wait.site).or_default().wakers;
            for (stretch, waker) in &stretches {
                let time = length(&common(stretch, &wait.kept));
                if time > 0 {
                    *wakers.entry(*waker).or_default() += time;
                }
            }
            if is_for_lock {
                thread.last_lock_wait = LockWait { lock: wait.lock, stretches };
            }
        }
    }
}

/// All of a wait in order: the parts of `inherited` that lie in it, and the rest for its own waker.
fn divide(wait: &EndedWait, inherited: &[(Range<u64>, WakerId)]) -> Vec<(Range<u64>, WakerId)> {
    let is_crowded = inherited.len() >= MAX_STRETCHES;
    let min_length = 1 + if is_crowded { length(&wait.whole) / MAX_STRETCHES as u64 } else { 0 };
    let (mut stretches, mut at) = (Vec::new(), wait.whole.start);
    let mut push = |stretch: Range<u64>, waker| match stretches.last_mut() {
        _ if stretch.is_empty() => {}
        Some((Range { end, .. }, last)) if *last == waker => *end = stretch.end,
        _ => stretches.push((stretch, waker)),
    };
    for (stretch, waker) in inherited {
        let part = common(stretch, &wait.whole);
        if length(&part) >= min_length {
            push(at..part.start, wait.waker);
            at = part.end;
            push(part, *waker);
        }
    }
    push(at..wait.whole.end, wait.waker);
    stretches
}
