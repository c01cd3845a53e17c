//! Decodes x86-64.

use crate::analysis::Text;
use crate::instruction::{CallOperand, Effect, Flow, Instruction};
use calor_unwind::RetpolineEnd;
use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

const RAX: u8 = 0;
const RCX: u8 = 2;
const RBP: u8 = 6;
const RSP: u8 = 7;
const R11: u8 = 11;

pub(crate) fn decode(code: &[u8], address: u64, info: &mut InstructionInfoFactory) -> Instruction {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let flow = flow_of(&decoded);
    let mut instruction = Instruction::new(decoded.len().max(1) as u8, flow);
    match flow {
        Flow::Next | Flow::Branch(_) => {}
        Flow::SystemCall => return instruction.clobbering(RAX).clobbering(RCX).clobbering(R11),
        _ => return instruction,
    }
    if let Some(followed) = with_effects(instruction, &decoded) {
        return followed;
    }
    for used in info.info_options(&decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
        let is_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        if !is_read && let Some(register) = number(used.register().full_register()) {
            instruction = instruction.clobbering(register);
        }
    }
    instruction
}

/// Gives the call that begins a retpoline the flow of the jump or the return that it stands for.
pub(crate) fn through_retpoline(mut instruction: Instruction, text: Text) -> Instruction {
    if let Flow::Call(Some(callee)) = instruction.flow
        && let Some((_, code)) = text.split_at(callee)
    {
        match RetpolineEnd::at_start_of(code) {
            Some(RetpolineEnd::Jump) => instruction.flow = Flow::IndirectJump,
            Some(RetpolineEnd::Return) => instruction.flow = Flow::Return,
            None => {}
        }
    }
    instruction
}

/// The operand of each indirect call that `code` can be read to end in.
pub(crate) fn call_operands(code: &[u8]) -> Vec<CallOperand> {
    let operand_from = |start: usize| {
        let decoded = Decoder::new(64, &code[start..], DecoderOptions::NONE).decode();
        if !decoded.is_call_near_indirect() || start + decoded.len() != code.len() {
            return None;
        }
        match operand(&decoded, 0) {
            Operand::Register(number) => Some(CallOperand::Register(number)),
            Operand::Memory(RSP, offset) => offset.try_into().ok().map(CallOperand::OnStack),
            _ => None,
        }
    };
    (0..code.len()).filter_map(operand_from).collect()
}

fn flow_of(decoded: &iced_x86::Instruction) -> Flow {
    let target = decoded.near_branch_target();
    match decoded.mnemonic() {
        Mnemonic::Nop => return Flow::Padding,
        Mnemonic::Syscall => return Flow::SystemCall,
        Mnemonic::Hlt => return Flow::Trap,
        _ => {}
    }
    match decoded.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch if decoded.condition_code() == ConditionCode::ne => {
            Flow::BranchIfUnequal(target)
        }
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::Call if decoded.is_call_near() => Flow::Call(Some(target)),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::Return if decoded.mnemonic() == Mnemonic::Ret => Flow::Return,
        // Through the GOT, or a global pointer to a function.
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => Flow::TailCall,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        _ => Flow::Trap,
    }
}

/// `None` unless all that the instruction does to the general registers can be followed.
fn with_effects(instruction: Instruction, decoded: &iced_x86::Instruction) -> Option<Instruction> {
    let (first, second) = (operand(decoded, 0), operand(decoded, 1));
    let move_sp = |offset| Effect::Offset { to: RSP, from: RSP, offset };
    let pop = |to| Effect::Load { to, base: RSP, offset: 0 };
    let subtract = decoded.mnemonic() == Mnemonic::Sub;
    let effect = match (decoded.mnemonic(), first, second) {
        (Mnemonic::Push | Mnemonic::Pushfq, ..) if decoded.stack_pointer_increment() == -8 => {
            let from = if let Operand::Register(from) = first { Some(from) } else { None };
            return Some(instruction.with(Effect::Store { from, base: RSP, offset: -8 }).with(move_sp(-8)));
        }
        (Mnemonic::Pop, Operand::Register(to), _) if to != RSP => {
            return Some(instruction.with(pop(to)).with(move_sp(8)));
        }
        (Mnemonic::Pop | Mnemonic::Popfq, Operand::Memory(..) | Operand::Other, _)
            if decoded.stack_pointer_increment() == 8 =>
        {
            move_sp(8)
        }
        (Mnemonic::Leave, ..) => {
            let release = Effect::Offset { to: RSP, from: RBP, offset: 0 };
            return Some(instruction.with(release).with(pop(RBP)).with(move_sp(8)));
        }
        (Mnemonic::Mov, Operand::Register(to), Operand::Register(from)) => {
            Effect::Offset { to, from, offset: 0 }
        }
        (Mnemonic::Mov, Operand::Register(to), Operand::Memory(base, offset)) => {
            Effect::Load { to, base, offset }
        }
        (Mnemonic::Mov, Operand::Memory(base, offset), Operand::Register(from)) => {
            Effect::Store { from: Some(from), base, offset }
        }
        (Mnemonic::Mov, Operand::Register(to) | Operand::LowHalf(to), Operand::Immediate(value)) => {
            Effect::Constant { to, value }
        }
        (Mnemonic::Xor, Operand::LowHalf(to), Operand::LowHalf(other)) if to == other => {
            Effect::Constant { to, value: 0 }
        }
        // musl's assembly sets the number of a system call in this way.
        (Mnemonic::Mov, ..)
            if decoded.code() == Code::Mov_r8_imm8 && decoded.op0_register() == Register::AL =>
        {
            Effect::Insert { to: RAX, mask: 0xff, bits: decoded.immediate8().into() }
        }
        (Mnemonic::Lea, Operand::Register(to), Operand::Memory(from, offset)) => {
            Effect::Offset { to, from, offset }
        }
        (Mnemonic::Add | Mnemonic::Sub, Operand::Register(to), Operand::Immediate(amount)) => {
            Effect::Offset { to, from: to, offset: if subtract { amount.checked_neg()? } else { amount } }
        }
        (Mnemonic::Add | Mnemonic::Sub, Operand::Register(to), Operand::Register(right)) => {
            Effect::Sum { to, left: to, right, subtract }
        }
        (Mnemonic::Cmp, Operand::Register(RSP), Operand::Register(with))
        | (Mnemonic::Cmp, Operand::Register(with), Operand::Register(RSP)) => {
            Effect::CompareStackPointer { with }
        }
        _ => return None,
    };
    Some(instruction.with(effect))
}

#[derive(Clone, Copy)]
enum Operand {
    /// All of a general register.
    Register(u8),
    /// The low 32 bits of one. Writing them clears the rest.
    LowHalf(u8),
    /// A base register and a displacement.
    Memory(u8, i32),
    Immediate(i32),
    Other,
}

fn operand(decoded: &iced_x86::Instruction, index: u32) -> Operand {
    if index >= decoded.op_count() {
        return Operand::Other;
    }
    let operand = match decoded.op_kind(index) {
        OpKind::Register if decoded.op_register(index).is_gpr32() => {
            number(decoded.op_register(index).full_register()).map(Operand::LowHalf)
        }
        OpKind::Register => number(decoded.op_register(index)).map(Operand::Register),
        OpKind::Memory if decoded.memory_index() == Register::None && !decoded.has_segment_prefix() => {
            let offset = decoded.memory_displacement64() as i32;
            number(decoded.memory_base()).map(|base| Operand::Memory(base, offset))
        }
        OpKind::Immediate8to64 | OpKind::Immediate32to64 | OpKind::Immediate32 | OpKind::Immediate64 => {
            i32::try_from(decoded.immediate(index) as i64).ok().map(Operand::Immediate)
        }
        _ => None,
    };
    operand.unwrap_or(Operand::Other)
}

/// The DWARF number of a general register of 64 bits.
fn number(register: Register) -> Option<u8> {
    // The processor counts rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi.
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    if register.is_gpr64() { BY_ENCODING.get(register.number()).copied() } else { None }
}
