//! Steps from code of a binary that has no unwind table.

use super::{Cursor, Walker};
use crate::code::{CodeId, Place};
use crate::runtimes;
use crate::site::{Question, Step};
use calor_frames::{FrameRule, callees, has_entered_thunk};
use calor_unwind::{CompactRule, Memory, Registers, Rule, Stop, frame_pointer_step};

impl Walker<'_> {
    /// `rule` is what the function's instructions gave.
    pub(super) fn step_without_table(
        &mut self,
        place: Place,
        rule: Option<&FrameRule>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let arch = self.codes.arch;
        if let Some(rule) = rule {
            let stepped = self.checked(place, &mut cursor.registers, |it| rule.step(arch, it, memory));
            if stepped != Err(Stop::Broken) {
                return stepped;
            }
        }
        let code = self.codes.get(place.code).clone();
        if self.codes.sites.is_v8_builtin(&code, place.offset) {
            return self.step_from_v8_builtin(place, cursor, memory);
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
            let Some(caller) = guessed.ok().and_then(|_| self.place_of(guess.pc)) else { continue };
            if let Some(confirmed) = self.confirm(place, caller, &guess, cursor, memory) {
                cursor.registers = confirmed;
                return Ok(());
            }
            // A runtime's stubs keep the frame pointer, as the code that it generates does.
            if by_frame_pointer
                && cursor.is_return
                && caller.code == CodeId::ANONYMOUS
                && code.binary.is_some()
            {
                cursor.registers = guess;
                return Ok(());
            }
        }
        Err(failure)
    }

    /// The caller's registers, if the instructions from the entry that the call before `caller` names give the same
    /// return address as `guess` has.
    fn confirm(
        &mut self,
        place: Place,
        caller: Place,
        guess: &Registers,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Option<Registers> {
        let (arch, code) = (self.codes.arch, self.codes.get(place.code).clone());
        let (call, _) = self.codes.get(caller.code).around(caller.offset);
        if !cursor.is_return
            && guess.get(arch.fp()) == cursor.registers.get(arch.fp())
            && has_entered_thunk(arch, call, code.around(place.offset).1, &cursor.registers)
        {
            return Some(guess.clone());
        }
        callees(arch, call, guess, memory).into_iter().find_map(|entry| {
            let entry = self.place_of(entry).filter(|entry| entry.code == place.code)?;
            let question = Question::EnteredAt(entry.offset);
            let rule = self.codes.sites.other_rule(&code, place.offset, cursor.is_return, question)?;
            let mut registers = cursor.registers.clone();
            rule.step(arch, &mut registers, memory).ok()?;
            (registers.pc == guess.pc).then_some(registers)
        })
    }

    /// Leaves an interrupted function whose table has led astray. The tables of hand-written assembly often
    /// overlook what it pushes, as those of glibc's `__mpn_addmul_1` do.
    pub(super) fn step_despite_table(
        &mut self,
        place: Place,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        if !matches!(self.codes.step_at(place, false), Step::Table(Rule::Compact(_) | Rule::Full)) {
            return Err(Stop::Broken);
        }
        let (arch, code) = (self.codes.arch, self.codes.get(place.code).clone());
        let rule = self.codes.sites.other_rule(&code, place.offset, false, Question::ByInstructions);
        let rule = rule.ok_or(Stop::Broken)?;
        self.checked(place, registers, |it| rule.step(arch, it, memory))
    }

    /// A builtin that calls anything has a frame pointer. Most of the others set up no frame.
    fn step_from_v8_builtin(
        &mut self,
        place: Place,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let arch = self.codes.arch;
        let mut frameless = cursor.registers.clone();
        if !cursor.is_return
            && CompactRule::at_entry(arch, 0).step(arch, &mut frameless, memory).is_ok()
            && self.is_in_script(&frameless, memory)
        {
            cursor.registers = frameless;
            return Ok(());
        }
        self.checked(place, &mut cursor.registers, |it| frame_pointer_step(arch, it, memory))
    }

    /// Whether these are the registers of a JavaScript function that is in a call.
    fn is_in_script(&mut self, registers: &Registers, memory: &mut impl Memory) -> bool {
        let arch = self.codes.arch;
        let Some(place) = self.place_of(registers.pc.wrapping_sub(1)) else { return false };
        // All interpreted functions return to one address. In compiled code, a second copy of the frame's own
        // return address is a leftover.
        let is_script = if place.code == CodeId::ANONYMOUS {
            registers.get(arch.fp()).and_then(|fp| memory.word(fp.wrapping_add(8))) != Some(registers.pc)
        } else {
            self.codes.step_at(place, true) == Step::Interpreter
        };
        is_script && runtimes::is_in_v8_function(arch, registers, memory)
    }
}
