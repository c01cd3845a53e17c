//! Completes stacks that are deeper than the kernel's copy.
//!
//! The kernel copies at most 64 KB, and stops early at a page that was never touched. The outermost
//! frame that the copy reveals is the *anchor*. Its callers have to come from another moment:
//!
//! ```text
//!             before            the sample           after
//!         (last whole stack)                    (live memory, read now)
//!              main                 ?                 main
//!              parse                ?                 parse
//!              expr ◀── anchor ──▶ expr ◀── anchor ─▶ expr
//!              term                term               ...
//! ```
//!
//! One witness is enough if it has the anchor at the same address, with the same return address and saved
//! registers. If it only has the same function there, it takes two. Two that disagree give a cut stack.
//! So does any witness for a function whose callers have lately been seen to change often, because then
//! even two that agree may have missed a change and its reversal.

use crate::trust::{History, MAX_DISTANCE_NS, Seen, path_of};
use crate::walk::{Link, MAX_FRAMES};
use calor_profile::StackEnd;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// The size of the copy that is enough for steady stacks.
pub const SHORT_COPY: usize = 8 << 10;

/// Frames from the inside out to the root, and when the outer ones were seen.
#[derive(Default)]
struct Witness {
    links: Vec<Link>,
    time: u64,
}

/// How closely a witness's frame must resemble the anchor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Likeness {
    /// The same call, as far as the stack shows.
    Call,
    /// The same function at the same address, which may have gone on to other calls.
    Function,
}

impl Likeness {
    fn key(self, link: &Link) -> (u64, u64) {
        (link.position, if self == Self::Call { link.fingerprint } else { 0 })
    }
}

impl Witness {
    fn callers_of(&self, anchor: Link, likeness: Likeness) -> Option<Seen<'_>> {
        let at = self.links.iter().position(|link| likeness.key(link) == likeness.key(&anchor))?;
        Some(Seen { callers: &self.links[at + 1..], time: self.time })
    }
}

/// Fills in the paths of the first `inner` links, from those of the rest.
fn hash_paths(links: &mut [Link], inner: usize) {
    let mut path = path_of(&links[inner..]);
    for link in links[..inner].iter_mut().rev() {
        path = FxBuildHasher.hash_one((path, link.place));
        link.path = path;
    }
}

/// What is known of one thread's outer frames.
#[derive(Default)]
pub(crate) struct Joiner {
    /// The last whole stack, joined or not.
    recent: Witness,
    /// The last read of live memory, and the last witness from before that.
    live: Witness,
    earlier: Witness,
    /// One for each [`Likeness`].
    histories: [History; 2],
    /// A read that ends at the limit of depth takes longer than a period, and is not tried again so soon.
    too_deep_until: u64,
}

impl Joiner {
    /// Remembers a whole stack, whose outer frames were seen at `time`. True if it is *steady*: whatever
    /// lies beyond a short copy is the same as in the last one.
    pub fn saw_whole(&mut self, links: &mut [Link], time: u64) -> bool {
        hash_paths(links, links.len());
        self.remember(links, time)
    }

    /// The stack pointers of the last whole stack's frames, from the inside out.
    pub fn recent_frames(&self) -> impl Iterator<Item = u64> {
        self.recent.links.iter().map(|link| link.sp)
    }

    fn remember(&mut self, links: &[Link], time: u64) -> bool {
        let reach =
            links.iter().take_while(|link| link.sp.wrapping_sub(links[0].sp) <= SHORT_COPY as u64).count();
        let as_before = || {
            self.recent
                .callers_of(links[reach - 1], Likeness::Function)
                .is_some_and(|seen| path_of(seen.callers) == path_of(&links[reach..]))
        };
        let steady = reach == links.len() || as_before();
        links.clone_into(&mut self.recent.links);
        self.recent.time = time;
        steady
    }

    /// Appends the callers of the last of `links`, a sample taken at `time`. Returns their number, and
    /// whether it had two witnesses and a short copy was enough for it, or would have been.
    ///
    /// `function` identifies the anchor's function. `read_live` gives the anchor and its callers as they
    /// are now, with the time. It is given the stacks seen before, and is called only if no read since the
    /// sample has the anchor.
    pub fn join(
        &mut self,
        links: &mut Vec<Link>,
        time: u64,
        function: u64,
        read_live: impl FnOnce([&[Link]; 2]) -> Result<(Vec<Link>, u64), StackEnd>,
    ) -> Result<(usize, bool), StackEnd> {
        let anchor = *links.last().ok_or(StackEnd::CopyEnded)?;
        if self.live.time <= time && !self.live.links.is_empty() {
            self.earlier = std::mem::take(&mut self.live);
        }
        // The last whole stack goes deeper than a read does, and is about to be replaced.
        if (self.earlier.time..=time).contains(&self.recent.time)
            && self.recent.callers_of(anchor, Likeness::Function).is_some()
        {
            self.earlier.links.clone_from(&self.recent.links);
            self.earlier.time = self.recent.time;
        }
        if self.live.callers_of(anchor, Likeness::Function).is_none() && time >= self.too_deep_until {
            match read_live([&self.earlier.links, &self.recent.links]) {
                Ok((mut links, time)) => {
                    let count = links.len();
                    hash_paths(&mut links, count);
                    self.live = Witness { links, time };
                }
                Err(StackEnd::TooDeep) => self.too_deep_until = time + MAX_DISTANCE_NS,
                Err(_) => {}
            }
        }

        let [close, loose] = [Likeness::Call, Likeness::Function].map(|likeness| {
            let recent = self.recent.callers_of(anchor, likeness);
            let past = [recent, self.earlier.callers_of(anchor, likeness)].into_iter().flatten();
            let before = past.filter(|seen| seen.time <= time).max_by_key(|seen| seen.time);
            let after = self.live.callers_of(anchor, likeness).or(recent.filter(|seen| seen.time > time));
            self.histories[likeness as usize].weigh(likeness.key(&anchor), function, time, [before, after])
        });
        let (seen, by_two) = match (close, loose) {
            (Ok((close, by_two)), Ok((loose, true))) => {
                (close, by_two || path_of(loose.callers) == path_of(close.callers))
            }
            (Err(StackEnd::CopyEnded), Ok((loose, true))) => (loose, true),
            (Err(_), _) if time < self.too_deep_until => return Err(StackEnd::TooDeep),
            _ => close?,
        };
        if seen.callers.len() > MAX_FRAMES {
            return Err(StackEnd::TooDeep);
        }
        links.extend_from_slice(seen.callers);
        let (joined, seen_at) = (seen.callers.len(), seen.time);
        let inner = links.len() - joined;
        hash_paths(links, inner);
        let was_short = anchor.sp.wrapping_sub(links[0].sp) <= SHORT_COPY as u64;
        Ok((joined, (self.remember(links, seen_at) || was_short) && by_two))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::{CodeId, Place};

    const MS: u64 = 1_000_000;

    fn link(name: u64) -> Link {
        Link {
            place: Place { code: CodeId(9), offset: name },
            position: name,
            fingerprint: 0,
            sp: 0,
            path: 0,
        }
    }

    /// Samples for 5 s at 4000 Hz, and reads live memory every 0.5 to 1.5 ms. Returns the shares of
    /// right and of wrong stacks.
    fn simulate(caller_at: impl Fn(u64) -> u64) -> (f64, f64) {
        let (mut joiner, mut right, mut wrong) = (Joiner::default(), 0, 0);
        let (mut read_at, mut random) = (0, 1u64);
        for time in (1..=20_000).map(|n| n * MS / 4 + 17) {
            while read_at <= time {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                read_at += MS / 2 + (random >> 33) % MS;
            }
            let mut links = vec![link(1), link(2)];
            let live = |_: [&[Link]; 2]| Ok((vec![link(2), link(caller_at(read_at)), link(3)], read_at));
            if joiner.join(&mut links, time, 2, live).is_ok() {
                *if links[2].place.offset == caller_at(time) { &mut right } else { &mut wrong } += 1;
            }
        }
        (f64::from(right) / 20_000.0, f64::from(wrong) / 20_000.0)
    }

    #[test]
    fn steady_callers_are_always_joined() {
        assert_eq!(simulate(|_| 10), (1.0, 0.0));
    }

    #[test]
    fn callers_that_take_turns_are_cut_rather_than_guessed_at_any_pace() {
        for turn_us in [100, 250, 333, 500, 700, 1000, 1300, 2000, 3000, 5000, 10_000, 30_000, 100_000] {
            let (right, wrong) = simulate(|time| 10 + time / (turn_us * 1000) % 2);
            assert!(wrong < 0.005, "{wrong} wrong with turns of {turn_us} µs");
            assert!(turn_us < 30_000 || right > 0.95, "{right} right with turns of {turn_us} µs");
        }
    }

    #[test]
    fn without_live_memory_an_earlier_whole_stack_serves_only_for_a_while() {
        let mut joiner = Joiner::default();
        joiner.saw_whole(&mut [link(2), link(3)], MS);
        let mut join_at =
            |time| joiner.join(&mut vec![link(1), link(2)], time, 2, |_| Err(StackEnd::CopyEnded));
        assert_eq!(join_at(2 * MS), Ok((1, false)));
        assert_eq!(join_at(90 * MS), Ok((1, false)));
        assert_eq!(join_at(110 * MS), Err(StackEnd::CopyEnded));
    }
}
