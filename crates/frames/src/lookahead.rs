//! Runs generated code onwards from one sample's registers, to a point where its runtime knows what the frame is like.
//!
//! A JIT's prologues, epilogues and stubs have no tables, and many end in a jump. Only the runtime can say what such
//! an end means, so it is shown each call, return and jump that a path comes to. Conditions are not evaluated: code
//! has one frame layout at an instruction, however it came there. Values are the sample's own, since a frame that is
//! half built is reached through the stack pointer and the frame pointer at once.

use crate::instruction::{Effect, Flow, Instruction};
use crate::{Text, aarch64, x86_64};
use calor_unwind::{Arch, Memory, Registers, Stop};
use iced_x86::InstructionInfoFactory;
use rustc_hash::FxHashSet;

/// The most instructions that are executed for one frame.
const MAX_EXECUTED: usize = 2000;
/// Loads are followed only this far above the stack pointer. The frame pointer may hold any value, and asking a
/// snapshot for what is not in the stack would make the stack count as a deep one.
const MAX_LOAD_DISTANCE: u64 = 16 << 10;
/// Where the stack pointer is put when its value cannot be followed, as when it is aligned. What is pushed after that
/// can still be read back. No stack lies near.
const ELSEWHERE: u64 = 1 << 62;
const ELSEWHERE_BYTES: u64 = 1 << 32;

/// An instruction at which the runtime may know the frame. It has not been executed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// A call. The path goes on after it.
    Call {
        /// The address of the next instruction.
        return_address: u64,
    },
    /// A return.
    Return,
    /// A jump through a register or through memory.
    IndirectJump {
        /// Where it leads, if that is known.
        target: Option<u64>,
    },
    /// A direct jump that leaves the text.
    JumpOut,
}

/// No path has come to a landmark that the runtime knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoLandmark {
    /// Whether any of them has changed the stack pointer.
    pub moves_sp: bool,
}

/// The registers on one path, and what it has written to the stack.
#[derive(Clone)]
pub struct Machine {
    /// `pc` is the address of the instruction that is next.
    pub registers: Registers,
    arch: Arch,
    stores: Vec<(u64, Option<u64>)>,
}

impl Machine {
    /// The state in which nothing has been executed.
    pub fn new(arch: Arch, registers: &Registers) -> Self {
        Self { registers: registers.clone(), arch, stores: Vec::new() }
    }

    /// The stack pointer.
    pub fn sp(&self) -> Option<u64> {
        self.registers.get(self.arch.sp())
    }

    /// The frame pointer.
    pub fn fp(&self) -> Option<u64> {
        self.registers.get(self.arch.fp())
    }

    /// Whether the path has given the stack pointer a value that could not be followed.
    pub fn has_lost_sp(&self) -> bool {
        self.sp().is_none_or(|sp| sp >= ELSEWHERE / 2)
    }

    /// The pc and the stack pointer that a return would leave.
    pub fn after_return(&self, memory: &mut dyn Memory) -> Result<(u64, u64), Stop> {
        let sp = self.sp().ok_or(Stop::Broken)?;
        match self.arch.link() {
            Some(link) => Ok((self.registers.get(link).ok_or(Stop::Broken)?, sp)),
            None => Ok((self.word(sp, memory)?, sp.wrapping_add(8))),
        }
    }

    /// Whether the path has written the word at `address`.
    pub fn has_stored(&self, address: u64) -> bool {
        self.stores.iter().any(|&(at, _)| at == address)
    }

    /// A word of the stack as the path has left it. `memory` has the stack as it was before.
    pub fn word(&self, address: u64, memory: &mut dyn Memory) -> Result<u64, Stop> {
        match self.stores.iter().rfind(|&&(at, _)| at == address) {
            Some(&(_, value)) => value.ok_or(Stop::Broken),
            None if address >= ELSEWHERE / 2 => Err(Stop::Broken),
            None => memory.word(address).ok_or(Stop::Memory),
        }
    }

    fn set(&mut self, register: u8, value: Option<u64>) {
        match value {
            Some(value) => self.registers.set(register.into(), value),
            None => self.registers.forget(register.into()),
        }
    }

    fn plus(&self, register: u8, offset: i32) -> Option<u64> {
        Some(self.registers.get(register.into())?.wrapping_add_signed(offset.into()))
    }

    fn execute(&mut self, instruction: &Instruction, first_sp: u64, memory: &mut dyn Memory) {
        let arch = self.arch;
        let is_stack = |base: u8| [arch.sp(), arch.fp()].contains(&base.into());
        for effect in instruction.effects.iter().map_while(|effect| *effect) {
            match effect {
                Effect::Offset { to, from, offset } => self.set(to, self.plus(from, offset)),
                Effect::Constant { to, value } => self.set(to, u64::try_from(value).ok()),
                Effect::Sum { to, left, right, subtract } => {
                    let operands = self.plus(left, 0).zip(self.plus(right, 0));
                    let sum =
                        |(a, b): (u64, u64)| if subtract { a.wrapping_sub(b) } else { a.wrapping_add(b) };
                    self.set(to, operands.map(sum));
                }
                Effect::Insert { to, mask, bits } => {
                    self.set(to, self.plus(to, 0).map(|old| old & !u64::from(mask) | u64::from(bits)));
                }
                Effect::Load { to, base, offset } => {
                    let is_known =
                        |&at: &u64| at.wrapping_sub(first_sp) < MAX_LOAD_DISTANCE || self.has_stored(at);
                    let address = self.plus(base, offset).filter(|at| is_stack(base) && is_known(at));
                    self.set(to, address.and_then(|at| self.word(at, memory).ok()));
                }
                Effect::Store { from, base, offset } => {
                    if let Some(address) = self.plus(base, offset).filter(|_| is_stack(base)) {
                        self.stores.push((address, from.and_then(|from| self.plus(from, 0))));
                    }
                }
                Effect::CompareStackPointer { .. } => {}
            }
        }
        let mut clobbers = instruction.clobbers;
        while clobbers != 0 {
            self.set(clobbers.trailing_zeros() as u8, None);
            clobbers &= clobbers - 1;
        }
        if self.sp().is_none() {
            self.registers.set(arch.sp(), ELSEWHERE + ELSEWHERE_BYTES * self.stores.len() as u64);
        }
    }

    fn forget_what_a_call_clobbers(&mut self) {
        let arch = self.arch;
        for number in (0..32).filter(|number| *number != arch.sp() && !arch.preserved().contains(number)) {
            self.registers.forget(number);
        }
    }
}

/// Follows the paths from a frame's pc.
pub struct Lookahead {
    arch: Arch,
    info: InstructionInfoFactory,
    entered: FxHashSet<u64>,
}

impl Lookahead {
    /// For the code of one kind of processor.
    pub fn new(arch: Arch) -> Self {
        Self { arch, info: InstructionInfoFactory::new(), entered: FxHashSet::default() }
    }

    /// The first answer that `judge` has for a landmark. Here the address of `text` is the one in the process.
    /// `is_return` says that the frame is in a call.
    pub fn run<T>(
        &mut self,
        text: Text<'_>,
        registers: &Registers,
        is_return: bool,
        memory: &mut dyn Memory,
        mut judge: impl FnMut(Landmark, &Machine, &mut dyn Memory) -> Option<T>,
    ) -> Result<T, NoLandmark> {
        let first_sp = registers.get(self.arch.sp()).ok_or(NoLandmark { moves_sp: true })?;
        let code_at = |address| text.split_at(address).map(|(_, code)| code).filter(|code| !code.is_empty());
        let mut machine = Machine::new(self.arch, registers);
        if is_return {
            machine.forget_what_a_call_clobbers();
        }
        let (mut pending, mut moves_sp) = (Vec::new(), false);
        self.entered.clear();
        for _ in 0..MAX_EXECUTED {
            let address = machine.registers.pc;
            let code = code_at(address).unwrap_or_default();
            let instruction = match self.arch {
                Arch::X86_64 => x86_64::decode(code, address, &mut self.info),
                Arch::Aarch64 => aarch64::decode(code, address),
            };
            let end = instruction.end(address);
            machine.execute(&instruction, first_sp, memory);
            moves_sp |= machine.sp() != Some(first_sp);
            let (landmark, next) = match instruction.flow {
                Flow::Next | Flow::Padding | Flow::SystemCall => (None, Some(end)),
                Flow::Jump(target) if code_at(target).is_none() => (Some(Landmark::JumpOut), None),
                Flow::Jump(target) => (None, self.entered.insert(target).then_some(target)),
                Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                    if code_at(target).is_some() && self.entered.insert(target) {
                        let mut taken = machine.clone();
                        taken.registers.pc = target;
                        pending.push(taken);
                    }
                    (None, self.entered.insert(end).then_some(end))
                }
                Flow::Call(_) => (Some(Landmark::Call { return_address: end }), Some(end)),
                Flow::Return => (Some(Landmark::Return), None),
                Flow::TailCall | Flow::IndirectJump => {
                    let target = jump_register(self.arch, code).and_then(|it| machine.registers.get(it));
                    (Some(Landmark::IndirectJump { target }), None)
                }
                Flow::Trap => (None, None),
            };
            if let Some(answer) = landmark.and_then(|landmark| judge(landmark, &machine, memory)) {
                return Ok(answer);
            }
            if matches!(landmark, Some(Landmark::Call { .. })) {
                machine.forget_what_a_call_clobbers();
            }
            if let Some(next) = next {
                machine.registers.pc = next;
            } else if let Some(other) = pending.pop() {
                machine = other;
            } else {
                break;
            }
        }
        Err(NoLandmark { moves_sp })
    }
}

/// The register that holds the target of the indirect jump at the start of `code`.
fn jump_register(arch: Arch, code: &[u8]) -> Option<u16> {
    if arch == Arch::Aarch64 {
        return Some((u32::from_le_bytes(*code.first_chunk()?) >> 5 & 31) as u16);
    }
    match *code {
        [0xff, modrm @ 0xe0..=0xe7, ..] => Some([0, 2, 1, 3, 7, 6, 4, 5][usize::from(modrm & 7)]),
        [0x41, 0xff, modrm @ 0xe0..=0xe7, ..] => Some(8 + u16::from(modrm & 7)),
        _ => None,
    }
}
