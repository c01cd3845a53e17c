//! Steps from code of a binary where an unwind table is missing, wrong, or needs a register that is not known.

use super::{Cursor, ResolvedPc, Walker};
use crate::module::{ModuleKey, ModuleOffset};
use crate::unwind_info::{Fallback, Method};
use calor_frames::{callees, has_entered_thunk};
use calor_profile::StackEnd;
use calor_runtime::Claim;
use calor_unwind::{CompactRule, Memory, Pc, ProcessAddress, Registers, Rule, Stop, frame_pointer_step};

/// Enough for the first instruction of a thunk.
const THUNK_BYTES: u64 = 16;

impl Walker<'_> {
    pub(super) fn step_without_table(
        &mut self,
        frame: &ResolvedPc,
        callee: Option<&ResolvedPc>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let arch = self.modules.arch;
        if let Method::Instructions(rule) = &frame.info.method {
            let stepped = self.checked(frame, &mut cursor.registers, |it| rule.step(arch, it, memory));
            if stepped != Err(Stop::Broken) {
                return stepped;
            }
        }
        if frame.info.is_claimed_as(Claim::Stub)
            && let Some(stepped) = self.step_by_runtime(frame, callee, cursor, memory)
        {
            return stepped;
        }

        // The return address is either where the call left it, or in a frame record. Each is a guess, but it
        // names a call, and so the entry from which the instructions can confirm it.
        let mut failure = Stop::Broken;
        for by_frame_pointer in [false, true] {
            let mut guess = cursor.registers.clone();
            let guessed = match (by_frame_pointer, cursor.is_return) {
                (false, true) => continue,
                (false, false) => CompactRule::at_entry(arch, 0).step(arch, &mut guess, memory),
                (true, _) => frame_pointer_step(arch, &mut guess, memory),
            };
            if guessed == Err(Stop::Memory) {
                failure = Stop::Memory;
            }
            let Some(caller) = guessed.ok().and_then(|_| self.offset_of(ProcessAddress(guess.pc))) else {
                continue;
            };
            if let Some(confirmed) = self.confirm(frame, caller, &guess, cursor, memory) {
                cursor.registers = confirmed;
                return Ok(());
            }
            // A runtime's stubs keep the frame pointer, as the code that it generates does.
            if by_frame_pointer
                && cursor.is_return
                && caller.module == ModuleKey::ANONYMOUS
                && self.modules.get(frame.module).binary.is_some()
            {
                cursor.registers = guess;
                return Ok(());
            }
        }
        Err(failure)
    }

    /// The caller's registers, if the instructions from the entry that the call before `return_address` names give
    /// the same return address as `guess` has.
    fn confirm(
        &mut self,
        frame: &ResolvedPc,
        return_address: ModuleOffset,
        guess: &Registers,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Option<Registers> {
        let (arch, module) = (self.modules.arch, self.modules.get(frame.module).clone());
        let call = self.modules.get(return_address.module).bytes_before(return_address.in_file());
        if !cursor.is_return
            && guess.get(arch.fp()) == cursor.registers.get(arch.fp())
            && has_entered_thunk(arch, call, module.bytes(frame.pc.address(), THUNK_BYTES), &cursor.registers)
        {
            return Some(guess.clone());
        }
        callees(arch, call, guess, memory).into_iter().find_map(|entry| {
            let entry = self.offset_of(ProcessAddress(entry)).filter(|entry| entry.module == frame.module)?;
            let rule =
                self.modules.unwind.fallback_rule(&module, frame.pc, Fallback::EnteredAt(entry.in_file()))?;
            let mut registers = cursor.registers.clone();
            rule.step(arch, &mut registers, memory).ok()?;
            (registers.pc == guess.pc).then_some(registers)
        })
    }

    /// Leaves an interrupted function whose table has given a bad return address. The tables of hand-written
    /// assembly often overlook what it pushes, as those of glibc's `__mpn_addmul_1` do.
    pub(super) fn step_despite_table(
        &mut self,
        leaf: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let frame = self.resolve(leaf.pc()).ok_or(Stop::Broken)?;
        if !matches!(frame.info.method, Method::Table(Rule::Compact(_) | Rule::Full)) {
            return Err(Stop::Broken);
        }
        self.step_by_fallback(&frame, Fallback::ByInstructions, &mut leaf.registers, memory)?;
        match self.resolve(Pc::ReturnAddress(ProcessAddress(leaf.registers.pc))) {
            Some(root)
                if root.info.method == Method::SyntheticRoot && self.may_jump_by_return(&frame, &root) =>
            {
                Err(Stop::Broken)
            }
            _ => Ok(()),
        }
    }

    /// Leaves a frame whose rule may have failed for want of the frame pointer.
    ///
    /// Of a waiting thread, an ordinary user sees only the stack pointer and the program counter. That is enough
    /// until the walk meets a function whose rule goes by the frame pointer, and no callee has saved it. The
    /// function's instructions give the size of its frame, unless that varies from call to call.
    #[cold]
    pub(super) fn step_without_fp(
        &mut self,
        frame: &ResolvedPc,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), StackEnd> {
        match self.step_by_fallback(frame, Fallback::ByStackPointer, &mut cursor.registers, memory) {
            Err(Stop::Broken) if cursor.registers.get(self.modules.arch.fp()).is_none() => {
                Err(StackEnd::HiddenRegister)
            }
            stepped => stepped.map_err(super::end_at),
        }
    }

    pub(super) fn step_by_fallback(
        &mut self,
        frame: &ResolvedPc,
        fallback: Fallback,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let (arch, module) = (self.modules.arch, self.modules.get(frame.module).clone());
        let rule = self.modules.unwind.fallback_rule(&module, frame.pc, fallback).ok_or(Stop::Broken)?;
        self.checked(frame, registers, |it| rule.step(arch, it, memory))
    }
}
