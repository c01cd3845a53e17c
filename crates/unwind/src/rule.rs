//! The quick ways to step from a frame to its caller.

use crate::arch::{self, Layout};
use crate::{Arch, Memory, Registers};
use std::num::NonZeroU64;

/// How to leave the frame at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The usual case, which needs the tables no more.
    Compact(CompactRule),
    /// The tables say something unusual: use [`Tables::step`](crate::Tables::step).
    Full,
    /// The same, in a signal trampoline: the next pc is an instruction, not a return address.
    FullSignal,
    /// The tables say that this function has no caller.
    Root,
}

/// Why a step failed. The registers are as they were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It needs memory that it was not given.
    Memory,
    /// The rule makes no sense with these registers.
    Broken,
}

const NOT_SAVED: u8 = u8::MAX;
const MAX_PRESERVED: usize = 11;

/// A CFA at a fixed distance from a register, and a save area of at most 32 words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompactRule {
    cfa_offset: i32,
    /// The save area's distance from the CFA.
    area_offset: i32,
    /// The area's words that are in use, a bit each.
    words: u32,
    cfa_register: u8,
    return_word: u8,
    /// The word that holds each of the architecture's preserved registers.
    saved: [u8; MAX_PRESERVED],
}

/// What a step by a [`CompactRule`] took the next pc and frame pointer from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameLinks {
    return_slot: u64,
    /// Where the caller's frame pointer is, if the function has saved it.
    fp_slot: Option<NonZeroU64>,
    /// The frame pointer, if the frame was found by it.
    found_by_fp: Option<NonZeroU64>,
}

impl FrameLinks {
    /// Repeats the step from the same pc and stack pointer in other memory, for the frame pointer alone. Returns the
    /// caller's pc, unless the frame would be found elsewhere now.
    #[inline]
    pub fn follow(&self, arch: Arch, fp: &mut Option<u64>, memory: &mut impl Memory) -> Option<u64> {
        if self.found_by_fp.is_some_and(|then| *fp != Some(then.get())) {
            return None;
        }
        if let Some(slot) = self.fp_slot {
            *fp = Some(memory.word(slot.get())?);
        }
        Some(arch.code_address(memory.word(self.return_slot)?))
    }
}

impl CompactRule {
    /// Offsets are from the CFA. With no `return_offset` the return address is in the link register.
    pub(crate) fn new(
        (cfa_register, cfa_offset): (u16, i64),
        return_offset: Option<i64>,
        saved_offsets: impl Iterator<Item = Option<i64>> + Clone,
    ) -> Option<Self> {
        let lowest = saved_offsets.clone().flatten().chain(return_offset).min().unwrap_or(0);
        let mut words = 0;
        let mut word_of = |offset: Option<i64>| {
            let Some(offset) = offset else { return Some(NOT_SAVED) };
            let distance = offset.checked_sub(lowest).filter(|d| d % 8 == 0 && d / 8 < 32)?;
            words |= 1 << (distance / 8);
            Some((distance / 8) as u8)
        };
        let return_word = word_of(return_offset)?;
        let mut saved = [NOT_SAVED; MAX_PRESERVED];
        for (word, offset) in saved.iter_mut().zip(saved_offsets) {
            *word = word_of(offset)?;
        }
        Some(Self {
            cfa_offset: cfa_offset.try_into().ok()?,
            area_offset: lowest.try_into().ok()?,
            words,
            cfa_register: cfa_register.try_into().ok()?,
            return_word,
            saved,
        })
    }

    /// The rule of a function that has so far pushed `pushed` words, and changed no preserved register.
    pub fn at_entry(arch: Arch, pushed: u8) -> Self {
        let return_on_stack = arch.layout().link.is_none();
        Self {
            cfa_offset: 8 * (i32::from(pushed) + i32::from(return_on_stack)),
            area_offset: if return_on_stack { -8 } else { 0 },
            words: return_on_stack.into(),
            cfa_register: arch.sp() as u8,
            return_word: if return_on_stack { 0 } else { NOT_SAVED },
            saved: [NOT_SAVED; MAX_PRESERVED],
        }
    }

    /// How far above the stack pointer the frame ends, if that is how it is found.
    pub fn frame_bytes(&self, arch: Arch) -> Option<i32> {
        (u16::from(self.cfa_register) == arch.sp()).then_some(self.cfa_offset)
    }

    /// The rule of a frame that ends `cfa_offset` bytes above the stack pointer, and saves no register but perhaps the
    /// frame pointer. The other offsets are from the CFA. `None` if they lie too far apart.
    pub fn by_stack_pointer(
        arch: Arch,
        cfa_offset: i64,
        return_offset: i64,
        fp_offset: Option<i64>,
    ) -> Option<Self> {
        let saved = arch.preserved().iter().map(|&number| fp_offset.filter(|_| number == arch.fp()));
        Self::new((arch.sp(), cfa_offset), Some(return_offset), saved)
    }

    /// The register that the frame is found by.
    #[inline]
    pub fn cfa_register(&self) -> u16 {
        self.cfa_register.into()
    }

    /// What a [`step`](Self::step) from these registers reads. `None` if that takes more than memory, the stack pointer
    /// and the frame pointer.
    #[inline]
    pub fn links(&self, arch: Arch, registers: &Registers) -> Option<FrameLinks> {
        match arch {
            Arch::X86_64 => self.links_by(Arch::X86_64.layout(), registers),
            Arch::Aarch64 => self.links_by(Arch::Aarch64.layout(), registers),
        }
    }

    #[inline(always)]
    fn links_by(&self, layout: &Layout, registers: &Registers) -> Option<FrameLinks> {
        let (sp, base) = registers.get(layout.sp).zip(registers.get(self.cfa_register()))?;
        let found_by_fp = match self.cfa_register() {
            register if register == layout.sp => None,
            register if register == layout.fp => Some(NonZeroU64::new(base)?),
            _ => return None,
        };
        let cfa = base.checked_add_signed(self.cfa_offset.into())?;
        let start = cfa.checked_add_signed(self.area_offset.into()).filter(|&it| sp <= it && it < cfa)?;
        let slot = |word: u8| (word != NOT_SAVED).then(|| start.wrapping_add(8 * u64::from(word)));
        let fp_word = self.saved[layout.preserved.iter().position(|&number| number == layout.fp)?];
        let fp_slot = slot(fp_word).and_then(NonZeroU64::new);
        Some(FrameLinks { return_slot: slot(self.return_word)?, fp_slot, found_by_fp })
    }

    /// Turns a frame's registers into its caller's.
    #[inline]
    pub fn step(&self, arch: Arch, registers: &mut Registers, memory: &mut impl Memory) -> Result<(), Stop> {
        // A copy for each architecture, in which the loops over its registers are unrolled.
        match arch {
            Arch::X86_64 => self.step_by(Arch::X86_64.layout(), registers, memory),
            Arch::Aarch64 => self.step_by(Arch::Aarch64.layout(), registers, memory),
        }
    }

    #[inline(always)]
    fn step_by(
        &self,
        layout: &Layout,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let sp = registers.get(layout.sp).ok_or(Stop::Broken)?;
        let base = registers.get(self.cfa_register.into()).ok_or(Stop::Broken)?;
        let cfa = base.wrapping_add_signed(self.cfa_offset.into());
        let start = cfa.wrapping_add_signed(self.area_offset.into());

        // In an x86-64 epilogue the tables still list registers that have been popped. Their slots are
        // below the stack pointer, outside any copy, and the registers already hold the right values.
        let popped = (sp.saturating_sub(start) / 8).min(32) as u8;
        let words = self.words.checked_shr(popped.into()).unwrap_or(0);
        let address = start.wrapping_add(8 * u64::from(popped));
        if cfa < sp || self.return_word < popped {
            return Err(Stop::Broken);
        }
        let area: &[[u8; 8]] = match u32::BITS - words.leading_zeros() {
            0 => &[],
            len => memory.read(address, 8 * len as usize).ok_or(Stop::Memory)?.as_chunks().0,
        };
        let word = |index: u8| Some(u64::from_le_bytes(*area.get(usize::from(index.checked_sub(popped)?))?));

        let return_address = word(self.return_word).or_else(|| registers.get(layout.link?));
        registers.pc = return_address.ok_or(Stop::Broken)? & layout.address_mask;
        if let Some(link) = layout.link {
            registers.forget(link);
        }
        for (&number, &index) in layout.preserved.iter().zip(&self.saved) {
            if let Some(value) = word(index) {
                registers.set(number, value);
            }
        }
        registers.set(layout.sp, cfa);
        Ok(())
    }
}

/// Steps by the frame pointer, which is all that JIT code has.
pub fn frame_pointer_step(
    arch: Arch,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), Stop> {
    // Code that keeps no frame pointer has any value there. A true one is a little way up this stack.
    const MAX_FRAME_BYTES: u64 = 8 << 20;
    let layout = arch.layout();
    let (sp, fp) = registers.get(layout.sp).zip(registers.get(layout.fp)).ok_or(Stop::Broken)?;
    if fp % 8 != 0 || fp.wrapping_sub(sp) > MAX_FRAME_BYTES {
        return Err(Stop::Broken);
    }
    let area = memory.read(fp, 16).ok_or(Stop::Memory)?.as_chunks().0;
    let &[outer_fp, return_address] = area else { return Err(Stop::Memory) };
    *registers = Registers::default();
    registers.pc = u64::from_le_bytes(return_address) & layout.address_mask;
    registers.set(layout.fp, u64::from_le_bytes(outer_fp));
    registers.set(layout.sp, fp.wrapping_add(16));
    Ok(())
}

/// Steps from the `rt_sigreturn` trampoline to the instruction that the signal interrupted.
pub fn signal_step(arch: Arch, registers: &mut Registers, memory: &mut impl Memory) -> Result<(), Stop> {
    let layout = arch.layout();
    let address = registers.get(layout.sp).ok_or(Stop::Broken)?.wrapping_add(layout.signal_offset);
    let count = layout.signal_order.len();
    let area = memory.read(address, 8 * count).ok_or(Stop::Memory)?;
    *registers = arch::load(layout.signal_order.iter().copied(), area);
    Ok(())
}
