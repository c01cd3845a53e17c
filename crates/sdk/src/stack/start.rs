//! The registers that a walk starts from.

use super::ARCH;
use crate::sys::OwnMemory;
use calor_heap_agent::sys::{SAVED_REGISTERS, SavedRegisters};
use calor_unwind::{Registers, signal_step};

/// A local variable of the library's outermost function. Its frame and those that it calls are left out
/// of a stack, however the compiler has inlined them.
#[derive(Default)]
pub struct Boundary(#[expect(dead_code, reason = "it only takes up a place on the stack")] u8);

#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// At the caller of the function that owns this.
    Above(&'a Boundary),
    /// The same, with [`registers`](Self::registers) taken already, since the walk runs on another stack.
    Saved(&'a (Registers, u64)),
    /// At the instruction that a signal interrupted. This is the address of its `ucontext_t`.
    Interrupted(u64),
}

impl Start<'_> {
    /// The registers, and the highest stack pointer of the frames to leave out. The function that this is
    /// inlined into must not return during the walk.
    #[inline(always)]
    pub fn registers(self) -> (Registers, u64) {
        let mut registers = Registers::default();
        match self {
            Self::Above(boundary) => {
                let saved = SavedRegisters::here();
                registers.pc = saved.pc;
                for (number, value) in SAVED_REGISTERS.into_iter().zip(saved.values) {
                    registers.set(number, value);
                }
                (registers, &raw const *boundary as u64)
            }
            Self::Saved(saved) => saved.clone(),
            Self::Interrupted(context) => {
                // The kernel's frame starts with the context, on aarch64 after the `siginfo_t`.
                let before = if cfg!(target_arch = "aarch64") { size_of::<libc::siginfo_t>() } else { 0 };
                registers.set(ARCH.sp(), context.wrapping_sub(before as u64));
                signal_step(ARCH, &mut registers, &mut OwnMemory::default()).ok();
                (registers, 0)
            }
        }
    }
}
