//! The general step, for the few rows that no compact rule can express: PLT stubs, realigned stacks,
//! hand-written assembly.

use crate::row::{Row, Slice};
use crate::{Arch, Memory, Registers, Stop};
use gimli::{
    CfaRule, CommonInformationEntry, Evaluation, EvaluationResult, EvaluationStorage, LittleEndian, Location,
    Piece, Register, RegisterRule, UnwindExpression, Value,
};
use std::ops::Range;

struct FixedEvaluation;

impl<'a> EvaluationStorage<Slice<'a>> for FixedEvaluation {
    type Stack = [Value; 32];
    type ExpressionStack = [(Slice<'a>, Slice<'a>); 1];
    type Result = [Piece<Slice<'a>>; 1];
}

pub(crate) fn step(
    arch: Arch,
    cie: &CommonInformationEntry<Slice<'_>>,
    row: &Row,
    section: &[u8],
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), Stop> {
    let layout = arch.layout();
    let sp = registers.get(layout.sp).ok_or(Stop::Broken)?;
    let mut frame = Frame { arch, cie, section, registers, memory };
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.register(register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => frame.evaluate(expression, None)?,
    };

    let mut caller = frame.registers.clone();
    if let Some(link) = layout.link {
        caller.forget(link);
    }
    let return_register = cie.return_address_register();
    // A return address cannot lie in the caller's frame. glibc's table for `_dl_runtime_resolve` on aarch64 says so,
    // because it leaves out the two words that the PLT has pushed.
    let left_out = if row.register(return_register) == Some(RegisterRule::Offset(8)) { 16 } else { 0 };
    caller.set(layout.sp, cfa.wrapping_add(left_out));
    let mut return_address = frame.registers.get(return_register.0).filter(|_| layout.link.is_some());
    let is_outside_realigned_frame = frame.is_outside_realigned_frame(row, sp..cfa);
    for &(register, ref rule) in row.registers() {
        let returns = register == return_register;
        if is_outside_realigned_frame && !returns && matches!(rule, RegisterRule::Expression(_)) {
            continue;
        }
        let value = match frame.recover(register, rule, cfa) {
            // Popped already, as in a compact rule.
            Ok(Recovered::At(address)) if address < sp && !returns => continue,
            Ok(Recovered::At(address)) => frame.memory.word(address).ok_or(Stop::Memory)?,
            Ok(Recovered::Value(value)) => value,
            Err(Stop::Broken) if !returns => {
                caller.forget(register.0);
                continue;
            }
            Err(stop) => return Err(stop),
        };
        if returns {
            return_address = Some(value);
        }
        if !returns || cie.is_signal_trampoline() {
            caller.set(register.0, value);
        }
    }
    caller.pc = return_address.ok_or(Stop::Broken)? & layout.address_mask;
    *registers = caller;
    Ok(())
}

enum Recovered {
    At(u64),
    Value(u64),
}

/// The frame being left.
struct Frame<'a, 's, M> {
    arch: Arch,
    cie: &'a CommonInformationEntry<Slice<'s>>,
    section: &'a [u8],
    registers: &'a Registers,
    memory: &'a mut M,
}

impl<M: Memory> Frame<'_, '_, M> {
    fn register(&self, register: Register) -> Result<u64, Stop> {
        if self.arch == Arch::X86_64 && register == gimli::X86_64::RA {
            return Ok(self.registers.pc);
        }
        self.registers.get(register.0).ok_or(Stop::Broken)
    }

    /// A function that realigns its stack saves registers relative to its frame pointer. gcc's table goes on saying so after
    /// they have been restored, when the frame pointer is the caller's again.
    fn is_outside_realigned_frame(&mut self, row: &Row, frame: Range<u64>) -> bool {
        let number = Register(self.arch.fp());
        let Some(RegisterRule::Expression(saved_at)) = row.register(number) else { return false };
        self.register(number)
            .is_ok_and(|fp| !frame.contains(&fp) && self.evaluate(saved_at, Some(frame.end)) == Ok(fp))
    }

    fn recover(
        &mut self,
        register: Register,
        rule: &RegisterRule<usize>,
        cfa: u64,
    ) -> Result<Recovered, Stop> {
        Ok(match *rule {
            RegisterRule::Offset(offset) => Recovered::At(cfa.wrapping_add_signed(offset)),
            RegisterRule::Expression(expression) => Recovered::At(self.evaluate(expression, Some(cfa))?),
            RegisterRule::ValOffset(offset) => Recovered::Value(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValExpression(expression) => {
                Recovered::Value(self.evaluate(expression, Some(cfa))?)
            }
            RegisterRule::Register(other) => Recovered::Value(self.register(other)?),
            RegisterRule::SameValue => Recovered::Value(self.register(register)?),
            RegisterRule::Constant(value) => Recovered::Value(value),
            _ => return Err(Stop::Broken),
        })
    }

    fn evaluate(&mut self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Result<u64, Stop> {
        let code = self.section.get(expression.offset..).and_then(|rest| rest.get(..expression.length));
        let code = Slice::new(code.ok_or(Stop::Broken)?, LittleEndian);
        let mut evaluation = Evaluation::<_, FixedEvaluation>::new_in(code, self.cie.encoding());
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. }) => {
                    let mut word = [0; 8];
                    let bytes = self.memory.read(address, size.into()).ok_or(Stop::Memory)?;
                    word[..bytes.len()].copy_from_slice(bytes);
                    evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
                }
                _ => return Err(Stop::Broken),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Stop::Broken),
        }
    }
}
