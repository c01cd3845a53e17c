//! Steps over a method's frame by its *unwind codes*. On x86-64, .NET describes a prologue as Windows does, on Linux too.

use calor_unwind::{Arch, Memory, Registers, Stop};

const ARCH: Arch = Arch::X86_64;
/// The DWARF number of each register, in the order in which instructions and unwind codes number them.
const REGISTERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// A header, and at most 255 slots of two bytes.
pub(super) const MAX_BYTES: usize = 4 + 2 * 255;
const VERSION: u8 = 1;
const IS_CHAINED: u8 = 4 << 3;

/// What one instruction of a prologue has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Pushed(u16),
    Allocated(u64),
    /// The register was set to this far above the stack pointer, which may move from then on.
    SetFrame(u16, u64),
    /// The register was stored this far above the stack pointer that the prologue leaves.
    Stored(u16, u64),
}

/// The changes from the last to the first, each with the offset in the code at which it has been made.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Prologue(Vec<(u8, Change)>);

impl Prologue {
    /// `None` for codes that .NET's compilers do not use on Linux.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[kind, _, slots, frame], rest) = bytes.split_first_chunk()?;
        if kind & 7 != VERSION || kind & IS_CHAINED != 0 {
            return None;
        }
        let mut slots = rest.get(..2 * usize::from(slots))?.as_chunks::<2>().0.iter();
        let (frame_register, mut changes) = (REGISTERS[usize::from(frame & 15)], Vec::new());
        while let Some(&[offset, code]) = slots.next() {
            let mut operand = || slots.next().map(|&slot| u64::from(u16::from_le_bytes(slot)));
            let change = match (code & 15, code >> 4) {
                (0, register) => Change::Pushed(REGISTERS[usize::from(register)]),
                (1, 0) => Change::Allocated(8 * operand()?),
                (1, 1) => Change::Allocated(operand()? | operand()? << 16),
                (2, words) => Change::Allocated(8 * u64::from(words + 1)),
                (3, _) => Change::SetFrame(frame_register, 16 * u64::from(frame >> 4)),
                (4, register) => Change::Stored(REGISTERS[usize::from(register)], 8 * operand()?),
                (5, register) => {
                    Change::Stored(REGISTERS[usize::from(register)], operand()? | operand()? << 16)
                }
                // Only .NET has this one.
                (11, _) => Change::SetFrame(frame_register, 16 * (operand()? | operand()? << 16)),
                _ => return None,
            };
            changes.push((offset, change));
        }
        Some(Self(changes))
    }

    /// The caller of a frame that is `offset` bytes into its code, and not in an epilogue.
    pub fn undo(
        &self,
        offset: u64,
        registers: &Registers,
        memory: &mut dyn Memory,
    ) -> Result<Registers, Stop> {
        let made =
            self.0.iter().filter(|&&(made_at, _)| u64::from(made_at) <= offset).map(|&(_, change)| change);
        let frame_register = made.clone().find_map(|change| match change {
            Change::SetFrame(register, bytes) => Some((register, bytes)),
            _ => None,
        });
        let (register, bytes) = frame_register.unwrap_or((ARCH.sp(), 0));
        let (base, mut caller) =
            (registers.get(register).ok_or(Stop::Broken)?.wrapping_sub(bytes), registers.clone());
        for change in made {
            match change {
                Change::Pushed(register) => pop_into(register, &mut caller, memory)?,
                Change::Allocated(bytes) => {
                    caller.set(ARCH.sp(), caller.get(ARCH.sp()).ok_or(Stop::Broken)?.wrapping_add(bytes));
                }
                Change::SetFrame(..) => caller.set(ARCH.sp(), base),
                Change::Stored(register, bytes) => {
                    caller.set(register, memory.word(base.wrapping_add(bytes)).ok_or(Stop::Memory)?);
                }
            }
        }
        caller.pc = pop(&mut caller, memory)?;
        if caller.get(ARCH.sp()) > registers.get(ARCH.sp()) { Ok(caller) } else { Err(Stop::Broken) }
    }
}

/// The registers that are still to be popped, if `code` is the rest of an epilogue that has freed the frame. Until it
/// has, the codes hold. `is_inside` says whether a jump by some distance from the start of `code` stays in the method.
pub(super) fn rest_of_epilogue(code: &[u8], is_inside: impl Fn(i64) -> bool) -> Option<Vec<u16>> {
    let (mut popped, mut at) = (Vec::new(), 0);
    loop {
        let (register, len) = match code[at..] {
            [pop @ 0x58..=0x5f, ..] => (pop - 0x58, 1),
            [0x41, pop @ 0x58..=0x5f, ..] => (pop - 0x50, 2),
            [0xc3, ..] => return Some(popped),
            // A call in tail position. If it is indirect, a needless prefix tells it from the jump of a `switch`.
            [0xe9, a, b, c, d, ..]
                if !is_inside(at as i64 + 5 + i64::from(i32::from_le_bytes([a, b, c, d]))) =>
            {
                return Some(popped);
            }
            [0xff, 0x25, ..] => return Some(popped),
            [0x48..=0x4f, 0xff, operands, ..] if operands >> 3 & 7 == 4 => return Some(popped),
            // Only an epilogue pops.
            _ => return (!popped.is_empty()).then_some(popped),
        };
        popped.push(REGISTERS[usize::from(register)]);
        at += len;
    }
}

/// The caller of a frame whose epilogue has yet to pop these.
pub(super) fn finish_epilogue(
    popped: &[u16],
    registers: &Registers,
    memory: &mut dyn Memory,
) -> Result<Registers, Stop> {
    let mut caller = registers.clone();
    for &register in popped {
        pop_into(register, &mut caller, memory)?;
    }
    caller.pc = pop(&mut caller, memory)?;
    Ok(caller)
}

fn pop(registers: &mut Registers, memory: &mut dyn Memory) -> Result<u64, Stop> {
    let sp = registers.get(ARCH.sp()).ok_or(Stop::Broken)?;
    registers.set(ARCH.sp(), sp.wrapping_add(8));
    memory.word(sp).ok_or(Stop::Memory)
}

fn pop_into(register: u16, registers: &mut Registers, memory: &mut dyn Memory) -> Result<(), Stop> {
    let value = pop(registers, memory)?;
    registers.set(register, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_unwind::StackCopy;

    const RBX: u16 = 3;

    #[test]
    fn a_prologue_is_undone_as_far_as_it_has_run_and_a_frame_register_overrules_the_stack_pointer() {
        // push rbp; push rbx; sub rsp, 24; lea rbp, [rsp + 16]
        let prologue = Prologue::parse(&[1, 11, 4, 0x15, 11, 0x03, 6, 0x22, 2, 0x30, 1, 0x50]).unwrap();
        let words: Vec<u8> = (0..16u64).flat_map(u64::to_le_bytes).collect();
        let undo = |offset, sp| {
            let mut registers = Registers::default();
            registers.set(ARCH.sp(), sp);
            registers.set(ARCH.fp(), 64);
            let caller =
                prologue.undo(offset, &registers, &mut StackCopy { start: 0, bytes: &words }).unwrap();
            (caller.pc, caller.get(ARCH.sp()).unwrap(), caller.get(ARCH.fp()).unwrap(), caller.get(RBX))
        };
        assert_eq!([undo(0, 88), undo(1, 80)], [(11, 96, 64, None), (11, 96, 10, None)]);
        assert_eq!([undo(2, 72), undo(6, 48), undo(500, 48), undo(500, 8)], [(11, 96, 10, Some(9)); 4]);
        assert_eq!(Prologue::parse(&[1, 11, 4, 0x15, 11, 0x03]), None);
    }

    #[test]
    fn an_epilogue_is_known_by_its_pops_or_by_a_way_out_of_the_method() {
        let rest = |code: &[u8]| rest_of_epilogue(code, |distance| (0..100).contains(&distance));
        assert_eq!(rest(&[0x5b, 0x41, 0x5f, 0x5d, 0xc3]), Some(vec![RBX, 15, ARCH.fp()]));
        for way_out in [&[0xc3][..], &[0xe9, 200, 0, 0, 0], &[0x48, 0xff, 0xe0]] {
            assert_eq!(rest(way_out), Some(Vec::new()));
        }
        for body in [&[0xe9, 20, 0, 0, 0][..], &[0xff, 0xe0], &[0x48, 0x83, 0xc4, 8, 0xc3], &[]] {
            assert_eq!(rest(body), None);
        }
    }
}
