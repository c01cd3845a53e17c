//! Lists the conditional branches of a piece of generated code.

use crate::instruction::Flow;
use crate::{aarch64, x86_64};
use calor_unwind::Arch;
use iced_x86::InstructionInfoFactory;

/// A conditional branch. Its addresses count from the start of the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Where the instruction begins.
    pub start: u64,
    /// Where the next one does.
    pub end: u64,
    /// Where it goes if it is taken.
    pub target: u64,
    /// Where the run of instructions begins that it is a part of. A run ends where execution cannot go on
    /// forwards in the code, as at a return or at the end of a loop.
    pub run: u64,
}

/// Decodes `code` from its start to its end.
pub fn branches(arch: Arch, code: &[u8]) -> Vec<Branch> {
    let (mut found, mut info) = (Vec::new(), InstructionInfoFactory::new());
    let (mut start, mut run) = (0, 0);
    while let Some(rest @ [_, ..]) = code.get(start as usize..) {
        let instruction = match arch {
            Arch::X86_64 => x86_64::decode(rest, start, &mut info),
            Arch::Aarch64 => aarch64::decode(rest, start),
        };
        let end = instruction.end(start);
        match instruction.flow {
            Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                found.push(Branch { start, end, target, run })
            }
            Flow::Jump(target) if (end..code.len() as u64).contains(&target) => {}
            flow if !flow.may_reach_next() => run = end,
            _ => {}
        }
        start = end;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_ends_a_run() {
        // jo +1; ret; nop; jne -3
        let found = branches(Arch::X86_64, &[0x70, 0x01, 0xc3, 0x90, 0x75, 0xfd]);
        let expected =
            [Branch { start: 0, end: 2, target: 3, run: 0 }, Branch { start: 4, end: 6, target: 3, run: 3 }];
        assert_eq!(found, expected);
    }
}
