//! Steps from code that is in no binary, as a JIT's is.
//!
//! Such code is taken to keep a frame pointer. Where it does not, the register still leads to the frame of
//! some outer caller, and following it would leave out the callers in between.

use super::{Cursor, Walker};
use crate::code::{CodeId, Place};
use crate::runtimes;
use crate::site::{FRAGMENT_BYTES, Step};
use calor_unwind::{Arch, CompactRule, Memory, Registers, Rule, Stop, frame_pointer_step};

/// How many words above the stack pointer are searched for a caller that the frame pointer would skip, and
/// how many frames are followed from each.
const SEARCH_WORDS: usize = 512;
const SEARCH_FRAMES: usize = 64;

impl Walker<'_> {
    /// `callee` is the frame before the one at `place`.
    pub(super) fn step_generated(
        &mut self,
        place: Place,
        callee: Option<Place>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let arch = self.codes.arch;
        let registers = &mut cursor.registers;
        if cursor.is_return && callee.is_some_and(|callee| self.is_python_trampoline(callee, registers)) {
            let padded = CompactRule::at_entry(arch, 1);
            return self.checked(place, registers, |it| padded.step(arch, it, memory));
        }
        // A leaf may be in its prologue or its epilogue, or have no frame at all.
        if !cursor.is_return {
            match self.code_at(registers.pc) {
                Some(code) if self.step_by_own_code(place, code, registers, memory) => return Ok(()),
                None if self.may_lack_frame(registers, memory) => return Err(Stop::Broken),
                _ => {}
            }
        }
        let mut caller = registers.clone();
        self.checked(place, &mut caller, |it| frame_pointer_step(arch, it, memory))?;
        if self.may_skip_callers(registers, &caller, memory) {
            return Err(Stop::Broken);
        }
        *registers = caller;
        Ok(())
    }

    /// The instructions at `pc` as they are in the process now, unless it has ended or ran elsewhere.
    fn code_at(&self, pc: u64) -> Option<[u8; FRAGMENT_BYTES]> {
        // Bytes that cannot be read stay instructions that trap.
        let mut code = [if self.codes.arch == Arch::X86_64 { 0xcc } else { 0 }; FRAGMENT_BYTES];
        (self.system.read(self.task, pc, &mut code) > 0).then_some(code)
    }

    /// Whether a function may not have set the frame pointer: the place where a call leaves its return address
    /// holds one into generated code, other than that in the frame record.
    fn may_lack_frame(&self, registers: &Registers, memory: &mut impl Memory) -> bool {
        let arch = self.codes.arch;
        let (Some(sp), Some(fp)) = (registers.get(arch.sp()), registers.get(arch.fp())) else { return false };
        let left_by_call = match arch.link() {
            Some(link) => registers.get(link),
            // The prologue begins by pushing the frame pointer.
            None if memory.word(sp) == Some(fp) => memory.word(sp.wrapping_add(8)),
            None => memory.word(sp),
        };
        let Some(return_address) = left_by_call.map(|word| arch.code_address(word)) else { return false };
        let mut by_record = registers.clone();
        self.place_of(return_address).is_some_and(|caller| caller.code == CodeId::ANONYMOUS)
            && frame_pointer_step(arch, &mut by_record, memory).is_ok()
            && by_record.pc != return_address
    }

    /// Steps by `code`, which starts at the pc. False if it gives no caller.
    fn step_by_own_code(
        &mut self,
        place: Place,
        code: [u8; FRAGMENT_BYTES],
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> bool {
        let arch = self.codes.arch;
        let Some(rule) = self.codes.sites.rule_in_fragment(code) else { return false };
        self.checked(place, registers, |it| rule.step(arch, it, memory)).is_ok()
    }

    /// Whether this is generated code that has called CPython and has no frame.
    fn is_python_trampoline(&self, callee: Place, registers: &Registers) -> bool {
        let arch = self.codes.arch;
        arch == Arch::X86_64
            && callee.code != CodeId::ANONYMOUS
            && registers.get(arch.fp()) != registers.get(arch.sp())
            && runtimes::may_be_python(self.codes.get(callee.code).module.name())
    }

    /// Whether the frame record that led from `frame` to `caller` may be that of a compiled function in
    /// between. If so, the stack holds the return address of that function's call, and the frames from there
    /// on end exactly at the record.
    fn may_skip_callers(&mut self, frame: &Registers, caller: &Registers, memory: &mut impl Memory) -> bool {
        let arch = self.codes.arch;
        let (Some(sp), Some(record)) = (frame.get(arch.sp()), frame.get(arch.fp())) else { return false };
        if !self.is_compiled_call(caller.pc) {
            return false;
        }
        (sp..record).step_by(8).take(SEARCH_WORDS).any(|slot| {
            let mut trial = Cursor { registers: Registers::default(), is_return: true };
            trial.registers.pc = arch.code_address(memory.word(slot).unwrap_or(0));
            trial.registers.set(arch.sp(), slot + 8);
            self.is_compiled_call(trial.registers.pc)
                && self.may_call_generated_code(trial.registers.pc)
                && self.leads_to_record(trial, record, caller.pc, memory)
        })
    }

    fn is_compiled_call(&mut self, return_address: u64) -> bool {
        let Some(place) = self.space.place_of(return_address.wrapping_sub(1)) else { return false };
        match self.codes.step_at(place, true) {
            Step::Table(rule) => rule != Rule::FullSignal,
            Step::Instructions(_) => {
                let code = self.codes.get(place.code).clone();
                !self.codes.sites.is_v8_builtin(&code, place.offset)
            }
            _ => false,
        }
    }

    fn may_call_generated_code(&mut self, return_address: u64) -> bool {
        self.may_return_to(Place::only(CodeId::ANONYMOUS), return_address)
    }

    /// Whether frames of the sizes that their instructions give lead from `trial` to the one with the frame
    /// record at `record`, which holds `return_address`.
    fn leads_to_record(
        &mut self,
        mut trial: Cursor,
        record: u64,
        return_address: u64,
        memory: &mut impl Memory,
    ) -> bool {
        for _ in 0..SEARCH_FRAMES {
            let Some(place) = self.space.place_of(trial.registers.pc.wrapping_sub(1)) else { return false };
            if self.step_by_stack_pointer(place, &mut trial, memory).is_err() {
                return false;
            }
            if trial.registers.get(self.codes.arch.sp()) > Some(record) {
                let is_at_top = self.codes.arch.link().is_some()
                    || trial.registers.get(self.codes.arch.sp()) == Some(record + 16);
                return is_at_top && trial.registers.pc == return_address;
            }
        }
        false
    }
}
