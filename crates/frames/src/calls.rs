//! What a call can do: whether it returns, and which code it can lead to.

use crate::analysis::{Analysis, Reach, Returns};
use crate::instruction::{Effect, Flow};
use calor_unwind::LinkAddress;
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::sync::Arc;

/// How many instructions of a function are searched for a return, and how deep its calls are followed.
const MAX_RETURN_SEARCH: usize = 2000;
const MAX_RETURN_DEPTH: usize = 8;
/// A function with more instructions than this counts as leading anywhere.
const MAX_REACH_SEARCH: usize = 20_000;

impl Analysis<'_> {
    pub(crate) fn returns(&mut self, callee: Option<u64>) -> Returns {
        callee.map_or(Returns::Perhaps, |callee| self.returns_within(callee, MAX_RETURN_DEPTH))
    }

    fn returns_within(&mut self, callee: u64, depth: usize) -> Returns {
        if let Some(known) = self.known.returns.get(callee) {
            return known;
        }
        if depth == 0 {
            return Returns::Perhaps;
        }
        // This is the answer for a recursive call.
        self.known.returns.insert(callee, Returns::Perhaps);
        let returns = self.search_for_return(callee, depth - 1);
        self.known.returns.insert(callee, returns);
        returns
    }

    /// Paths without calls are tried first, so most callees' callees are never looked at.
    fn search_for_return(&mut self, entry: u64, depth: usize) -> Returns {
        let mut seen = FxHashSet::default();
        let mut pending = VecDeque::from([(entry, Returns::Surely, None)]);
        while let Some((address, mut verdict, after_call)) = pending.pop_front() {
            if let Some(callee) = after_call {
                verdict = verdict.min(self.returns_within(callee, depth));
            }
            if verdict == Returns::Never || !seen.insert(address) {
                continue;
            }
            if seen.len() > MAX_RETURN_SEARCH || self.text.split_at(address).is_none() {
                return Returns::Perhaps;
            }
            let instruction = self.instruction(address);
            let next = instruction.end(address);
            if let Some(Effect::Store { from: Some(register), .. }) = instruction.effects[0]
                && self.arch.preserved().contains(&register.into())
            {
                verdict = Returns::Perhaps;
            }
            // Whoever changes stacks can be resumed from elsewhere, as Go's `mcall` is.
            if instruction.effects.iter().flatten().any(|effect| self.changes_stacks(effect)) {
                return Returns::Perhaps;
            }
            match instruction.flow {
                Flow::Return => return verdict,
                Flow::TailCall if self.symbols.never_returns(LinkAddress(address)) => {}
                Flow::TailCall | Flow::IndirectJump => return Returns::Perhaps,
                Flow::Trap => {}
                Flow::Jump(target) => pending.push_front((target, verdict, None)),
                Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                    pending.push_front((target, verdict, None));
                    pending.push_front((next, verdict, None));
                }
                Flow::Call(None) => pending.push_back((next, Returns::Perhaps, None)),
                Flow::Call(callee) => pending.push_back((next, verdict, callee)),
                Flow::Next | Flow::Padding | Flow::SystemCall => pending.push_front((next, verdict, None)),
            }
        }
        Returns::Never
    }

    pub(crate) fn changes_stacks(&self, effect: &Effect) -> bool {
        let (sp, fp) = (self.arch.sp() as u8, self.arch.fp() as u8);
        match *effect {
            Effect::Load { to, base, .. } => to == sp && base != sp && base != fp,
            Effect::Offset { to, from, .. } => to == sp && from != sp && from != fp,
            _ => false,
        }
    }

    /// False if the call before `return_address` cannot be the one whose frame is running the code at
    /// `address`. `None` stands for code outside this text.
    pub fn may_lead_to(&mut self, return_address: LinkAddress, address: Option<LinkAddress>) -> bool {
        let Some(callee) = self.direct_callee(return_address.0) else { return true };
        let reach = self.known.reaches.get(callee).unwrap_or_else(|| {
            let reach = Arc::new(self.reach(callee));
            self.known.reaches.insert(callee, reach.clone());
            reach
        });
        match (&*reach, address) {
            (Reach::Anywhere, _) => true,
            (Reach::Only(_), None) => false,
            (Reach::Only(ranges), Some(LinkAddress(address))) => {
                let after = ranges.partition_point(|range| range.start <= address);
                ranges[..after].last().is_some_and(|range| range.contains(&address))
            }
        }
    }

    fn reach(&mut self, entry: u64) -> Reach {
        let (mut seen, mut pending, mut pieces) = (FxHashSet::default(), vec![entry], Vec::new());
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            if seen.len() > MAX_REACH_SEARCH || self.text.split_at(address).is_none() {
                return Reach::Anywhere;
            }
            let instruction = self.instruction(address);
            let next = instruction.end(address);
            pieces.push(address..next);
            match instruction.flow {
                Flow::TailCall | Flow::IndirectJump => return Reach::Anywhere,
                Flow::Call(callee) if self.returns(callee) == Returns::Never => continue,
                Flow::Jump(target) | Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                    pending.push(target);
                }
                _ => {}
            }
            if instruction.flow.may_reach_next() {
                pending.push(next);
            }
        }
        pieces.sort_unstable_by_key(|piece| piece.start);
        pieces.dedup_by(|piece, earlier| {
            let touches = piece.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(piece.end);
            }
            touches
        });
        pieces.shrink_to_fit();
        Reach::Only(pieces)
    }
}
