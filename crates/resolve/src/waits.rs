//! The time between a thread's leaving a CPU and its return.
//!
//! The kernel's switch records give the length of every wait. Its stack is a sample that comes just before
//! the wait or during it, and may not come at all.

use crate::BlockingCall;
use crate::module::{ModuleKey, ModuleOffset};
use calor_process::{Switch, Task};
use calor_profile::{NO_CPU, StackEnd};

/// A wait that is this old has had the time to get its stack.
const SETTLED_NS: u64 = 100_000_000;
/// A counter's interrupt can come just after the record of a switch. A later one shows that the thread runs.
const SWITCHING_NS: u64 = 1_000_000;
/// This much may be taken off any wait, for time that samples stand for as well.
const USUAL_OVERLAP_NS: u64 = 10_000;
/// The mean overlap is over about this many waits, and counts from a smaller number on.
const REMEMBERED_WAITS: u64 = 4096;
const MIN_WAITS: u64 = 32;

/// A stack from its root inwards.
#[derive(Clone)]
pub(crate) struct Stack {
    pub places: Vec<ModuleOffset>,
    pub end: StackEnd,
    pub cpu: u32,
}

/// The thread that ended a wait, and its stack from the root inwards.
pub(crate) struct WakerStack {
    pub task: Task,
    pub places: Vec<ModuleOffset>,
}

/// A wait, or the part of one that falls in a segment.
pub(crate) struct Piece {
    pub start: u64,
    pub length: u64,
    pub stack: Stack,
    pub call: Option<BlockingCall>,
    /// Only the last part has it.
    pub waker: Option<WakerStack>,
}

/// The time that both a thread's CPU time and its waits have.
///
/// The kernel starts the sampling clock before it writes the record of a switch in, and stops it after that of a
/// switch out. That is about 2 µs a switch, which adds up in a thread that runs for only a few at a time. A thread is
/// also charged for waking an idle CPU, which takes tens of microseconds in some virtual machines.
#[derive(Default)]
struct Overlap {
    running_since: Option<u64>,
    /// The time from each switch in to the next switch out, and what has been taken off the waits.
    outside_waits_ns: u64,
    sampled_ns: u64,
    /// What the scheduler has charged the thread beyond that time, less what has been taken off the waits.
    charged_ns: i64,
    /// The latest waits, and what has been taken off them.
    waits: u64,
    taken_ns: u64,
}

impl Overlap {
    /// How much to take off a wait of this length.
    fn take(&mut self, length: u64) -> u64 {
        let owed = self.sampled_ns.saturating_sub(self.outside_waits_ns).max(self.charged_ns.max(0) as u64);
        // It becomes known in lumps. Each wait gives little more than the mean, or a sleep would pay for many brief waits.
        let mean = self.taken_ns.saturating_add(owed) / self.waits.max(MIN_WAITS);
        let taken = owed.min(USUAL_OVERLAP_NS.max(mean + mean / 4)).min(length - length.div_ceil(8));
        (self.waits, self.taken_ns) = (self.waits + 1, self.taken_ns + taken);
        if self.waits > REMEMBERED_WAITS {
            (self.waits, self.taken_ns) = (self.waits / 2, self.taken_ns / 2);
        }
        self.outside_waits_ns += taken;
        self.charged_ns -= taken as i64;
        taken
    }
}

#[derive(Default)]
pub(crate) struct Waiting {
    /// Since when the wait has not been reported, and how it began.
    since: Option<(u64, Switch)>,
    stack: Option<Stack>,
    call: Option<BlockingCall>,
    waker: Option<WakerStack>,
    overlap: Overlap,
}

impl Waiting {
    /// Takes note of a sample of the CPU clock.
    pub fn sampled(&mut self, weight_ns: u64) {
        // Before the first switch, the time that it has run is not known.
        if self.overlap.running_since.is_some() || self.since.is_some() {
            self.overlap.sampled_ns = self.overlap.sampled_ns.saturating_add(weight_ns);
        }
    }

    /// Takes note of CPU time that the scheduler has charged during earlier waits.
    pub fn was_charged(&mut self, cpu_ns: u64) {
        self.overlap.charged_ns = self.overlap.charged_ns.saturating_add_unsigned(cpu_ns);
    }

    pub fn saw(&mut self, stack: Stack) {
        self.stack = Some(stack);
    }

    pub fn saw_call(&mut self, call: BlockingCall) {
        self.call = Some(call);
    }

    pub fn woken_by(&mut self, waker: WakerStack) {
        self.waker = Some(waker);
    }

    /// `sampled` says whether every switch was to come with a stack.
    pub fn switch(&mut self, time: u64, kind: Switch, sampled: bool) -> Option<Piece> {
        if kind == Switch::In {
            let mut ended = std::mem::take(self);
            self.overlap = Overlap { running_since: Some(time), ..ended.overlap };
            let piece = ended.until(time, sampled)?;
            let length = piece.length - self.overlap.take(piece.length);
            return Some(Piece { length, waker: ended.waker, ..piece });
        }
        if let Some(since) = self.overlap.running_since.take() {
            self.overlap.outside_waits_ns += time.saturating_sub(since);
        }
        (self.call, self.waker) = (None, None);
        // Two waits in a row: the return from the first was lost.
        if self.since.replace((time, kind)).is_some() {
            self.stack = None;
        }
        None
    }

    /// Whether a sample at `time` shows that the return from the wait was lost.
    pub fn is_contradicted_at(&self, time: u64) -> bool {
        self.since.is_some_and(|(since, _)| time.saturating_sub(since) > SWITCHING_NS)
    }

    /// The part up to `time` of a wait that goes on.
    pub fn so_far(&mut self, time: u64, sampled: bool) -> Option<Piece> {
        let (since, _) = self.since?;
        if self.stack.is_none() && time.saturating_sub(since) <= SETTLED_NS {
            return None;
        }
        self.until(time, sampled)
    }

    fn until(&mut self, time: u64, sampled: bool) -> Option<Piece> {
        let (start, kind) = self.since.filter(|&(since, _)| since < time)?;
        self.since = Some((time, kind));
        let end = match kind {
            Switch::Preempted if sampled => StackEnd::Pressure,
            Switch::Preempted => StackEnd::HiddenRegister,
            _ => StackEnd::BriefWait,
        };
        let cut = || Stack { places: vec![ModuleOffset::only(ModuleKey::CUT)], end, cpu: NO_CPU };
        let mut stack = self.stack.clone().unwrap_or_else(cut);
        if kind == Switch::Preempted {
            stack.places.push(ModuleOffset::only(ModuleKey::PREEMPTED));
        } else if stack.places.last().is_none_or(|leaf| leaf.module == ModuleKey::CUT) {
            stack.places.push(ModuleOffset::only(ModuleKey::WAITING));
        }
        Some(Piece { start, length: time - start, stack, call: self.call, waker: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(piece: Option<Piece>) -> Option<(u64, u64, StackEnd)> {
        piece.map(|piece| (piece.start, piece.length, piece.stack.end))
    }

    #[test]
    fn the_pieces_of_a_wait_add_up_and_its_stack_does_not_outlive_it() {
        let mut waiting = Waiting::default();
        assert_eq!(span(waiting.switch(5, Switch::In, false)), None);
        waiting.switch(10, Switch::Blocked, false);
        assert_eq!(span(waiting.so_far(20, false)), None);
        waiting.saw(Stack { places: vec![ModuleOffset::only(ModuleKey(9))], end: StackEnd::Root, cpu: 0 });
        assert_eq!(span(waiting.so_far(30, false)), Some((10, 20, StackEnd::Root)));
        assert_eq!(span(waiting.switch(45, Switch::In, false)), Some((30, 15, StackEnd::Root)));
        waiting.switch(50, Switch::Blocked, false);
        assert_eq!(span(waiting.switch(52, Switch::In, false)), Some((50, 2, StackEnd::BriefWait)));
    }

    #[test]
    fn each_piece_has_the_call_and_the_last_has_the_waker_and_the_next_wait_neither() {
        let (mut waiting, task) = (Waiting::default(), Task { pid: 1, tid: 2 });
        let call = BlockingCall { kind: calor_profile::WaitKind::Lock, address: Some(64) };
        let causes = |piece: Option<Piece>| piece.map(|it| (it.call, it.waker.map(|waker| waker.task)));
        waiting.switch(10, Switch::Blocked, false);
        waiting.saw_call(call);
        waiting.woken_by(WakerStack { task, places: Vec::new() });
        assert_eq!(causes(waiting.so_far(2 * SETTLED_NS, false)), Some((Some(call), None)));
        assert_eq!(causes(waiting.switch(3 * SETTLED_NS, Switch::In, false)), Some((Some(call), Some(task))));
        waiting.woken_by(WakerStack { task, places: Vec::new() });
        waiting.switch(4 * SETTLED_NS, Switch::Blocked, false);
        assert_eq!(causes(waiting.switch(5 * SETTLED_NS, Switch::In, false)), Some((None, None)));
    }

    /// The lengths of waits of 100 µs, between turns of 8 µs. Every tenth turn has a sample of `weight_ns`.
    fn lengths_between_turns(weight_ns: u64) -> Vec<u64> {
        let mut waiting = Waiting::default();
        waiting.switch(0, Switch::In, true);
        let mut lengths = Vec::new();
        for turn in 0..105 {
            if turn % 10 == 9 {
                waiting.sampled(weight_ns);
            }
            waiting.switch(turn * 108_000 + 8_000, Switch::Blocked, true);
            lengths.push(waiting.switch((turn + 1) * 108_000, Switch::In, true).unwrap().length);
        }
        lengths
    }

    #[test]
    fn time_that_samples_stand_for_is_not_waited_as_well() {
        assert_eq!(lengths_between_turns(80_000), [100_000; 105]);
        let lengths = lengths_between_turns(100_000);
        // The last sample stands for the time up to the end of the hundredth turn.
        let unwaited_ns = 105 * 108_000 - lengths.iter().sum::<u64>();
        assert!((1_000_000..=1_040_000).contains(&unwaited_ns), "{unwaited_ns}");
        assert_eq!(lengths.iter().min(), Some(&90_000));
    }

    #[test]
    fn time_that_the_scheduler_has_charged_is_taken_off_the_next_waits() {
        let mut waiting = Waiting::default();
        waiting.was_charged(25_000);
        let lengths = [0, 1, 2, 3].map(|turn| {
            waiting.switch(turn * 200_000, Switch::Blocked, true);
            waiting.switch(turn * 200_000 + 100_000, Switch::In, true).unwrap().length
        });
        assert_eq!(lengths, [90_000, 90_000, 95_000, 100_000]);
    }

    #[test]
    fn brief_waits_pay_for_their_own_slow_wakings_and_a_sleep_does_not() {
        let (mut waiting, mut time) = (Waiting::default(), 0);
        let mut wait = |waiting: &mut Waiting, length| {
            waiting.switch(time, Switch::Blocked, true);
            time += length;
            length - waiting.switch(time, Switch::In, true).unwrap().length
        };
        let (mut off_brief_waits, mut off_last_sleep) = (0, 0);
        for _ in 0..50 {
            off_brief_waits += (0..200).map(|_| wait(&mut waiting, 30_000)).sum::<u64>();
            waiting.was_charged(200 * 20_000);
            off_last_sleep = wait(&mut waiting, 300_000);
        }
        // The last round's charge comes after its waits.
        assert!(off_brief_waits > 48 * 200 * 20_000, "{off_brief_waits}");
        assert!(off_last_sleep < 30_000, "{off_last_sleep}");
    }

    #[test]
    fn a_wait_whose_end_was_lost_is_not_stretched() {
        let mut waiting = Waiting::default();
        waiting.switch(10, Switch::Blocked, false);
        waiting.switch(500, Switch::Blocked, false);
        assert_eq!(span(waiting.switch(510, Switch::In, false)), Some((500, 10, StackEnd::BriefWait)));
    }
}
