//! Recognises the last stretch of libgcc's `_Unwind_Resume` and its like, in which their tables are false.
//!
//! To enter a handler, such a function writes the handler's registers over those that it has saved for its own caller,
//! and then leaves by an epilogue that moves the stack pointer to the handler's frame.

use crate::Analysis;
use crate::analysis::Returns;
use crate::instruction::{Effect, Flow};
use calor_unwind::Pc;
use rustc_hash::FxHashSet;

/// That stretch has fewer instructions.
const MAX_INSTRUCTIONS: usize = 200;
/// An empty function has no more before its return than a landing pad and a no-op.
const MAX_EMPTY_INSTRUCTIONS: usize = 3;

impl Analysis<'_> {
    /// Whether the function has no more work to call from `pc` on, and can leave with the stack pointer of another frame.
    /// The call that overwrites the registers is the last but one, before that of an empty function for debuggers.
    pub fn is_entering_handler(&mut self, pc: Pc) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![pc.address().0]);
        let mut leaves_to_other_frame = false;
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let instruction = self.instruction(address);
            leaves_to_other_frame |=
                instruction.effects.iter().flatten().any(|it| self.moves_sp_by_register(it));
            match instruction.flow {
                _ if seen.len() > MAX_INSTRUCTIONS => return false,
                Flow::Call(callee) if self.returns(callee) == Returns::Never => continue,
                Flow::Call(callee) if !callee.is_some_and(|callee| self.is_empty(callee)) => return false,
                Flow::Jump(target) | Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                    pending.push(target)
                }
                _ => {}
            }
            if instruction.flow.may_reach_next() {
                pending.push(instruction.end(address));
            }
        }
        leaves_to_other_frame
    }

    fn moves_sp_by_register(&self, effect: &Effect) -> bool {
        self.changes_stacks(effect)
            || matches!(*effect, Effect::Sum { to, .. } if u16::from(to) == self.arch.sp())
    }

    fn is_empty(&mut self, mut address: u64) -> bool {
        for _ in 0..=MAX_EMPTY_INSTRUCTIONS {
            let instruction = self.instruction(address);
            if !matches!(instruction.flow, Flow::Next | Flow::Padding) {
                return instruction.flow == Flow::Return;
            }
            address = instruction.end(address);
        }
        false
    }
}
