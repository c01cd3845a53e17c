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

use crate::walk::{Link, MAX_FRAMES};
use calor_profile::StackEnd;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// The size of the copy that is enough for steady stacks.
pub const SHORT_COPY: usize = 8 << 10;
/// A lone witness further than this from the sample is not asked.
const MAX_DISTANCE_NS: u64 = 100_000_000;
/// Changes are counted over about this many looks at a function's callers.
const WINDOW: f32 = 400.0;
/// A share of changes, and so of likely errors, of 1% is too many.
const TOO_MANY: f32 = WINDOW / 100.0;
/// A change is hasty if it comes within this many looks of the one before.
const HASTY_LOOKS: u32 = 3;
/// What is remembered about a thread is dropped when it has grown to this many entries.
const MAX_REMEMBERED: usize = 4096;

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

#[derive(Clone, Copy)]
struct Seen<'a> {
    callers: &'a [Link],
    time: u64,
}

/// A hash of some callers, from the inside out.
fn path_of(callers: &[Link]) -> u64 {
    callers.first().map_or(0, |link| link.path)
}

/// Fills in the paths of the first `inner` links, from those of the rest.
fn hash_paths(links: &mut [Link], inner: usize) {
    let mut path = path_of(&links[inner..]);
    for link in links[..inner].iter_mut().rev() {
        path = FxBuildHasher.hash_one((path, link.place));
        link.path = path;
    }
}

/// How often the callers of anchors at one place have changed.
#[derive(Default)]
struct Churn {
    changes: f32,
    hasty_changes: f32,
    last_look: u64,
    last_change: u64,
    looks_since_change: u32,
    /// The last two intervals between changes.
    stays: [u64; 2],
}

impl Churn {
    /// Counts a look at `time`. `other_at` is when different callers were last seen under the same anchor.
    fn look(&mut self, time: u64, other_at: Option<u64>) {
        if time > self.last_look {
            self.last_look = time;
            self.looks_since_change = self.looks_since_change.saturating_add(1);
            self.changes *= 1.0 - 1.0 / WINDOW;
            self.hasty_changes *= 1.0 - 1.0 / WINDOW;
        }
        // A sighting from before the last change shows only that change again.
        if other_at.is_some_and(|other| other >= self.last_change) && time > self.last_change {
            self.changes += 1.0;
            self.hasty_changes += f32::from(self.looks_since_change <= HASTY_LOOKS);
            self.stays = [time - self.last_change, self.stays[0]];
            (self.last_change, self.looks_since_change) = (time, 0);
        }
    }

    fn trusts_one(&self, distance: u64) -> bool {
        self.changes < TOO_MANY && distance <= MAX_DISTANCE_NS && distance <= self.usual_stay() / 16
    }

    fn trusts_two(&self, apart: u64) -> bool {
        self.hasty_changes < TOO_MANY && apart < self.usual_stay()
    }

    fn usual_stay(&self) -> u64 {
        let since = self.last_look - self.last_change;
        if self.last_change == 0 { u64::MAX } else { self.stays[0].max(self.stays[1]).max(since) }
    }
}

/// What has been seen above a thread's anchors.
#[derive(Default)]
struct History {
    /// By anchor, a hash of the callers that it was last seen under, and when.
    sightings: FxHashMap<(u64, u64), (u64, u64)>,
    /// By the anchor's function.
    churn: FxHashMap<u64, Churn>,
}

/// Callers that can be trusted, and whether two witnesses saw them.
type Verdict<'a> = Result<(Seen<'a>, bool), StackEnd>;

impl History {
    /// Weighs what was seen before and after a sample at `time`.
    fn weigh<'a>(
        &mut self,
        anchor: (u64, u64),
        function: u64,
        time: u64,
        [before, after]: [Option<Seen<'a>>; 2],
    ) -> Verdict<'a> {
        if self.sightings.len().max(self.churn.len()) >= MAX_REMEMBERED {
            self.sightings.clear();
            self.churn.retain(|_, churn| churn.changes >= 0.5);
        }
        let latest = after.or(before).ok_or(StackEnd::CopyEnded)?;
        let hash = path_of(latest.callers);
        let contradiction = before.filter(|before| path_of(before.callers) != hash).map(|seen| seen.time);
        let sighting = self.sightings.insert(anchor, (hash, latest.time));
        let other_at = sighting.filter(|&(other, _)| other != hash).map(|(_, time)| time);
        let churn = self.churn.entry(function).or_default();
        churn.look(latest.time, contradiction.max(other_at));

        let nearest = [before, after].into_iter().flatten().map(|seen| seen.time.abs_diff(time)).min();
        let by_two =
            before.zip(after).is_some_and(|(before, after)| churn.trusts_two(after.time - before.time));
        match contradiction {
            None if by_two || nearest.is_some_and(|distance| churn.trusts_one(distance)) => {
                Ok((latest, by_two))
            }
            None if churn.last_change == 0 => Err(StackEnd::CopyEnded),
            _ => Err(StackEnd::OuterChanging),
        }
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
                *if links[2] == link(caller_at(time)) { &mut right } else { &mut wrong } += 1;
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
