//! Steps from code that is in no binary, as a JIT's is.
//!
//! Most such code keeps a frame pointer. Where it does not, the register still leads to the frame of some outer
//! caller, and following it would leave out the callers in between. So the walk looks for signs of those.

use super::{Cursor, ResolvedPc, Walker};
use crate::module::{ModuleKey, ModuleOffset};
use crate::unwind_info::{Fallback, Method};
use calor_frames::FrameRule;
use calor_runtime::Claim;
use calor_unwind::{Arch, Memory, Pc, ProcessAddress, Registers, Rule, Stop, frame_pointer_step};
use std::sync::Arc;

/// How many words above the stack pointer are searched for a caller that the frame pointer would skip, and
/// how many frames are followed from each.
const MAX_SEARCHED_WORDS: usize = 512;
const MAX_SEARCHED_FRAMES: usize = 64;

/// How much code around a pc is searched for the end of a prologue or an epilogue.
#[derive(Clone, Copy)]
struct Window {
    before: usize,
    after: usize,
}

/// This is read for every leaf.
const NEAR: Window = Window { before: 0, after: 128 };
/// This is read where the stack suggests a function without a frame.
const WIDE: Window = Window { before: 1024, after: 4096 };

/// The process has ended, or ran on another machine.
struct Unreadable;

impl Walker<'_> {
    pub(super) fn step_generated(
        &mut self,
        frame: &ResolvedPc,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let arch = self.modules.arch;
        // A leaf may be in its prologue or its epilogue, or have no frame at all.
        if !cursor.is_return
            && let Some(caller) = self.caller_by_own_code(frame, cursor, NEAR, memory)
        {
            cursor.registers = caller;
            return Ok(());
        }
        if let Some(caller) = self.caller_if_frameless(frame, cursor, memory)? {
            cursor.registers = caller;
            return Ok(());
        }
        let mut caller = cursor.registers.clone();
        cursor.registers = match self.checked(frame, &mut caller, |it| frame_pointer_step(arch, it, memory)) {
            Ok(()) if !self.may_skip_compiled_callers(&cursor.registers, &caller, memory) => caller,
            Ok(()) | Err(Stop::Broken) => {
                self.caller_by_own_code(frame, cursor, WIDE, memory).ok_or(Stop::Broken)?
            }
            Err(stop) => return Err(stop),
        };
        Ok(())
    }

    /// The caller that the function's own instructions give, if it can be the true one.
    fn caller_by_own_code(
        &mut self,
        frame: &ResolvedPc,
        cursor: &Cursor,
        window: Window,
        memory: &mut impl Memory,
    ) -> Option<Registers> {
        let (arch, mut caller) = (self.modules.arch, cursor.registers.clone());
        let rule = self.rule_by_own_code(cursor.pc(), window).ok()??;
        self.checked(frame, &mut caller, |it| rule.step(arch, it, memory)).ok()?;
        // A frame pointer that is left inside the frame shows that the instructions were misread.
        let frame_bytes = cursor.registers.get(arch.sp())?..caller.get(arch.sp())?;
        caller.get(arch.fp()).is_none_or(|fp| !frame_bytes.contains(&fp)).then_some(caller)
    }

    /// The rule that the instructions around `pc` give, as they are in the process now.
    fn rule_by_own_code(
        &mut self,
        pc: Pc<ProcessAddress>,
        window: Window,
    ) -> Result<Option<Arc<FrameRule>>, Unreadable> {
        let ProcessAddress(address) = pc.address();
        let mapped_from = self.space.range_of(pc.inside()).map_or(address, |range| range.start);
        let position = address.saturating_sub(mapped_from).min(window.before as u64) as usize;
        // Bytes that cannot be read stay instructions that trap.
        let mut code =
            vec![if self.modules.arch == Arch::X86_64 { 0xcc } else { 0 }; position + window.after];
        if self.system.read(self.task, address - position as u64, &mut code) <= position {
            return Err(Unreadable);
        }
        Ok(self.modules.unwind.rule_in_fragment(&code, position))
    }

    /// The caller's registers, if the function has not set the frame pointer and generated code called it. An error
    /// if there is a strong sign of that, and its instructions do not settle it.
    fn caller_if_frameless(
        &mut self,
        frame: &ResolvedPc,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Result<Option<Registers>, Stop> {
        let (arch, registers) = (self.modules.arch, &cursor.registers);
        let key = (self.task.pid, cursor.pc().address());
        let Some(fp) = registers.get(arch.fp()) else { return Ok(None) };
        if cursor.is_return && self.modules.unwind.framed.get(key).is_some() {
            return Ok(None);
        }
        let is_likely = !cursor.is_return && self.has_fresh_return_address(registers, memory);
        let rule = if is_likely || self.holds_generated_address(registers, memory) {
            self.rule_by_own_code(cursor.pc(), WIDE)
        } else {
            Ok(None)
        };
        match rule {
            Ok(Some(rule)) => {
                let mut caller = registers.clone();
                if self.checked(frame, &mut caller, |it| rule.step(arch, it, memory)).is_ok()
                    && caller.get(arch.fp()) == Some(fp)
                    && caller.get(arch.sp()) <= Some(fp)
                {
                    return Ok(Some(caller));
                }
            }
            Ok(None) | Err(Unreadable) if is_likely => return Err(Stop::Broken),
            Ok(None) => {}
            Err(Unreadable) => return Ok(None),
        }
        // A walk has one leaf and many callers, which cannot all be searched each time.
        if cursor.is_return {
            self.modules.unwind.framed.insert(key, ());
        }
        Ok(None)
    }

    fn is_generated(&self, word: u64) -> bool {
        let address = ProcessAddress(self.modules.arch.code_address(word));
        self.space.offset_of(address).is_some_and(|at| at.module == ModuleKey::ANONYMOUS)
    }

    /// Whether a word between the stack pointer and the frame record points into generated code. It may be the
    /// function's return address, or just a leftover.
    fn holds_generated_address(&self, registers: &Registers, memory: &mut impl Memory) -> bool {
        let arch = self.modules.arch;
        let (Some(sp), Some(fp)) = (registers.get(arch.sp()), registers.get(arch.fp())) else { return false };
        let mut words = (sp..fp).step_by(8).take(MAX_SEARCHED_WORDS).map_while(|slot| memory.word(slot));
        words.any(|word| self.is_generated(word))
    }

    /// Whether the place where a call leaves its return address holds one into generated code, other than that in
    /// the frame record.
    fn has_fresh_return_address(&self, registers: &Registers, memory: &mut impl Memory) -> bool {
        let arch = self.modules.arch;
        let (Some(sp), Some(fp)) = (registers.get(arch.sp()), registers.get(arch.fp())) else { return false };
        let left_by_call = match arch.link() {
            Some(link) => registers.get(link),
            // The prologue begins by pushing the frame pointer.
            None if memory.word(sp) == Some(fp) => memory.word(sp.wrapping_add(8)),
            None => memory.word(sp),
        };
        let Some(return_address) = left_by_call.map(|word| arch.code_address(word)) else { return false };
        let mut by_record = registers.clone();
        self.offset_of(ProcessAddress(return_address))
            .is_some_and(|caller| caller.module == ModuleKey::ANONYMOUS)
            && frame_pointer_step(arch, &mut by_record, memory).is_ok()
            && by_record.pc != return_address
    }

    /// Whether the frame record that led from `frame` to `caller` may be that of a compiled function in
    /// between. If so, the stack holds the return address of that function's call, and the frames from there
    /// on end exactly at the record.
    fn may_skip_compiled_callers(
        &mut self,
        frame: &Registers,
        caller: &Registers,
        memory: &mut impl Memory,
    ) -> bool {
        let arch = self.modules.arch;
        let (Some(sp), Some(record)) = (frame.get(arch.sp()), frame.get(arch.fp())) else { return false };
        if !self.is_compiled_call(ProcessAddress(caller.pc)) {
            return false;
        }
        (sp..record).step_by(8).take(MAX_SEARCHED_WORDS).any(|slot| {
            let mut trial = Registers::default();
            trial.pc = arch.code_address(memory.word(slot).unwrap_or(0));
            trial.set(arch.sp(), slot + 8);
            self.is_compiled_call(ProcessAddress(trial.pc))
                && self.may_return_to(ModuleOffset::only(ModuleKey::ANONYMOUS), ProcessAddress(trial.pc))
                && self.leads_to_record(trial, record, caller.pc, memory)
        })
    }

    fn is_compiled_call(&mut self, return_address: ProcessAddress) -> bool {
        if self.is_generated(return_address.0) {
            return false;
        }
        let Some(caller) = self.resolve(Pc::ReturnAddress(return_address)) else { return false };
        match caller.info.method {
            Method::Table(rule) => rule != Rule::FullSignal,
            Method::Instructions(_) => !caller.info.is_claimed_as(Claim::Stub),
            _ => false,
        }
    }

    /// Whether frames of the sizes that their instructions give lead from `trial` to the one with the frame
    /// record at `record`, which holds `return_address`.
    fn leads_to_record(
        &mut self,
        mut trial: Registers,
        record: u64,
        return_address: u64,
        memory: &mut impl Memory,
    ) -> bool {
        let arch = self.modules.arch;
        for _ in 0..MAX_SEARCHED_FRAMES {
            let Some(frame) = self.resolve(Pc::ReturnAddress(ProcessAddress(trial.pc))) else { return false };
            if self.step_by_fallback(&frame, Fallback::ByStackPointer, &mut trial, memory).is_err() {
                return false;
            }
            if trial.get(arch.sp()) > Some(record) {
                let is_at_top = arch.link().is_some() || trial.get(arch.sp()) == Some(record + 16);
                return is_at_top && trial.pc == return_address;
            }
        }
        false
    }
}
