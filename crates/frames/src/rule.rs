//! A step to the caller, as worked out from instructions.

use crate::state::{Amount, Base, Value};
use calor_unwind::{Arch, Memory, Registers, Stop};

/// aarch64 has the most: x19 to x29.
pub(crate) const MAX_PRESERVED: usize = 11;

/// How to leave the frame at one instruction, in terms of the registers and the stack there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRule {
    /// The caller's stack pointer.
    pub(crate) cfa: Value,
    pub(crate) return_address: Value,
    /// The caller's value of each of [`Arch::preserved`].
    pub(crate) preserved: [Value; MAX_PRESERVED],
}

impl FrameRule {
    /// Whether the caller can be found with no register but the stack pointer.
    pub fn needs_only_sp(&self, arch: Arch) -> bool {
        let from_sp = |value: Value| match value.base {
            Base::Register(register) | Base::Word { register, .. } | Base::WordOfWord { register, .. } => {
                u16::from(register) == arch.sp()
            }
            Base::Above(amount) | Base::WordAbove { amount, .. } => matches!(amount, Amount::OnStack(_)),
            Base::Zero | Base::Opaque(_) => false,
        };
        from_sp(self.cfa) && from_sp(self.return_address)
    }

    /// How far the caller's stack pointer is above the present one, if that is a fixed distance.
    pub fn frame_bytes(&self, arch: Arch) -> Option<i32> {
        self.cfa.distance_from(Value::of_register(arch.sp() as u8))
    }

    /// Turns a frame's registers into its caller's. If it fails they are as they were.
    pub fn step(&self, arch: Arch, registers: &mut Registers, memory: &mut impl Memory) -> Result<(), Stop> {
        let sp = registers.get(arch.sp()).ok_or(Stop::Broken)?;
        let mut frame = Frame { registers, memory, start: sp, end: u64::MAX };
        let cfa = frame.evaluate(self.cfa)?;
        if cfa < sp {
            return Err(Stop::Broken);
        }
        frame.end = cfa;
        let mut caller = frame.registers.clone();
        caller.pc = arch.code_address(frame.evaluate(self.return_address)?);
        for (&number, &value) in arch.preserved().iter().zip(&self.preserved) {
            match frame.evaluate(value) {
                Ok(value) => caller.set(number, value),
                Err(Stop::Broken) => caller.forget(number),
                Err(Stop::Memory) => return Err(Stop::Memory),
            }
        }
        if let Some(link) = arch.link() {
            caller.forget(link);
        }
        caller.set(arch.sp(), cfa);
        *registers = caller;
        Ok(())
    }
}

/// The frame being left. Only its own words, from `start` to `end`, can hold what it saved.
struct Frame<'a, M> {
    registers: &'a Registers,
    memory: &'a mut M,
    start: u64,
    end: u64,
}

impl<M: Memory> Frame<'_, M> {
    fn evaluate(&mut self, value: Value) -> Result<u64, Stop> {
        let register = |number: u8| self.registers.get(number.into()).ok_or(Stop::Broken);
        let base = match value.base {
            Base::Register(number) => register(number)?,
            Base::Word { register: number, offset } => self.word(register(number)?, offset)?,
            Base::WordOfWord { register: number, offset, then } => {
                let pointer = self.word(register(number)?, offset)?;
                self.word(pointer, then)?
            }
            Base::Above(amount) => self.above(amount)?,
            Base::WordAbove { amount, then } => {
                let pointer = self.above(amount)?;
                self.word(pointer, then)?
            }
            Base::Zero | Base::Opaque(_) => return Err(Stop::Broken),
        };
        Ok(base.wrapping_add_signed(value.offset.into()))
    }

    fn above(&mut self, amount: Amount) -> Result<u64, Stop> {
        let amount = match amount {
            Amount::Register(number) => self.registers.get(number.into()).ok_or(Stop::Broken)?,
            Amount::OnStack(offset) => self.word(self.start, offset)?,
        };
        self.start.checked_add(amount).ok_or(Stop::Broken)
    }

    fn word(&mut self, base: u64, offset: i32) -> Result<u64, Stop> {
        let address = base.wrapping_add_signed(offset.into());
        if !(self.start..self.end).contains(&address) {
            return Err(Stop::Broken);
        }
        self.memory.word(address).ok_or(Stop::Memory)
    }
}
