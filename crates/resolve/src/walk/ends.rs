//! The cases at either end of a stack in which an address is not what it seems.

use super::{Cursor, ResolvedPc, Walker};
use crate::unwind_info::ends_function;
use calor_profile::StackEnd;
use calor_unwind::{Memory, ProcessAddress, Registers, RetpolineCall};

/// Enough for a store and a return.
const RETURN_BYTES: u64 = 5;

impl Walker<'_> {
    /// See [`calor_unwind::Arch::signal_return_call`].
    pub(super) fn signal_return_call(&mut self, registers: &Registers) -> Option<u64> {
        let arch = self.modules.arch;
        arch.signal_return_call(registers, |len| {
            let start = self.offset_of(ProcessAddress(registers.pc.checked_sub(len)?))?;
            Some(self.modules.get(start.module).bytes(start.in_file(), len))
        })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn step_from_retpoline(
        &mut self,
        call: RetpolineCall,
        cursor: &mut Cursor,
        lacks_fp: bool,
        memory: &mut impl Memory,
    ) -> Result<(), StackEnd> {
        let (sp, registers) = (self.modules.arch.sp(), &mut cursor.registers);
        registers.pc = registers.pc.wrapping_add_signed(call.distance.into());
        registers
            .set(sp, registers.get(sp).ok_or(StackEnd::BadAddress)?.wrapping_add(call.pushed_bytes.into()));
        let frame = self.resolve(cursor.pc()).ok_or(StackEnd::BadAddress)?;
        self.step(&frame, None, cursor, lacks_fp, memory)
    }

    /// Whether the start of a function that `callee` is about to return to may be the target of a jump, as from a retpoline
    /// of an unknown form, and so not the start of a coroutine.
    #[cold]
    pub(super) fn may_jump_by_return(&self, callee: &ResolvedPc, root: &ResolvedPc) -> bool {
        let code = || self.modules.get(callee.module).bytes(callee.pc.address(), RETURN_BYTES);
        root.info.claim.is_none() && !callee.pc.is_return() && self.modules.arch.is_returning(code())
    }

    /// Whether `frame` is the first on a stack that was made with zeros for its caller, as Ruby makes a fiber's. A wrong
    /// step also finds zeros, but hardly from a function that never returns.
    #[cold]
    pub(super) fn starts_fiber(&self, frame: &ResolvedPc, caller: &Registers) -> bool {
        caller.pc == 0
            && caller.get(self.modules.arch.fp()) == Some(0)
            && ends_function(self.modules.get(frame.module), frame.pc)
    }
}
