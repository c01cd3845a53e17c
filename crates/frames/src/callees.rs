//! Finds the function that a call entered, from the code before its return address.

use crate::instruction::{CallOperand, Flow};
use crate::{aarch64, x86_64};
use calor_unwind::{Arch, Memory, Registers};
use iced_x86::InstructionInfoFactory;

/// What the call that ends `before` may have entered. `caller` holds the registers as they will be once it has
/// returned. There can be several answers, because x86-64 cannot be decoded backwards with certainty.
///
/// Of an indirect call there is an answer only if its operand is still as it was: a register that the callee
/// must preserve, or a word of the caller's frame.
pub fn callees(arch: Arch, before: &[u8], caller: &Registers, memory: &mut impl Memory) -> Vec<u64> {
    let direct = arch.direct_call_distance(before).map(|distance| caller.pc.wrapping_add_signed(distance));
    let indirect = call_operands(arch, before).into_iter().filter_map(|operand| match operand {
        CallOperand::Register(number) if arch.preserved().contains(&number.into()) => {
            caller.get(number.into())
        }
        CallOperand::Register(_) => None,
        CallOperand::OnStack(offset) => memory.word(caller.get(arch.sp())?.wrapping_add(offset.into())),
    });
    direct.into_iter().chain(indirect).collect()
}

/// Whether the call that ends `before` has just entered `code`, a function that only jumps through a pointer. Any
/// register can show that, since no instruction has run since the call.
pub fn has_entered_thunk(arch: Arch, before: &[u8], code: &[u8], registers: &Registers) -> bool {
    let first = match arch {
        Arch::X86_64 => x86_64::decode(code, registers.pc, &mut InstructionInfoFactory::new()),
        Arch::Aarch64 => aarch64::decode(code, registers.pc),
    };
    let holds_pc = |operand: &CallOperand| matches!(*operand, CallOperand::Register(number) if registers.get(number.into()) == Some(registers.pc));
    first.flow == Flow::IndirectJump && call_operands(arch, before).iter().any(holds_pc)
}

fn call_operands(arch: Arch, before: &[u8]) -> Vec<CallOperand> {
    match arch {
        Arch::X86_64 => x86_64::call_operands(before),
        Arch::Aarch64 => aarch64::call_operand(before).into_iter().collect(),
    }
}
