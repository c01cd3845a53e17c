//! The time between a thread's leaving a CPU and its return.
//!
//! The kernel's switch records give the length of every wait. Its stack is a sample that comes just before
//! the wait or during it, and may not come at all.

use crate::module::{ModuleKey, ModuleOffset};
use calor_process::Switch;
use calor_profile::{NO_CPU, StackEnd};

/// A wait that is this old has had the time to get its stack.
const SETTLED_NS: u64 = 100_000_000;
/// A counter's interrupt can come just after the record of a switch. A later one shows that the thread runs.
const SWITCHING_NS: u64 = 1_000_000;

/// A stack from its root inwards.
#[derive(Clone)]
pub(crate) struct Stack {
    pub places: Vec<ModuleOffset>,
    pub end: StackEnd,
    pub cpu: u32,
}

/// A wait, or the part of one that falls in a segment.
pub(crate) struct Piece {
    pub start: u64,
    pub length: u64,
    pub stack: Stack,
}

#[derive(Default)]
pub(crate) struct Waiting {
    /// Since when the wait has not been reported, and how it began.
    since: Option<(u64, Switch)>,
    stack: Option<Stack>,
}

impl Waiting {
    pub fn saw(&mut self, stack: Stack) {
        self.stack = Some(stack);
    }

    /// `sampled` says whether every switch was to come with a stack.
    pub fn switch(&mut self, time: u64, kind: Switch, sampled: bool) -> Option<Piece> {
        if kind == Switch::In {
            return std::mem::take(self).until(time, sampled);
        }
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
        Some(Piece { start, length: time - start, stack })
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
    fn a_wait_whose_end_was_lost_is_not_stretched() {
        let mut waiting = Waiting::default();
        waiting.switch(10, Switch::Blocked, false);
        waiting.switch(500, Switch::Blocked, false);
        assert_eq!(span(waiting.switch(510, Switch::In, false)), Some((500, 10, StackEnd::BriefWait)));
    }
}
